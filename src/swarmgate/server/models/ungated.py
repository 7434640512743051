"""A provider's paths that wait at no gate, such as its list of models, its files and its stored responses."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.core.model_lists import require_model
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import as_object, decode_or_none, encode
from swarmgate.dialects.named_models import models_in_body, models_in_path
from swarmgate.dialects.parts import hash_of_signature
from swarmgate.dialects.stored_ids import FILE_KEYS, hashes_of_ids
from swarmgate.runtime.calls.models import Models
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import SANDBOX_HEADERS, their_headers
from swarmgate.server.http.relay import pass_interim, relay
from swarmgate.server.models import priority_suffix
from swarmgate.server.models.credentials import SiteRequest, SiteSender
from swarmgate.server.models.stand_ins import Aimed, StandIns, count_from_bedrock
from swarmgate.transport.cloud_credentials import NoCredential
from swarmgate.transport.connections import NETWORK_ERRORS, Response, describe

_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_COUNTING_PATHS = ("/count_tokens", "/input_tokens", ":countTokens")
_ID_KEYS = (b'"previous_response_id"', b'"signature"', b'"encrypted_content"', b'"thoughtSignature"', *FILE_KEYS)
_SEGMENTS_READ_MAX = 8
_MESSAGE_BATCH = re.compile(r"v1/messages/batches/[^/]+$")


class UngatedForwarder:
    """Sends such a request to the site that holds what it names, and otherwise to the provider's first site."""

    def __init__(self, models: Models, sender: SiteSender) -> None:
        self._catalog = models.catalog
        self._holders = models.holders
        self._posts = models.ungated_posts
        self._stand_ins = StandIns(models.catalog)
        self._sender = sender

    async def forward(
        self, inbound: Inbound, caller: Caller, provider: str, path: str, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        """`path` is decoded, and lies under the provider's root. Raises BadCall."""
        method = inbound.request.method
        addressed = self._catalog.sites(provider)[0]
        _check_key_is_lent(addressed, method, path, inbound.path)
        api = APIS[addressed.settings.api]
        raw_path = priority_suffix.strip_from_path(api.relative(inbound.raw_path.lstrip("/")))
        body = await inbound.body()
        is_harmless = bool(api.harmless.fullmatch(f"{method} {path}"))
        if caller.model_lists and not is_harmless:
            for model in models_in_path(path) + models_in_body(body):
                require_model(caller, f"{provider}/{model}")
        wanted = await self._holder_of(raw_path, body if path.endswith(_COUNTING_PATHS) else None) or addressed
        for override in _METHOD_OVERRIDES:  # These could turn a method that was just allowed into another.
            headers.popall(override, None)
        *earlier, last = self._stand_ins.aim(wanted, Aimed(addressed, raw_path, headers, body))
        if method == "POST":
            self._posts.add(provider, raw_path, is_harmless=is_harmless)
        if earlier and not is_harmless:  # Only what is harmless may be sent twice.
            earlier, last = [], earlier[0]

        for aimed in earlier:
            with suppress(BadCall):
                response = await self._send(inbound, provider, aimed)
                is_callers_mistake = aimed.site.provider == provider and response.status in (400, 401, 403)
                if response.status < 400 or is_callers_mistake:
                    return await _answer(inbound, aimed, response)
                response.close()
        return await _answer(inbound, last, await self._send(inbound, provider, last))

    async def _send(self, inbound: Inbound, provider: str, aimed: Aimed) -> Response:
        """`provider` is the one that the caller addressed. Raises BadCall."""
        method = inbound.request.method
        site = aimed.site
        is_addressed = site.provider == provider
        query = inbound.query(without_key=not is_addressed or site.settings.has_credential)
        if not is_addressed:
            query = "" if aimed.counts_as_bedrock else _without_api_version(query)
            _check_key_is_lent(site, method, unquote(aimed.raw_path), inbound.path)
        try:
            on_interim = partial(pass_interim, inbound.request)
            request = SiteRequest(
                site, method, aimed.raw_path, query, aimed.headers, aimed.body, is_addressed, on_interim
            )
            return await self._sender.send(request)
        except NETWORK_ERRORS as error:
            raise _as_bad_call(error, site) from None
        except NoCredential as cause:
            raise BadCall(f"No credential for {site.name}: {cause}", 503) from None

    async def _holder_of(self, raw_path: str, body_to_count: bytes | None) -> Site | None:
        if body_to_count is None:
            named = [hash_of_signature(encode(each)) for each in raw_path.split("/")[1:][-_SEGMENTS_READ_MAX:]]
        else:
            named = hashes_of_ids(body_to_count, _ID_KEYS)
        return self._catalog.site_of(await self._holders.find(named))


async def _answer(inbound: Inbound, aimed: Aimed, response: Response) -> web.StreamResponse:
    if aimed.counts_as_bedrock:
        body = count_from_bedrock(response.status, await _read(response, aimed.site))
        return web.Response(status=response.status, body=body, content_type="application/json")
    headers = their_headers(response)
    is_from_sdk = "x-stainless-lang" in inbound.request.headers
    if is_from_sdk and response.status == 200 and (batch_path := _MESSAGE_BATCH.search(inbound.raw_path)):
        body = _with_results_here(await _read(response, aimed.site), batch_path[0])
        headers.update(SANDBOX_HEADERS)
        return web.Response(body=body, headers=headers)
    reply, _ = await relay(inbound.request, response, headers)
    return reply


def _with_results_here(body: bytes, batch_path: str) -> bytes:
    """Makes a batch's `results_url` a path, which Anthropic's SDKs join to their base URL.

    They fetch it with all their headers, so the provider's own URL would be sent the caller's gateway key.
    """
    batch = as_object(decode_or_none(body))
    return encode(batch | {"results_url": f"/{batch_path}/results"}) if batch.get("results_url") else body


async def _read(response: Response, site: Site) -> bytes:
    try:
        return await response.read()
    except NETWORK_ERRORS as error:
        raise _as_bad_call(error, site) from None


def _as_bad_call(error: Exception, site: Site) -> BadCall:
    _, status, message = describe(error, site.name)
    return BadCall(message, status)


def _check_key_is_lent(site: Site, method: str, path: str, path_as_written: str) -> None:
    """The gateway's credential could delete files or start jobs, so only harmless or listed paths get it."""
    provider = site.settings
    if not provider.has_credential or APIS[provider.api].harmless.fullmatch(f"{method} {path}"):
        return
    spellings = (path, path_as_written)
    if not any(fnmatchcase(spelling, glob.strip("/")) for glob in provider.pass_paths for spelling in spellings):
        cause = f"The gateway's key for {site.provider} is not lent to {method} {path[:200]}."
        raise BadCall(f"{cause} List the path under providers.{site.provider}.pass_paths.", 403)


def _without_api_version(query: str) -> str:
    """It belongs to the Azure path that the caller wrote, and another provider's path would refuse it."""
    pairs = [pair for pair in query.removeprefix("?").split("&") if pair and not pair.startswith("api-version=")]
    return f"?{'&'.join(pairs)}" if pairs else ""
