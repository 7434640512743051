"""A model call's way over HTTP to whichever provider its plan names."""

import time
from dataclasses import dataclass

from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.dialects import ratelimits
from swarmgate.dialects.apis import APIS, Endpoint
from swarmgate.dialects.bodies import Json, encode
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.errors import error_body
from swarmgate.dialects.responses import Responses
from swarmgate.dialects.streams import StreamReader
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.planning import Plan
from swarmgate.runtime.calls.upstream import Reply
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import their_headers
from swarmgate.server.http.trust import CREDENTIAL_HEADERS
from swarmgate.server.models.replies import ArrayReply, EventReply, WholeReply
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, Response, describe

_ACCOUNT_HEADERS = (
    *CREDENTIAL_HEADERS,
    *("openai-organization", "openai-project"),
    *("anthropic-workspace-id", "anthropic-user-profile-id"),
    "x-goog-user-project",
)


@dataclass(slots=True)
class HttpUpstream:
    inbound: Inbound
    connections: Connections
    name: str  # of the provider that the caller addressed
    endpoint: Endpoint
    request: ModelRequest
    model_as_written: str
    headers: CIMultiDict[str]
    stream: EventReply | None = None

    async def send(self, plan: Plan, *, until_content: bool, collect_signatures: bool) -> Reply[web.StreamResponse]:
        target, provider = plan.target, plan.target.settings
        api, own = APIS[provider.api], target.provider == self.name
        endpoint = self.endpoint if own else api.own_endpoint(self.endpoint)
        path = endpoint.path(target.model)
        url = f"{api.root(provider.base_url)}/{path}{self._query(provider, own=own)}"
        headers, body = with_credential(self.headers, provider, path, own=own), self._body(plan, endpoint)
        sent_at, silence_seconds = time.monotonic(), provider.timeout_seconds
        try:
            response = await self.connections.send("POST", url, headers, body, silence_seconds, may_repeat=True)
            reply = await self._reply(response, plan, until_content, collect_signatures)
        except NETWORK_ERRORS as error:
            verdict, status, message = describe(error, target.name)
            reply = self._failure(status, message, None)
            reply.verdict = verdict
            return reply
        reply.readings += ratelimits.readings(response.headers, time.monotonic() - sent_at)
        return reply

    def _query(self, provider: schema.Provider, *, own: bool) -> str:
        """It belongs to the API that the caller addressed, as Azure's `api-version` does."""
        if own or provider.api == "gemini":
            return self.inbound.query(without_key=not own or provider.api_key is not None)
        return ""

    def _body(self, plan: Plan, endpoint: Endpoint) -> bytes:
        request, wire, body = self.request, endpoint.wire, self.request.body
        # A call to a path that names the model may have no model in its body, or another.
        written = "" if self.endpoint.model and not endpoint.model else self.model_as_written
        if plan.knobs is not request.knobs or plan.knobs.model != written:
            asked = replace(request.knobs, model=written)
            body = body if asked == plan.knobs else wire.rewrite(body, asked, plan.knobs)
        return wire.with_usage(body) if self._adds_usage(plan) and isinstance(wire, Chat) else body

    def _adds_usage(self, plan: Plan) -> bool:
        return self.request.lacks_stream_usage and plan.target.settings.stream_usage

    async def _reply(
        self, response: Response, plan: Plan, until_content: bool, collect_signatures: bool
    ) -> Reply[web.StreamResponse]:
        wire, request = self.endpoint.wire, self.inbound.request
        collect_signatures = collect_signatures or isinstance(wire, Responses)  # its id stands for all of its history
        if response.status != 200 or not (response.is_events or self.endpoint.stream):
            body = await response.read()
            return WholeReply(
                wire, response.status, their_headers(response), body, collect_signatures=collect_signatures
            )
        if not response.is_events:
            return ArrayReply(wire, request, response)
        reader = StreamReader(wire, hides_usage=self._adds_usage(plan), collects_signatures=collect_signatures)
        stream = self.stream = EventReply(wire, request, response, reader, self.request.needs.answers or 1)
        try:
            error = await stream.read_opening() if until_content else None
        except BaseException:
            response.close()
            raise
        if error is None:
            return stream
        response.close()
        return self._failure(ratelimits.status_of(error), f"{plan.target.name} broke off its answer.", error)

    def _failure(self, status: int, message: str, theirs: Json | None) -> WholeReply:
        wire = self.endpoint.wire
        body = theirs or error_body(wire.errors_like, status, f"Swarmgate: {message}", None, None)
        return WholeReply(wire, status, CIMultiDict({"content-type": "application/json"}), encode(body))


def with_credential(headers: CIMultiDict[str], provider: schema.Provider, path: str, *, own: bool) -> CIMultiDict[str]:
    """A caller's key goes only to the provider that it named, and only if the gateway has none for it."""
    headers = headers.copy()
    if own and provider.api_key is None:
        return headers
    for name in CREDENTIAL_HEADERS if own else _ACCOUNT_HEADERS:
        headers.popall(name, None)
    if provider.api_key:
        headers.update(APIS[provider.api].credential(provider.api_key, path))
    return headers
