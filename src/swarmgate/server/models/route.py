"""`/{provider}/...`: model calls wait at a gate, and the provider's other paths are forwarded without waiting."""

from collections.abc import Callable
from functools import lru_cache

from aiohttp import web

from swarmgate.config import Config, schema
from swarmgate.core.clock import Clock
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.apis import APIS, Api, Endpoint
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall, Models
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import refusal_response
from swarmgate.server.models import priority_suffix
from swarmgate.server.models.ungated import UngatedForwarder
from swarmgate.server.models.upstream import HttpUpstream
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import Connections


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
        self._ungated = UngatedForwarder(models, connections)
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
            return await self._ungated.forward(inbound, provider_name, path, headers)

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


@lru_cache(maxsize=256)
def _read_path(api: Api, method: str, path: str) -> tuple[str, Endpoint | None]:
    """The path under the provider's root, and its endpoint if it is gated. Nearly all calls use the same few."""
    relative_path = api.relative("/".join(filter(None, path.split("/"))))
    return relative_path, api.endpoint(relative_path) if method == "POST" else None


def _span_operation(request: ModelRequest, provider: schema.Provider) -> str | None:
    """OpenTelemetry's name for the operation, or None for the default."""
    if not request.generates:
        return "embeddings"
    return "generate_content" if provider.api == "gemini" else None
