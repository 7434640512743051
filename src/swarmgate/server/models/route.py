"""`/{provider}/...`: model calls wait at a gate, and the provider's other paths are forwarded without waiting."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.config import Config, schema
from swarmgate.core.clock import Clock
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.apis import APIS, Api, Endpoint
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall, Models
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import refusal_response, their_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.models import priority_suffix
from swarmgate.server.models.upstream import HttpUpstream, with_credential
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, describe

_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")


class ModelRoutes:
    """Serves every path under the name of a provider."""

    def __init__(
        self,
        config: Callable[[], Config],
        models: Models,
        connections: Connections,
        clock: Clock,
        tracing: Tracing | None,
    ) -> None:
        self._config = config
        self._models = models
        self._catalog = models.catalog
        self._connections = connections
        self._clock = clock
        self._tracing = tracing

    async def serve(self, inbound: Inbound, provider_name: str) -> web.StreamResponse:
        provider = self._config().providers[provider_name]
        api = APIS[provider.api]
        path, endpoint = _read_path(api, inbound.request.method, inbound.path)
        inbound.errors_like = endpoint.wire.errors_like if endpoint else api.errors_like
        # If the gateway has no key for this provider, the SDK's key is the caller's own key for the provider.
        inbound.key = inbound.access.admit(inbound.request, "call", accepts_sdk_key=provider.api_key is not None)
        if not provider.base_url:
            raise BadCall(f"{provider_name} has no base_url: its models are reached through leases.", 404)
        caller, headers = inbound.split_headers()
        if endpoint is None:
            return await self._forward_ungated(inbound, provider_name, path, headers)

        request = endpoint.wire.parse(await inbound.body(), endpoint.model, endpoint.stream)
        model_as_written = request.knobs.model
        if "@" in model_as_written:
            priority_suffix.move_to_caller(request, caller)
        upstream = HttpUpstream(inbound, self._connections, provider_name, endpoint, request, model_as_written, headers)
        record = CallRecord("model", caller, f"{provider_name}/{request.knobs.model}", self._clock.wall())
        account = "" if provider.api_key else self._catalog.account_of(provider_name, inbound.provider_key())
        call = ModelCall(self._models, record, request, provider_name, account)
        if self._tracing:
            self._tracing.begin(record, headers, api=provider.api, operation=_span_operation(request, provider))
        try:
            return await call.run(upstream)
        except Refusal as refusal:
            # A call can be interrupted after its stream has begun. By then only an event can tell the caller.
            open_response = upstream.stream.caller_response if upstream.stream else None
            if open_response:
                await open_response.write(endpoint.wire.error_event(f"Swarmgate: {refusal}"))
                return open_response
            return refusal_response(inbound.errors_like, refusal, record)

    async def _forward_ungated(
        self, inbound: Inbound, provider_name: str, path: str, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        request = inbound.request
        provider = self._config().providers[provider_name]
        api = APIS[provider.api]
        if provider.api_key and not _may_use_gateway_credential(inbound, provider, path):
            cause = f"The gateway's key for {provider_name} is not lent to {request.method} {path[:200]}."
            raise BadCall(f"{cause} List the path under providers.{provider_name}.pass_paths.", 403)
        for override in _METHOD_OVERRIDES:  # These could turn a method that was just allowed into another.
            headers.popall(override, None)
        raw_path = priority_suffix.strip_from_path(api.relative(inbound.raw_path.lstrip("/")))
        url = f"{api.root(provider.base_url)}/{raw_path}{inbound.query(without_key=provider.api_key is not None)}"
        headers = with_credential(headers, provider, path, is_addressed=True)
        body = await inbound.body()
        if request.method == "POST" and path.endswith(("/count_tokens", "/input_tokens")):
            body = priority_suffix.strip_from_body(body)
        try:
            response = await self._connections.send(request.method, url, headers, body, provider.timeout_seconds)
        except NETWORK_ERRORS as error:
            _, status, message = describe(error, provider_name)
            raise BadCall(message, status) from None
        reply, _ = await relay(request, response, their_headers(response))
        return reply


@lru_cache(maxsize=256)
def _read_path(api: Api, method: str, path: str) -> tuple[str, Endpoint | None]:
    """The path under the provider's root, and its endpoint if it is gated. Nearly all calls use the same few."""
    relative_path = api.relative("/".join(filter(None, path.split("/"))))
    return relative_path, api.endpoint(relative_path) if method == "POST" else None


def _may_use_gateway_credential(inbound: Inbound, provider: schema.Provider, path: str) -> bool:
    """The gateway's key for a provider could delete files or start jobs, so only harmless or listed paths get it."""
    if APIS[provider.api].harmless.fullmatch(f"{inbound.request.method} {path}"):
        return True
    spellings = (path, inbound.path)
    return any(fnmatchcase(spelling, glob.strip("/")) for glob in provider.pass_paths for spelling in spellings)


def _span_operation(request: ModelRequest, provider: schema.Provider) -> str | None:
    """OpenTelemetry's name for the operation, or None for the default."""
    if not request.generates:
        return "embeddings"
    return "generate_content" if provider.api == "gemini" else None
