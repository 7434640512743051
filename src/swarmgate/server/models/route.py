"""`/{provider}/...`: model calls go through the gate, and the provider's other paths go past it."""

import re
from fnmatch import fnmatchcase

from aiohttp import web
from msgspec import Raw
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.priority import BY_LABEL, LABELS
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.apis import APIS
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import refusal_response, their_headers
from swarmgate.server.http.relay import relay
from swarmgate.server.http.trust import digest, sdk_key
from swarmgate.server.models.upstream import HttpUpstream, with_credential
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, describe

_PRIORITY_SUFFIX = re.compile(rf"""(?<=.)(?:@|%40)({"|".join(LABELS)})(?=:\w+$|"?$)""", re.IGNORECASE)
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")


async def serve_provider(inbound: Inbound, connections: Connections, name: str) -> web.StreamResponse:
    provider = inbound.node.config.providers[name]
    api = APIS[provider.api]
    path = api.relative("/".join(filter(None, inbound.path.split("/"))))
    endpoint = api.endpoint(path) if inbound.request.method == "POST" else None
    inbound.errors_like = endpoint.wire.errors_like if endpoint else api.errors_like
    inbound.key = inbound.guard.admit(inbound.request, "call", sdk_key_serves=provider.api_key is not None)
    if not provider.base_url:
        raise BadCall(f"{name} has no base_url: its models are reached through leases.", 404)
    caller, headers = inbound.split_headers()
    if endpoint is None:
        return await _pass(inbound, connections, name, path, headers)

    request = endpoint.wire.parse(await inbound.body(), endpoint.model, endpoint.stream)
    upstream = HttpUpstream(inbound, connections, name, endpoint, request, request.knobs.model, headers)
    if "@" in request.knobs.model:
        _take_priority_from_model(request, caller)
    record = CallRecord("model", caller, f"{name}/{request.knobs.model}", inbound.node.clock.wall())
    call = ModelCall(inbound.node.models, record, request, name, _account(inbound, provider))
    if tracing := inbound.node.tracing:
        operation = "embeddings" if not request.generates else "generate_content" if provider.api == "gemini" else None
        tracing.begin(record, headers, api=provider.api, operation=operation)
    try:
        return await call.run(upstream)
    except Refusal as refusal:
        if upstream.stream and (started := upstream.stream.started):
            await started.write(endpoint.wire.error_event(f"Swarmgate: {refusal}"))
            return started
        return refusal_response(inbound.errors_like, refusal, record)


def _take_priority_from_model(request: wire.ModelRequest, caller: Caller) -> None:
    model, _, suffix = request.knobs.model.rpartition("@")
    if model and (priority := BY_LABEL.get(suffix.lower())) is not None:
        request.knobs = replace(request.knobs, model=model)
        if caller.priority_source != "header":
            caller.priority, caller.priority_source = priority, "model name"


def _account(inbound: Inbound, provider: schema.Provider) -> str:
    """A name for the caller's own key that does not reveal it. Empty where all callers share one quota."""
    own_key = "" if provider.api_key or provider.one_account else sdk_key(inbound.request)
    if not own_key or (inbound.guard.has_keys and inbound.guard.find(own_key)):
        return ""
    return digest(own_key).hex()[:12]


async def _pass(
    inbound: Inbound, connections: Connections, name: str, path: str, headers: CIMultiDict[str]
) -> web.StreamResponse:
    request, provider = inbound.request, inbound.node.config.providers[name]
    api = APIS[provider.api]
    listed = any(fnmatchcase(each, glob.strip("/")) for glob in provider.pass_paths for each in (path, inbound.path))
    if provider.api_key and not (listed or api.harmless.fullmatch(f"{request.method} {path}")):
        cause = f"The gateway's key for {name} is not lent to {request.method} {path[:200]}."
        raise BadCall(f"{cause} List the path under providers.{name}.pass_paths.", 403)
    for override in _METHOD_OVERRIDES:
        headers.popall(override, None)
    raw_path = _PRIORITY_SUFFIX.sub("", api.relative(inbound.raw_path.lstrip("/")))
    url = f"{api.root(provider.base_url)}/{raw_path}{inbound.query(without_key=provider.api_key is not None)}"
    headers, body = with_credential(headers, provider, path, own=True), await inbound.body()
    if request.method == "POST" and path.endswith(("/count_tokens", "/input_tokens")):
        body = _without_priority_in_model(body)
    try:
        response = await connections.send(request.method, url, headers, body, provider.timeout_seconds)
    except NETWORK_ERRORS as error:
        _, status, message = describe(error, name)
        raise BadCall(message, status) from None
    return (await relay(request, response, their_headers(response)))[0]


def _without_priority_in_model(body: bytes) -> bytes:
    members = bodies.members_of(body)
    model, found = _PRIORITY_SUFFIX.subn("", bytes(members.get("model", b"")).decode(errors="replace"))
    return bodies.encode(members | {"model": Raw(model)}) if found else body
