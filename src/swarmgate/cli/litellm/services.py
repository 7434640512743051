"""What the prefix of a LiteLLM model, such as `groq/`, stands for. To support another prefix, add a row to SERVICES."""

import re
from dataclasses import dataclass
from typing import Literal

from swarmgate.config.defaults import HOSTED_BASE_URLS
from swarmgate.config.schema import Api

# A call can move only between providers of one wire format. A cloud's name stands for those that only it takes.
WireFormat = Literal["openai", "anthropic", "gemini", "bedrock", "vertex"]


class CannotServe(Exception):
    """Says why a valid item of `model_list` is left out."""


@dataclass(frozen=True)
class Service:
    """A kind of provider, with the URL and the variables that LiteLLM uses where an entry gives none."""

    name: str  # Of its provider in Swarmgate's config.
    url: str | None
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]
    api: Api = "compatible"
    wire_format: WireFormat = "openai"
    needs_key: bool = True
    # LiteLLM's `api_base` may end in paths that Swarmgate's `base_url` leaves out, or lack one that it needs.
    url_endings: tuple[str, ...] = ("/chat/completions",)
    url_addition: str = ""

    @property
    def is_cloud(self) -> bool:
        """Whether its URL follows from a region, and its paths differ from those of the models' makers."""
        return self.api in ("bedrock", "vertex")


def _hosted(name: str, url: str, *other_key_variables: str) -> Service:
    stem = name.upper().replace("-", "_")
    return Service(name, url, (f"{stem}_API_KEY", *other_key_variables), (f"{stem}_API_BASE",))


def _self_hosted(name: str, stem: str, url: str | None = None) -> Service:
    return Service(name, url, (f"{stem}_API_KEY",), (f"{stem}_API_BASE",), needs_key=False)


_OPENAI = Service(
    "openai", HOSTED_BASE_URLS["openai"], ("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE"), api="openai"
)
_OLLAMA = Service(
    "ollama",
    "http://localhost:11434",
    ("OLLAMA_API_KEY",),
    ("OLLAMA_API_BASE",),
    needs_key=False,
    url_endings=("/api/chat", "/api/generate", "/v1"),
    url_addition="/v1",
)
_BEDROCK = Service(
    "bedrock",
    None,
    ("AWS_BEARER_TOKEN_BEDROCK",),
    ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    api="bedrock",
    wire_format="bedrock",
)
_VERTEX = Service("vertex", None, (), ("VERTEXAI_API_BASE",), api="vertex", wire_format="vertex")
SERVICES: dict[str, Service] = {
    "openai": _OPENAI,
    "custom_openai": _OPENAI,
    "text-completion-openai": _OPENAI,
    "azure": Service(
        "azure",
        None,
        ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"),
        ("AZURE_API_BASE",),
        api="azure",
        url_endings=("/v1", "/openai"),
    ),
    "anthropic": Service(
        "anthropic",
        HOSTED_BASE_URLS["anthropic"],
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        api="anthropic",
        wire_format="anthropic",
        url_endings=("/v1/messages",),
    ),
    "gemini": Service(
        "gemini",
        HOSTED_BASE_URLS["gemini"],
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("GEMINI_API_BASE",),
        api="gemini",
        wire_format="gemini",
        url_endings=("/v1beta", "/v1alpha", "/v1"),
    ),
    "bedrock": _BEDROCK,
    "bedrock_converse": _BEDROCK,
    "vertex_ai": _VERTEX,
    "vertex_ai_beta": _VERTEX,
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "hosted_vllm": _self_hosted("vllm", "HOSTED_VLLM"),
    "litellm_proxy": _self_hosted("proxy", "LITELLM_PROXY"),
    "llamafile": _self_hosted("llamafile", "LLAMAFILE", "http://127.0.0.1:8080/v1"),
    "lm_studio": _self_hosted("lm-studio", "LM_STUDIO"),
    "openai_like": _self_hosted("compatible", "OPENAI_LIKE"),
    "cerebras": _hosted("cerebras", "https://api.cerebras.ai/v1"),
    "deepinfra": _hosted("deepinfra", "https://api.deepinfra.com/v1/openai"),
    "deepseek": _hosted("deepseek", "https://api.deepseek.com/beta"),
    "fireworks_ai": _hosted("fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    "groq": _hosted("groq", "https://api.groq.com/openai/v1"),
    "mistral": _hosted("mistral", "https://api.mistral.ai/v1"),
    "moonshot": _hosted("moonshot", "https://api.moonshot.ai/v1"),
    "nebius": _hosted("nebius", "https://api.studio.nebius.ai/v1"),
    "nvidia_nim": _hosted("nvidia-nim", "https://integrate.api.nvidia.com/v1"),
    "openrouter": _hosted("openrouter", "https://openrouter.ai/api/v1", "OR_API_KEY"),
    "perplexity": _hosted("perplexity", "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    "sambanova": _hosted("sambanova", "https://api.sambanova.ai/v1"),
    "together_ai": _hosted("together", "https://api.together.ai/v1", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY"),
    "xai": _hosted("xai", "https://api.x.ai/v1"),
}
# LiteLLM finds a model without a prefix in its own list. These are the names in that list that people leave bare.
_PREFIXES_OF_BARE_NAMES = {
    "openai": re.compile(r"(ft:)?(gpt-|chatgpt-|o\d|text-embedding-)"),
    "anthropic": re.compile(r"claude-"),
    "vertex_ai": re.compile(r"gemini-"),
    "bedrock": re.compile(r"(\w+\.)?(anthropic|amazon|meta)\."),
}


def split_model(written: str, stated_prefix: str | None) -> tuple[str | None, str]:
    """A model's prefix, and its name at the provider. `stated_prefix` is the entry's `custom_llm_provider`."""
    prefix, slash, rest = written.partition("/")
    if stated_prefix:
        return stated_prefix.lower(), rest if slash and prefix.lower() == stated_prefix.lower() else written
    if slash:
        return prefix.lower(), rest
    return next((prefix for prefix, names in _PREFIXES_OF_BARE_NAMES.items() if names.match(written)), None), written
