"""A provider's paths that wait at no gate, such as its list of models, its files and its stored responses."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import quote, unquote

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import ABSENT, decode_or_none, encode, members_of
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
_COUNTING_PATHS = ("/count_tokens", "/input_tokens", ":countTokens")
_MODEL_IN_PATH = re.compile(r"((?:v1\w*/(?:openai/)?)?models/)([^:]+)((?::countTokens)?)")
_ID_KEYS = (b'"previous_response_id"', b'"signature"', b'"thoughtSignature"', *FILE_KEYS)
_SEGMENTS_READ_MAX = 6


class _Aimed(NamedTuple):
    """A request for one site, in which any model has the name that it has there."""

    site: Site
    raw_path: str
    body: bytes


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
        source = APIS[addressed.settings.api]
        raw_path = priority_suffix.strip_from_path(source.relative(inbound.raw_path.lstrip("/")))
        counts_tokens = request.method == "POST" and path.endswith(_COUNTING_PATHS)
        site, raw_path, body = await self._aimed(addressed, raw_path, await inbound.body(), counts_tokens=counts_tokens)

        api = APIS[site.settings.api]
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

    async def _aimed(self, addressed: Site, raw_path: str, body: bytes, *, counts_tokens: bool) -> _Aimed:
        segments = raw_path.split("/")[1:_SEGMENTS_READ_MAX]
        named = (
            hashes_of_ids(body, _ID_KEYS) if counts_tokens else [hash_of_signature(encode(each)) for each in segments]
        )
        site = self._catalog.site_of(await self._holders.find(named)) or addressed
        if in_path := _MODEL_IN_PATH.fullmatch(raw_path):
            before, model, after = in_path[1], unquote(in_path[2]), in_path[3]
            site, own_name = self._stand_in(addressed.provider, model, site)
            return _Aimed(site, raw_path if own_name == model else f"{before}{quote(own_name, safe='')}{after}", body)
        if not counts_tokens:
            return _Aimed(site, raw_path, body)
        body = priority_suffix.strip_from_body(body)
        members = members_of(body)
        model = str(decode_or_none(members.get("model", ABSENT)) or "")
        site, own_name = self._stand_in(addressed.provider, model, site)
        return _Aimed(site, raw_path, body if own_name == model else encode(members | {"model": own_name}))

    def _stand_in(self, provider: str, model: str, wanted: Site) -> tuple[Site, str]:
        """One deployment of the model, at the wanted site if there is one. A pool's own name may be made up."""
        members = self._catalog.members(provider, model) if model else []
        places = [(site, member.model) for member in members for site in self._catalog.sites(member.provider)]
        at_wanted = [each for each in places if each[0].name == wanted.name]
        at_its_account = [each for each in places if each[0].is_same_account(wanted)]
        return (at_wanted or at_its_account or places or [(wanted, model)])[0]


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
