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
    """A path whose calls wait at a gate, and the wire format that it carries.

    Some paths name the model. Such a path is held in three pieces, `before`, `model` and `after`, so that a step
    can put another model in it. Any other path is all in `before`.
    """

    wire: Format
    before: str
    model: str | None = None
    after: str = ""
    stream: bool = False  # the path itself asks for a stream

    def path(self, model: str) -> str:
        """The path for a call to this model."""
        return self.before if self.model is None else f"{self.before}{quote(model, safe='')}{self.after}"


class Api:
    """A provider's API. This class describes OpenAI's, and each subclass says how another differs from it.

    Paths here are decoded, have no leading slash, and lie under `root(base_url)`.
    """

    errors_like = "openai"
    price_list: str | None = "openai"  # the provider's id in genai-prices
    accounting = Accounting(output="cap")
    self_hosted = False
    version_prefix = ""  # goes before a format's path, where the root has no version in it
    formats: dict[str, Format] = _OPENAI_FORMATS  # by path
    # Requests, as `METHOD path`, that cost nothing. They may use the gateway's key without passing a gate.
    harmless = re.compile(
        r"GET models(/.+)?|POST responses/input_tokens|GET responses/[^/]+(/input_items)?|POST responses/[^/]+/cancel"
    )

    def root(self, base_url: str) -> str:
        """The URL under which this API's paths lie."""
        return base_url

    def relative(self, path: str) -> str:
        """A caller's path as it lies under the root. OpenAI's root has the version, so the path must not repeat it."""
        return path.removeprefix("v1/")

    def endpoint(self, path: str) -> Endpoint | None:
        """The endpoint at this path, or None if calls to the path do not wait at a gate."""
        wire = self.formats.get(path.lower())
        return Endpoint(wire, path.lower()) if wire else None

    def own_endpoint(self, foreign: Endpoint) -> Endpoint:
        """Where this API takes a call that was addressed to another provider."""
        path = self.version_prefix + foreign.wire.path
        return self.endpoint(path) or Endpoint(foreign.wire, path)

    def own_path(self, path: str, foreign: "Api") -> str:
        """Where this API takes an ungated request that was addressed to another provider."""
        return self.version_prefix + path.removeprefix(foreign.version_prefix)

    def credential(self, key: str, path: str) -> dict[str, str]:
        """The headers that present a key to the provider."""
        return {"authorization": f"Bearer {key}"}


class Compatible(Api):
    """A server that imitates OpenAI's API, and perhaps Anthropic's too, such as vLLM or Ollama."""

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
    """Azure OpenAI. Its older paths name a deployment, which we treat as the model."""

    price_list = "azure"
    version_prefix = "v1/"
    harmless = re.compile(re.sub(r"(GET|POST) ", r"\1 (v1/)?", Api.harmless.pattern))
    _path = re.compile(r"(?:deployments/([^/]+)/|(v1/))?(.+)", re.IGNORECASE)

    def root(self, base_url: str) -> str:
        return base_url.removesuffix("/v1").removesuffix("/openai") + "/openai"

    def relative(self, path: str) -> str:
        return path.removeprefix("openai/")

    def endpoint(self, path: str) -> Endpoint | None:
        match = self._path.fullmatch(path)
        if match is None:
            return None
        deployment, version, format_path = match.groups()
        wire = self.formats.get(format_path.lower())
        if wire is None:
            return None
        if deployment:
            return Endpoint(wire, before="deployments/", model=deployment, after=f"/{wire.path}")
        return Endpoint(wire, (version or "") + wire.path)

    def credential(self, key: str, path: str) -> dict[str, str]:
        return {"api-key": key}


class Anthropic(Api):
    """Anthropic's API, which also takes Chat Completions."""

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
    """The Gemini API. Its own paths name the model and the method, and OpenAI's formats lie under `openai/`."""

    errors_like = "gemini"
    price_list = "google"
    accounting = Accounting(output="free")
    harmless = re.compile(r"GET v1\w*/(openai/)?models(/[^/:]+)?|POST v1\w*/models/[^/:]+:countTokens")
    _path = re.compile(r"(v1\w*/(?:models|tunedModels)/)([^/:]+):(\w+)")
    _openai_path = re.compile(r"v1\w*/openai/(.+)")

    def relative(self, path: str) -> str:
        return path

    def endpoint(self, path: str) -> Endpoint | None:
        if match := self._path.fullmatch(path):
            before, model, method = match.groups()
            if wire := _GEMINI_FORMATS.get(method):
                return Endpoint(wire, before, model, after=f":{method}", stream=method.startswith("stream"))
        match = self._openai_path.fullmatch(path)
        if match and match[1] in _OPENAI_FORMATS:
            return Endpoint(_OPENAI_FORMATS[match[1]], path)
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
