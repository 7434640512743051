"""Sends requests to a provider's sites, each with the credential that is due to it, and names one that fails."""

from contextlib import ExitStack

from msgspec import Struct
from multidict import CIMultiDict

from swarmgate.config import Config, schema
from swarmgate.config.sites import Site
from swarmgate.core.record import CallRecord
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.apis.bedrock import signing_name
from swarmgate.server.http.redirects import Redirects, SentRequest
from swarmgate.server.http.trust import CREDENTIAL_HEADERS
from swarmgate.transport.cloud_credentials import CloudCredentials
from swarmgate.transport.connections import Connections, InterimListener, Response
from swarmgate.transport.credential_chains import Credential, Outgoing

_CALLERS_CREDENTIAL = (
    *CREDENTIAL_HEADERS,
    *("x-amz-date", "x-amz-security-token", "x-amz-content-sha256"),
    "x-goog-user-project",  # Google's SDK takes it from the credential.
)
# These name one account at the provider that the caller addressed. Any other account would refuse them.
_CALLERS_ACCOUNT = (
    *_CALLERS_CREDENTIAL,
    *("openai-organization", "openai-project"),
    *("anthropic-workspace-id", "anthropic-user-profile-id"),
)
_REFUSES_KEY = (401, 403)


class SiteRequest(Struct, frozen=True):
    """A request for one site, with the caller's own credential still in its headers."""

    site: Site
    method: str
    raw_path: str  # Under the root of the site's API.
    query: str
    headers: CIMultiDict[str]  # They are changed as it is sent.
    body: bytes
    is_addressed: bool  # The caller's URL names this site's provider.
    on_interim: InterimListener | None = None


class SiteSender:
    """A caller's key goes only to the provider that it addressed, and only if the gateway has no credential there."""

    def __init__(self, connections: Connections, redirects: Redirects, cloud_credentials: CloudCredentials) -> None:
        self._connections = connections
        self._redirects = redirects
        self._cloud_credentials = cloud_credentials
        self._took_other_header: set[str] = set()  # The sites that last took their key in the less usual header.

    async def send(self, request: SiteRequest, *, may_repeat: bool = False) -> Response:
        """Raises NoCredential, BadCall, or one of NETWORK_ERRORS."""
        site = request.site
        url = APIS[site.settings.api].url(site, request.raw_path) + request.query
        if site.settings.has_credential or not request.is_addressed:
            is_callers_account = request.is_addressed and site.position == 0
            names = _CALLERS_CREDENTIAL if is_callers_account else _CALLERS_ACCOUNT
            for name in filter(request.headers.__contains__, names):
                del request.headers[name]
        if site.settings.auth:
            return await self._send_with_cloud_credential(request, url, may_repeat)
        if site.api_key:
            return await self._send_with_key(request, url, site.api_key, may_repeat)
        return await self._send(request, url, {}, may_repeat)

    async def _send_with_key(self, request: SiteRequest, url: str, key: str, may_repeat: bool) -> Response:
        """Where services with one API differ in which header they read, a refused key is tried in the other."""
        api = APIS[request.site.settings.api]
        first = api.credential(key, request.raw_path)
        second = api.other_credential(key)
        if second is None:
            return await self._send(request, url, first, may_repeat)
        identity = request.site.identity
        begins_with_other = identity in self._took_other_header
        if begins_with_other:
            first, second = second, first
        first_response = await self._send(request, url, first, may_repeat)
        if first_response.status not in _REFUSES_KEY:
            return first_response
        with ExitStack() as unused:
            unused.callback(first_response.close)
            response = await self._send(request, url, second, may_repeat)
            if (first_response.status, response.status) == (403, 401):  # It read the first header, and gave its reason.
                unused.pop_all()
                response.close()
                return first_response
        if response.status in _REFUSES_KEY:
            return response
        if begins_with_other:
            self._took_other_header.discard(identity)
        else:
            self._took_other_header.add(identity)
        return response

    async def _send_with_cloud_credential(self, request: SiteRequest, url: str, may_repeat: bool) -> Response:
        """A credential can be revoked before its time. The service has then done no work, so the call goes again."""
        renewed = self._cloud_credentials.of(request.site.settings)
        credential = await renewed.get()
        response = await self._send(request, url, _headers_with(credential, request, url), may_repeat)
        if not (_calls_it_expired(response) and renewed.note_refused(credential)):
            return response
        response.close()
        return await self._send(request, url, _headers_with(await renewed.get(), request, url), may_repeat)

    async def _send(self, request: SiteRequest, url: str, credential: dict[str, str], may_repeat: bool) -> Response:
        headers = request.headers
        if credential:
            headers = headers.copy()
            headers.update(credential)
        site = request.site
        seconds = site.settings.timeout_seconds
        response = await self._connections.send(
            request.method, url, headers, request.body, seconds, may_repeat=may_repeat, on_interim=request.on_interim
        )
        if "location" not in response.headers:
            return response
        root_url = APIS[site.settings.api].url(site, request.raw_path).removesuffix(request.raw_path)
        sent = SentRequest(request.method, url, headers, request.body, seconds)
        return await self._redirects.resolve(response, sent, root_url)


def note_credential_failure(record: CallRecord, config: Config, cloud_credentials: CloudCredentials) -> None:
    """Add to the `cause` of a call that has just ended. The credential may be back by the time that somebody asks."""
    if record.kind != "model" or record.outcome not in ("rejected", "error", "unavailable"):
        return
    place = record.deployment or record.asked
    name = place.partition("/")[0]
    provider = config.providers.get(name)
    if provider is None:
        return
    if record.key_was_refused:
        record.cause = f"{_whose_credential(name, provider)} was refused by {place}."
    elif provider.auth and record.outcome != "rejected" and (error := cloud_credentials.of(provider).error):
        record.cause = f"{record.cause} The gateway could get no credential from the cloud of {name}: {error}".lstrip()


def _whose_credential(name: str, provider: schema.Provider) -> str:
    if provider.auth:
        return f"The gateway's cloud credential (providers.{name}.auth)"
    if provider.has_credential:
        return f"The gateway's key (providers.{name}.api_key)"
    return "The caller's own key"


def _headers_with(credential: Credential, request: SiteRequest, url: str) -> dict[str, str]:
    region = request.site.settings.region or ""
    service = signing_name(url) if region else ""
    return credential.headers_for(Outgoing(request.method, url, request.headers, request.body, service, region))


def _calls_it_expired(response: Response) -> bool:
    return response.status == 401 or response.headers.get("x-amzn-errortype", "").startswith("ExpiredToken")
