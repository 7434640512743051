"""The APIs that are much like OpenAI's."""

import re

from swarmgate.config.sites import Site
from swarmgate.core.cost import Accounting
from swarmgate.dialects.apis.base import OPENAI_FORMATS, Api, Endpoint
from swarmgate.dialects.chat import Chat, SelfHostedChat
from swarmgate.dialects.envelopes import OLLAMA
from swarmgate.dialects.messages import MESSAGES
from swarmgate.dialects.ollama import Ollama, OllamaEmbeddings

_OLLAMA_FORMATS = {
    wire.path: wire
    for wire in (
        Ollama("api/chat"),
        Ollama("api/generate"),
        OllamaEmbeddings("api/embed"),
        OllamaEmbeddings("api/embeddings"),
    )
}
_BESIDE_THE_VERSION = re.compile(r"api/(chat|generate|embed|embeddings|tags|ps|version|show)|v2/rerank")


class Compatible(Api):
    """A server that imitates OpenAI's API, such as vLLM. It may speak Anthropic's too, or Ollama's own."""

    price_list = None
    accounting = Accounting(output="used")
    self_hosted = True
    formats = OPENAI_FORMATS | {Chat.path: SelfHostedChat(), MESSAGES.path: MESSAGES}
    harmless = re.compile(Api.harmless.pattern + r"|POST messages/count_tokens|GET api/(tags|ps|version)|POST api/show")

    def url(self, site: Site, raw_path: str) -> str:
        root = site.base_url.removesuffix("/v1") if _BESIDE_THE_VERSION.fullmatch(raw_path) else site.base_url
        return f"{root}/{raw_path}"

    def endpoint(self, path: str) -> Endpoint | None:
        wire = _OLLAMA_FORMATS.get(path.lower())
        return Endpoint(wire, wire.path, envelope=OLLAMA) if wire else super().endpoint(path)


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
        wire = self._format_at(format_path)
        if wire is None:
            return None
        if deployment:
            return Endpoint(wire, before="deployments/", model=deployment, after=f"/{wire.path}")
        return Endpoint(wire, (version or "") + wire.path)

    def credential(self, key: str, path: str) -> dict[str, str]:
        return {"api-key": key}
