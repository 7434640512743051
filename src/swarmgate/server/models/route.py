"""`/{provider}/...`: model calls wait at a gate, and the provider's other paths are forwarded without waiting."""

from collections.abc import Callable
from functools import lru_cache

from aiohttp import web

from swarmgate.config import Config, schema
from swarmgate.config.clouds import cloud_of
from swarmgate.core.clock import Clock
from swarmgate.core.model_lists import require_model
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.apis import APIS, Api, Endpoint
from swarmgate.dialects.named_models import models_in_body
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.models import Models
from swarmgate.server.http.caller_headers import limit_wait
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import refusal_response
from swarmgate.server.http.trust import is_aws_signature
from swarmgate.server.models import priority_suffix
from swarmgate.server.models.credentials import SiteSender
from swarmgate.server.models.incoming import IncomingCall
from swarmgate.server.models.keep_alive import KeepAlive
from swarmgate.server.models.ungated import UngatedForwarder
from swarmgate.server.models.upstream import HttpUpstream
from swarmgate.telemetry.tracing import Tracing


class ModelRoutes:
    """Serves every path under the name of a provider."""

    def __init__(
        self,
        config: Callable[[], Config],
        models: Models,
        sender: SiteSender,
        clock: Clock,
        tracing: Tracing | None,
    ) -> None:
        self._config = config
        self._models = models
        self._catalog = models.catalog
        self._sender = sender
        self._ungated = UngatedForwarder(models, sender)
        self._clock = clock
        self._tracing = tracing

    async def serve(self, inbound: Inbound, provider_name: str) -> web.StreamResponse:
        provider = self._config().providers[provider_name]
        api = APIS[provider.api]
        path, endpoint = _read_path(api, inbound.request.method, inbound.path)
        inbound.errors_like = endpoint.errors_like if endpoint else api.errors_like
        # If the gateway has no key for this provider, the SDK's key is the caller's own key for the provider.
        inbound.key = inbound.access.admit(inbound.request, "call", accepts_sdk_key=provider.has_credential)
        if not provider.base_url:
            raise BadCall(f"{provider_name} has no base_url: its models are reached through leases.", 404)
        caller, headers = inbound.split_headers()
        if not provider.has_credential:
            _check_credential_can_pass(provider_name, provider, headers.get("authorization", ""))
        if endpoint is None:
            return await self._ungated.forward(inbound, caller, provider_name, path, headers)

        incoming = IncomingCall.read(inbound, provider_name, provider.api, endpoint, headers, await inbound.body())
        request = incoming.request
        if "@" in request.knobs.model:
            priority_suffix.move_to_caller(request, caller)
        if caller.model_lists:  # The call's own model is checked as it is planned.
            for model in models_in_body(request.body, but_for="model"):
                require_model(caller, f"{provider_name}/{model}")
        keep_alive = None
        if self._config().enforces:
            keep_alive = KeepAlive.for_call(inbound, incoming.endpoint, streams=request.stream)
        if keep_alive is None:
            limit_wait(caller, inbound.request.headers, inbound.client.hangs_up_seconds)
        upstream = HttpUpstream(incoming, self._sender)
        record = CallRecord("model", caller, f"{provider_name}/{request.knobs.model}", self._clock.wall())
        callers_account = "" if provider.has_credential else api.account_in(path) or inbound.provider_key()
        account = self._catalog.account_of(provider_name, callers_account)
        call = ModelCall(self._models, record, request, provider_name, account, incoming.suits)
        if self._tracing:
            self._tracing.begin(record, headers, api=provider.api, operation=incoming.endpoint.wire.operation)
        if keep_alive is None:
            return await _answer(call, upstream)
        with keep_alive.holding(call):
            response = await _answer(call, upstream)
        return await keep_alive.in_place_of(response)


async def _answer(call: ModelCall, upstream: HttpUpstream) -> web.StreamResponse:
    try:
        return await call.run(upstream)
    except Refusal as refusal:
        refusal.let_go_of_call()
        # A call can be interrupted after its stream has begun. By then only an event can tell the caller.
        stream = upstream.stream
        if stream and stream.caller_response:
            await stream.end_with_error(stream.caller_response, str(refusal))
            return stream.caller_response
        return refusal_response(upstream.call.inbound, refusal, call.record)


@lru_cache(maxsize=256)
def _read_path(api: Api, method: str, path: str) -> tuple[str, Endpoint | None]:
    """The path under the provider's root, and its endpoint if it is gated. Nearly all calls use the same few."""
    relative_path = api.relative("/".join(filter(None, path.split("/"))))
    return relative_path, api.endpoint(relative_path) if method == "POST" else None


def _check_credential_can_pass(name: str, provider: schema.Provider, authorization: str) -> None:
    if is_aws_signature(authorization) and cloud_of(provider) == "aws":
        cause = "A signature for AWS covers the gateway's own address, so it cannot be passed on."
        raise BadCall(f"{cause} Give providers.{name} `auth: cloud` or an `api_key`, or send a Bedrock API key.", 403)
