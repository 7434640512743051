"""Each provider's API: which paths carry which wire format, where its key goes, and how it counts."""

from swarmgate.dialects.apis.anthropic import Anthropic
from swarmgate.dialects.apis.base import Api, Endpoint
from swarmgate.dialects.apis.bedrock import Bedrock
from swarmgate.dialects.apis.google import Google, Vertex
from swarmgate.dialects.apis.openai import Azure, Compatible, External

__all__ = ["APIS", "Api", "Endpoint"]

APIS: dict[str | None, Api] = {
    "openai": Api(),
    "compatible": Compatible(),
    "azure": Azure(),
    "anthropic": Anthropic(),
    "gemini": Google(),
    "bedrock": Bedrock(),
    "vertex": Vertex(),
    "external": External(),
}
