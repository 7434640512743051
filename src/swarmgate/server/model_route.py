"""`/{provider}/...`: model calls go through the gate, and the provider's other paths go past it."""

import time
from dataclasses import dataclass
from fnmatch import fnmatchcase

from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.record import Caller, Record
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import ratelimits
from swarmgate.dialects.apis import APIS, Api, Endpoint
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.errors import error_body
from swarmgate.dialects.responses import Responses
from swarmgate.dialects.streams import StreamReader
from swarmgate.dialects.wire import Json, ModelRequest, encode
from swarmgate.runtime.model_call import ModelCall
from swarmgate.runtime.planning import Plan
from swarmgate.runtime.upstream import Reply
from swarmgate.server.connections import NETWORK_ERRORS, Connections, Response, describe
from swarmgate.server.inbound import Inbound
from swarmgate.server.model_replies import ArrayReply, EventReply, WholeReply
from swarmgate.server.outbound import refusal_response, their_headers
from swarmgate.server.relay import relay
from swarmgate.server.trust import CREDENTIAL_HEADERS, digest, sdk_key

_ACCOUNT_HEADERS = (*CREDENTIAL_HEADERS, "openai-organization", "openai-project", "x-goog-user-project")


async def serve_provider(
    inbound: Inbound, connections: Connections, name: str, provider: schema.Provider
) -> web.StreamResponse:
    api = APIS[provider.api]
    inbound.errors_like = api.errors_like
    path = api.relative(
        inbound.path if "//" not in inbound.path else "/".join(filter(None, inbound.path.split("/")))
    ).strip("/")
    endpoint = api.endpoint(path) if inbound.request.method == "POST" else None
    if endpoint:
        inbound.errors_like = endpoint.wire.errors_like
    inbound.key = inbound.guard.admit(inbound.request, "call", sdk_key_serves=provider.api_key is not None)
    if not provider.base_url:
        raise BadCall(f"{name} has no base_url: its models are reached through leases.", 404)
    caller, headers = inbound.split_headers()
    if endpoint is None:
        return await _pass(inbound, connections, name, provider, api, path, headers)

    request = endpoint.wire.parse(await inbound.body(), endpoint.model, endpoint.stream)
    upstream = _Provider(inbound, connections, name, endpoint, request, request.knobs.model, headers)
    if "@" in request.knobs.model:
        _take_priority_from_model(request, caller)
    own_key = "" if provider.api_key else sdk_key(inbound.request)
    account = (
        digest(own_key).hex()[:12] if own_key and not (inbound.guard.has_keys and inbound.guard.find(own_key)) else ""
    )
    record = Record("model", caller, f"{name}/{request.knobs.model}", inbound.node.clock.wall())
    if tracing := inbound.node.tracing:
        operation = "embeddings" if not request.generates else "generate_content" if provider.api == "gemini" else None
        tracing.begin(record, headers, api=provider.api, operation=operation)
    try:
        return await ModelCall(inbound.node.models, record, request, name, account).run(upstream)
    except Refusal as refusal:
        if upstream.stream and (started := upstream.stream.started):
            await started.write(endpoint.wire.error_event(f"Swarmgate: {refusal}"))
            return started
        return refusal_response(inbound.errors_like, refusal, record)


def _take_priority_from_model(request: ModelRequest, caller: Caller) -> None:
    model, _, suffix = request.knobs.model.rpartition("@")
    if model and (priority := BY_LABEL.get(suffix.lower())) is not None:
        request.knobs = replace(request.knobs, model=model)
        if caller.priority_source != "header":
            caller.priority, caller.priority_source = priority, "model name"


@dataclass(slots=True)
class _Provider:
    """One call's way to whichever provider its plan names."""

    inbound: Inbound
    connections: Connections
    name: str
    endpoint: Endpoint
    request: ModelRequest
    model_as_written: str
    headers: CIMultiDict[str]
    stream: EventReply | None = None

    async def send(self, plan: Plan, *, until_content: bool, collect_seals: bool) -> Reply[web.StreamResponse]:
        target = plan.target
        provider, api, own = target.settings, APIS[target.settings.api], target.provider == self.name
        endpoint = self.endpoint if own else api.own_endpoint(self.endpoint)
        # The query belongs to the API that the caller addressed, as Azure's `api-version` does.
        same_api = own or provider.api == "gemini"
        query = self.inbound.query(without_key=not own or provider.api_key is not None) if same_api else ""
        url = f"{api.root(provider.base_url)}/{endpoint.path(target.model)}{query}"
        sent_at = time.monotonic()
        try:
            # Gemini's OpenAI-compatible paths take their key as OpenAI does.
            keyed_as = APIS["openai"] if provider.api == "gemini" and isinstance(endpoint.wire, Chat) else api
            headers = _with_credential(self.headers, keyed_as, provider, own=own)
            response = await self.connections.send(
                "POST", url, headers, self._body(plan, endpoint), provider.timeout_seconds, may_repeat=True
            )
            reply = await self._reply(
                response, plan, until_content, collect_seals or isinstance(endpoint.wire, Responses)
            )
        except NETWORK_ERRORS as error:
            verdict, status, message = describe(error, target.name)
            reply = self._failure(status, message, None)
            reply.verdict = verdict
            return reply
        reply.readings += ratelimits.readings(response.headers, time.monotonic() - sent_at)
        return reply

    def _body(self, plan: Plan, endpoint: Endpoint) -> bytes:
        request, wire, body = self.request, endpoint.wire, self.request.body
        if plan.knobs is not request.knobs or request.knobs.model is not self.model_as_written:
            # A call to a path that names the model may have no model in its body, or another.
            written = "" if self.endpoint.model and not endpoint.model else self.model_as_written
            if (asked := replace(request.knobs, model=written)) != plan.knobs:
                body = wire.rewrite(body, asked, plan.knobs)
        elif self.endpoint.model and not endpoint.model:
            body = wire.rewrite(body, replace(plan.knobs, model=""), plan.knobs)
        return wire.with_usage(body) if request.lacks_stream_usage and isinstance(wire, Chat) else body

    async def _reply(
        self, response: Response, plan: Plan, until_content: bool, collect_seals: bool
    ) -> Reply[web.StreamResponse]:
        wire, request = self.endpoint.wire, self.inbound.request
        is_events = response.headers.get("content-type", "").startswith("text/event-stream")
        if response.status != 200 or not (is_events or self.endpoint.stream):
            body = await response.read()
            return WholeReply(wire, response.status, their_headers(response), body, collect_seals=collect_seals)
        if not is_events:
            return ArrayReply(wire, request, response)
        reader = StreamReader(wire, hides_usage=self.request.lacks_stream_usage, collects_seals=collect_seals)
        stream = self.stream = EventReply(wire, request, response, reader)
        if until_content:
            try:
                error = await stream.read_opening()
            except BaseException:
                response.close()
                raise
            if error is not None:
                response.close()
                return self._failure(ratelimits.status_of(error), f"{plan.target.name} broke off its answer.", error)
        return stream

    def _failure(self, status: int, message: str, theirs: Json | None) -> WholeReply:
        wire = self.endpoint.wire
        body = theirs or error_body(wire.errors_like, status, f"Swarmgate: {message}", None, None)
        return WholeReply(wire, status, CIMultiDict({"content-type": "application/json"}), encode(body))


def _with_credential(headers: CIMultiDict[str], api: Api, provider: schema.Provider, *, own: bool) -> CIMultiDict[str]:
    """A caller's key goes only to the provider that it named, and only if the gateway has none for it."""
    headers = headers.copy()
    if own and provider.api_key is None:
        return headers
    for name in CREDENTIAL_HEADERS if own else _ACCOUNT_HEADERS:
        headers.popall(name, None)
    if provider.api_key:
        headers.update(api.credential(provider.api_key))
    return headers


async def _pass(
    inbound: Inbound,
    connections: Connections,
    name: str,
    provider: schema.Provider,
    api: Api,
    path: str,
    headers: CIMultiDict[str],
) -> web.StreamResponse:
    request = inbound.request
    listed = (pattern.strip("/") for pattern in provider.pass_paths)
    if (
        provider.api_key
        and not api.harmless.fullmatch(f"{request.method} {path}")
        and not any(fnmatchcase(each, pattern) for pattern in listed for each in (path, inbound.path))
    ):
        raise BadCall(
            f"The gateway's key for {name} is not lent to {request.method} {path[:200]}. "
            f"List the path under providers.{name}.pass_paths.",
            403,
        )
    for override in ("x-http-method-override", "x-http-method", "x-method-override"):
        headers.popall(override, None)
    query = inbound.query(without_key=provider.api_key is not None)
    url = f"{api.root(provider.base_url)}/{api.relative(inbound.raw_path.lstrip('/'))}{query}"
    headers, body = _with_credential(headers, api, provider, own=True), await inbound.body()
    try:
        response = await connections.send(request.method, url, headers, body, provider.timeout_seconds)
    except NETWORK_ERRORS as error:
        _, status, message = describe(error, name)
        raise BadCall(message, status) from None
    return (await relay(request, response, their_headers(response)))[0]
