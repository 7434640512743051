"""The requests with which a provider is checked. Each is one that its API counts as harmless, so none is billed."""

from typing import NamedTuple
from urllib.parse import quote, unquote

from multidict import CIMultiDict

from swarmgate.config import clouds
from swarmgate.config.sites import Site
from swarmgate.dialects import bedrock_errors
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, encode, objects_in
from swarmgate.dialects.errors import message_in
from swarmgate.server.models.credentials import SiteRequest, SiteSender

_REPLY_BYTES_MAX = 32_000_000
_ANTHROPIC_VERSION = "2023-06-01"
_LIST_PATHS: dict[str | None, str] = {"openai": "models", "compatible": "models", "gemini": "v1beta/models"}
_PAGE_SIZES: dict[str | None, str] = {"anthropic": "?limit=1000", "gemini": "?pageSize=1000"}
# For a provider that names no model. A cloud checks the credential before the model, so these need not exist.
_ANY_BEDROCK_MODEL = "anthropic.claude-sonnet-4-6"
_ANY_VERTEX_MODEL = "gemini-3.5-flash-lite"


class FreeRequest(NamedTuple):
    """A GET, or a POST if it has a body."""

    raw_path: str
    query: str = ""
    body: Json | None = None

    @property
    def counts_tokens(self) -> bool:
        return self.body is not None


class Answer(NamedTuple):
    """A provider's whole reply to one such request."""

    status: int
    content: object  # Its JSON, or None if it is something else.
    aws_error: str  # The name of AWS's exception, if it is one.
    location: str  # Where it redirects to, if the gateway would not follow.

    @property
    def error(self) -> Json:
        """Gemini sometimes wraps its error in a list."""
        return next(iter(objects_in(self.content)), None) or as_object(self.content)

    @property
    def message(self) -> str:
        return message_in(self.error) or str(self.error.get("Message") or self.error.get("detail") or "")

    @property
    def models(self) -> list[str] | None:
        """The names in a list of models. None if this is no such list."""
        members = as_object(self.content)
        entries = members.get("data", members.get("models", self.content))
        if entries is None and members.get("object") == "list":  # Ollama's, before any model is pulled.
            entries = []
        if self.status != 200 or not isinstance(entries, list) or len(objects_in(entries)) < len(entries):
            return None
        return [str(each.get("id") or each.get("name")).removeprefix("models/") for each in entries]


def first_request(site: Site, models: list[str]) -> FreeRequest:
    """The list of models, or a count of tokens where the service that answers calls has no list."""
    api = site.settings.api
    host = clouds.aws_host_in(site.base_url)
    if api == "bedrock" and not (host and host.service == "bedrock-mantle"):
        model = quote(next(iter(models), _ANY_BEDROCK_MODEL), safe="")
        messages = [{"role": "user", "content": [{"text": "Hello"}]}]
        return FreeRequest(f"model/{model}/count-tokens", body={"input": {"converse": {"messages": messages}}})
    if api == "vertex":
        return _count_on_vertex(models)
    return FreeRequest(_list_path(site), _PAGE_SIZES.get(api, ""))


def lookup_of(site: Site, model: str) -> FreeRequest | None:
    """Asks for one model, which finds an alias that a list leaves out. None if no path can hold that name."""
    request = FreeRequest(f"{_list_path(site)}/{quote(model, safe=':')}")
    return request if _is_free(site, request) else None


async def ask(sender: SiteSender, site: Site, request: FreeRequest) -> Answer:
    """Sends it as the gateway would. Raises NoCredential, or one of NETWORK_ERRORS."""
    if not _is_free(site, request):
        raise RuntimeError("Only a request that is known to cost nothing may be sent.")
    headers = CIMultiDict({"accept": "application/json", "user-agent": "swarmgate-doctor"})
    if site.settings.api == "anthropic":
        headers["anthropic-version"] = _ANTHROPIC_VERSION
    body = b""
    if request.counts_tokens:
        headers["content-type"] = "application/json"
        body = encode(request.body)
    sent = SiteRequest(site, _method_of(request), request.raw_path, request.query, headers, body, is_addressed=True)
    response = await sender.send(sent, may_repeat=True)
    content = decode_or_none(await response.read(_REPLY_BYTES_MAX))
    aws_error = bedrock_errors.name_of(response.headers, as_object(content))
    return Answer(response.status, content, aws_error, response.location)


def _count_on_vertex(models: list[str]) -> FreeRequest:
    if models and all("claude" in model for model in models):
        body = {"model": models[0], "messages": [{"role": "user", "content": "Hello"}]}
        return FreeRequest("v1/publishers/anthropic/models/count-tokens:rawPredict", body=body)
    is_gemini = (model for model in models if model.startswith("gemini") and model == quote(model, safe=""))
    path = f"v1/publishers/google/models/{next(is_gemini, _ANY_VERTEX_MODEL)}:countTokens"
    return FreeRequest(path, body={"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]})


def _list_path(site: Site) -> str:
    return _LIST_PATHS.get(site.settings.api, "v1/models")


def _method_of(request: FreeRequest) -> str:
    return "POST" if request.counts_tokens else "GET"


def _is_free(site: Site, request: FreeRequest) -> bool:
    return APIS[site.settings.api].harmless.fullmatch(f"{_method_of(request)} {unquote(request.raw_path)}") is not None
