"""Anthropic's API."""

import re

from swarmgate.core.cost import Accounting
from swarmgate.dialects.apis.base import OPENAI_FORMATS, Api
from swarmgate.dialects.messages import MESSAGES


class Anthropic(Api):
    """Anthropic's API, which also takes Chat Completions."""

    errors_like = "anthropic"
    price_list = "anthropic"
    accounting = Accounting(output="used", cache_reads_free=True)
    version_prefix = "v1/"
    formats = {"v1/messages": MESSAGES, "v1/chat/completions": OPENAI_FORMATS["chat/completions"]}
    harmless = re.compile(r"GET v1/models(/.+)?|POST v1/messages/count_tokens")

    def relative(self, path: str) -> str:
        return path

    def other_credential(self, key: str) -> dict[str, str] | None:
        """Its SDK sent this header before version 2, and some services read no other. AWS refuses the two together."""
        return {"x-api-key": key}
