"""Each provider's API: which paths carry which wire format, where its key goes, and how it counts."""

import re
from urllib.parse import quote

from msgspec import Struct

from swarmgate.core.cost import Accounting
from swarmgate.dialects.chat import Chat, Completions, Embeddings, SelfHostedChat
from swarmgate.dialects.gemini import Gemini, GeminiEmbeddings
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.responses import Compaction, Responses
from swarmgate.dialects.wire import Format

_OPENAI_FORMATS: dict[str, Format] = {
    wire.path: wire for wire in (Chat(), Responses(), Compaction(), Embeddings(), Completions())
}
_MESSAGES = AnthropicMessages()
_GEMINI_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("generateContent", "streamGenerateContent"), Gemini()),
    **dict.fromkeys(("embedContent", "batchEmbedContents"), GeminiEmbeddings()),
}


class Endpoint(Struct, frozen=True, gc=False):
    """A gated path. Where the model is named in it, the path is `before`, the model, and `after`."""

    wire: Format
    before: str
    model: str | None = None
    after: str = ""
    stream: bool = False

    def path(self, model: str) -> str:
        return self.before if self.model is None else f"{self.before}{quote(model, safe='')}{self.after}"


class Api:
    """OpenAI's, from which each of the others differs a little.

    Paths here are decoded, have no leading slash, and lie under `root(base_url)`.
    """

    errors_like = "openai"
    price_list: str | None = "openai"
    accounting = Accounting(output="cap")
    self_hosted = False
    version_prefix = ""  # where the root has no version in it
    formats: dict[str, Format] = _OPENAI_FORMATS
    harmless = re.compile(
        r"GET models(/.+)?|POST responses/input_tokens|GET responses/[^/]+(/input_items)?|POST responses/[^/]+/cancel"
    )

    def root(self, base_url: str) -> str:
        return base_url

    def relative(self, path: str) -> str:
        """The SDK's base URL has the version in it, and so has the provider's."""
        return path.removeprefix("v1/")

    def endpoint(self, path: str) -> Endpoint | None:
        wire = self.formats.get(path.lower())
        return Endpoint(wire, path.lower()) if wire else None

    def own_endpoint(self, foreign: Endpoint) -> Endpoint:
        """Where this API takes a call that was addressed to another provider."""
        path = self.version_prefix + foreign.wire.path
        return self.endpoint(path) or Endpoint(foreign.wire, path)

    def credential(self, key: str, path: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}


class Compatible(Api):
    price_list = None
    accounting = Accounting(output="used")
    self_hosted = True
    formats = _OPENAI_FORMATS | {Chat.path: SelfHostedChat(), _MESSAGES.path: _MESSAGES}
    harmless = re.compile(Api.harmless.pattern + r"|POST messages/count_tokens")


class External(Api):
    """Models that callers reach by themselves, under a lease."""

    price_list = None
    accounting = Accounting(output="used")


class Azure(Api):
    price_list = "azure"
    version_prefix = "v1/"
    harmless = re.compile(re.sub(r"(GET|POST) ", r"\1 (v1/)?", Api.harmless.pattern))
    _path = re.compile(r"(?:deployments/([^/]+)/|(v1/))?(.+)", re.IGNORECASE)

    def root(self, base_url: str) -> str:
        return base_url.removesuffix("/v1").removesuffix("/openai") + "/openai"

    def relative(self, path: str) -> str:
        return path.removeprefix("openai/")

    def endpoint(self, path: str) -> Endpoint | None:
        if not (match := self._path.fullmatch(path)) or not (wire := self.formats.get(match[3].lower())):
            return None
        if deployment := match[1]:
            return Endpoint(wire, "deployments/", deployment, f"/{wire.path}")
        return Endpoint(wire, (match[2] or "") + wire.path)

    def credential(self, key: str, path: str) -> dict[str, str]:
        return {"api-key": key}


class Anthropic(Api):
    errors_like = "anthropic"
    price_list = "anthropic"
    accounting = Accounting(output="used", cache_reads_free=True)
    version_prefix = "v1/"
    formats = {"v1/messages": _MESSAGES, "v1/chat/completions": _OPENAI_FORMATS["chat/completions"]}
    harmless = re.compile(r"GET v1/models(/.+)?|POST v1/messages/count_tokens")

    def relative(self, path: str) -> str:
        return path

    def credential(self, key: str, path: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}", "x-api-key": key}


class Google(Api):
    errors_like = "gemini"
    price_list = "google"
    accounting = Accounting(output="free")
    harmless = re.compile(r"GET v1\w*/(openai/)?models(/[^/:]+)?|POST v1\w*/models/[^/:]+:countTokens")
    _path = re.compile(r"(v1\w*/(?:models|tunedModels)/)([^/:]+):(\w+)")
    _openai_path = re.compile(r"v1\w*/openai/(.+)")

    def relative(self, path: str) -> str:
        return path

    def endpoint(self, path: str) -> Endpoint | None:
        if (match := self._path.fullmatch(path)) and (wire := _GEMINI_FORMATS.get(match[3])):
            return Endpoint(wire, match[1], match[2], f":{match[3]}", match[3].startswith("stream"))
        if (match := self._openai_path.fullmatch(path)) and (wire := _OPENAI_FORMATS.get(match[1])):
            return Endpoint(wire, path)
        return None

    def own_endpoint(self, foreign: Endpoint) -> Endpoint:
        return foreign

    def credential(self, key: str, path: str) -> dict[str, str]:
        return super().credential(key, path) if self._openai_path.fullmatch(path) else {"x-goog-api-key": key}


APIS: dict[str | None, Api] = {
    "openai": Api(),
    "compatible": Compatible(),
    "azure": Azure(),
    "anthropic": Anthropic(),
    "gemini": Google(),
    "external": External(),
}
