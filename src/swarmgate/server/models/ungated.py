"""A provider's paths that wait at no gate, such as its list of models, its files and its stored responses."""

from fnmatch import fnmatchcase

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import encode
from swarmgate.dialects.parts import hash_of_signature
from swarmgate.dialects.stored_ids import FILE_KEYS, hashes_of_ids
from swarmgate.runtime.calls.model import Models
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import their_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.models import priority_suffix
from swarmgate.server.models.credentials import with_credential
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, describe

_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_COUNTING_PATHS = ("/count_tokens", "/input_tokens")
_ID_KEYS = (b'"previous_response_id"', *FILE_KEYS)
_SEGMENTS_READ_MAX = 6


class UngatedForwarder:
    """Sends such a request to the site that holds what it names, and otherwise to the provider's first site."""

    def __init__(self, models: Models, connections: Connections) -> None:
        self._catalog = models.catalog
        self._holders = models.holders
        self._connections = connections

    async def forward(
        self, inbound: Inbound, provider: str, path: str, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        """`path` is decoded, and lies under the provider's root. Raises BadCall."""
        request = inbound.request
        addressed = self._catalog.sites(provider)[0]
        _check_key_is_lent(addressed, request.method, path, inbound.path)
        body = await inbound.body()
        named = [hash_of_signature(encode(segment)) for segment in path.split("/")[1:_SEGMENTS_READ_MAX]]
        if request.method == "POST" and path.endswith(_COUNTING_PATHS):
            body = priority_suffix.strip_from_body(body)
            named = hashes_of_ids(body, _ID_KEYS)
        site = await self._holder_of(named) or addressed

        source = APIS[addressed.settings.api]
        api = APIS[site.settings.api]
        raw_path = priority_suffix.strip_from_path(source.relative(inbound.raw_path.lstrip("/")))
        is_addressed = site.provider == provider
        query = inbound.query(without_key=not is_addressed or site.api_key is not None)
        if not is_addressed:
            path = api.own_path(path, source)
            raw_path = api.own_path(raw_path, source)
            query = _without_api_version(query)
            _check_key_is_lent(site, request.method, path, inbound.path)
        for override in _METHOD_OVERRIDES:  # These could turn a method that was just allowed into another.
            headers.popall(override, None)
        headers = with_credential(headers, site, path, is_addressed=is_addressed)
        url = f"{api.root(site.base_url)}/{raw_path}{query}"
        try:
            response = await self._connections.send(request.method, url, headers, body, site.settings.timeout_seconds)
        except NETWORK_ERRORS as error:
            _, status, message = describe(error, site.name)
            raise BadCall(message, status) from None
        reply, _ = await relay(request, response, their_headers(response))
        return reply

    async def _holder_of(self, hashes: list[int]) -> Site | None:
        name = await self._holders.find(hashes)
        sites = self._catalog.sites(name.partition("@")[0])
        return next((site for site in sites if site.answers_to(name)), None)


def _check_key_is_lent(site: Site, method: str, path: str, path_as_written: str) -> None:
    """The gateway's key for a provider could delete files or start jobs, so only harmless or listed paths get it."""
    provider = site.settings
    if site.api_key is None or APIS[provider.api].harmless.fullmatch(f"{method} {path}"):
        return
    spellings = (path, path_as_written)
    if not any(fnmatchcase(spelling, glob.strip("/")) for glob in provider.pass_paths for spelling in spellings):
        cause = f"The gateway's key for {site.provider} is not lent to {method} {path[:200]}."
        raise BadCall(f"{cause} List the path under providers.{site.provider}.pass_paths.", 403)


def _without_api_version(query: str) -> str:
    """It belongs to the Azure path that the caller wrote, and another provider's path would refuse it."""
    pairs = [pair for pair in query.removeprefix("?").split("&") if pair and not pair.startswith("api-version=")]
    return f"?{'&'.join(pairs)}" if pairs else ""
