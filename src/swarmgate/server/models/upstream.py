"""Sends a model call over HTTP to whichever deployment has been chosen for it."""

import logging
import time

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.endings import Ending
from swarmgate.dialects import ratelimits, servers
from swarmgate.dialects.apis import APIS, Endpoint
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, encode
from swarmgate.dialects.chat import Chat, Completions
from swarmgate.dialects.errors import error_body
from swarmgate.dialects.responses import Responses
from swarmgate.dialects.streams import StreamReader
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.upstream import Dispatch, Reply
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import their_headers
from swarmgate.server.models.credentials import with_credential
from swarmgate.server.models.replies import ArrayReply, EventReply, WholeReply
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, Response, describe

log = logging.getLogger(__name__)


class HttpUpstream(Struct):
    """Sends each attempt of one model call. Each may go to another site, model or provider."""

    inbound: Inbound
    connections: Connections
    addressed_provider: str  # The provider that the caller's URL names.
    endpoint: Endpoint
    request: ModelRequest
    model_as_written: str  # It includes any priority suffix.
    headers: CIMultiDict[str]
    stream: EventReply | None = None  # The latest reply that was a stream of events.
    last_error: bytes = b""  # The body of the latest reply, if that was an error.

    async def send(self, dispatch: Dispatch) -> Reply[web.StreamResponse]:
        deployment = dispatch.deployment
        provider = deployment.site.settings
        if provider.server and self._may_be_batch():
            deployment.gate.note_batch()
        number = self._priority_number(dispatch) if provider.pass_priority else None
        reply = await self._post(dispatch, number)
        if number is None or not servers.may_refuse_priority(reply.status, self.last_error):
            return reply
        # The server did no work, and the fault may be ours. So this is no new attempt, and no news of its health.
        reply = await self._post(dispatch, None)
        if (reply.is_accepted or reply.ending is Ending.ANSWERED) and not deployment.gate.refuses_priority:
            log.warning("%s refuses a priority, so calls are sent without one.", deployment.name)
            deployment.gate.note_priority_refused()
        return reply

    def _priority_number(self, dispatch: Dispatch) -> int | None:
        """What a self-hosted server is told. None where it would not take one."""
        deployment = dispatch.deployment
        server = deployment.site.settings.server
        if server is None or deployment.gate.refuses_priority:
            return None
        kind = servers.SERVERS[server]
        return kind.priority_number(dispatch.priority) if self.endpoint.wire.path in kind.priority_paths else None

    def _may_be_batch(self) -> bool:
        request = self.request
        takes_a_list = not request.generates or isinstance(self.endpoint.wire, Completions)
        return takes_a_list or (request.needs.answers or 1) > 1

    async def _post(self, dispatch: Dispatch, priority: int | None) -> Reply[web.StreamResponse]:
        self.last_error = b""
        deployment = dispatch.deployment
        site = deployment.site
        provider = site.settings
        api = APIS[provider.api]
        is_addressed = site.provider == self.addressed_provider
        endpoint = self.endpoint if is_addressed else api.own_endpoint(self.endpoint)
        path = endpoint.path(deployment.model)
        url = f"{api.root(site.base_url)}/{path}{self._query(provider, is_addressed=is_addressed)}"
        headers = with_credential(self.headers, site, path, is_addressed=is_addressed)
        body = self._body(dispatch, endpoint)
        if provider.pass_priority:  # Whatever the caller says there would get round its key's `max_priority`.
            body = servers.with_priority(body, priority)
            for name in servers.PRIORITY_HEADERS:
                headers.popall(name, None)
        # A stream's refusal of its priority comes as an event, after a 200.
        wait_for_content = dispatch.wait_for_content or priority is not None
        sent_at = time.monotonic()
        try:
            response = await self.connections.send(
                "POST", url, headers, body, provider.timeout_seconds, may_repeat=True
            )
            reply = await self._reply(response, dispatch, wait_for_content=wait_for_content)
        except NETWORK_ERRORS as error:
            ending, status, message = describe(error, deployment.name)
            reply = self._failure(status, message, None)
            reply.ending = ending
            return reply
        if reply.ending is Ending.REJECTED and _is_not_served(reply.status, self.last_error, provider):
            reply.ending = Ending.NOT_SERVED
        reply.readings += ratelimits.readings(response.headers, time.monotonic() - sent_at)
        return reply

    def _query(self, provider: schema.Provider, *, is_addressed: bool) -> str:
        """A query such as Azure's `api-version` means nothing to another provider. Gemini's `alt=sse` is needed."""
        if is_addressed or provider.api == "gemini":
            return self.inbound.query(without_key=not is_addressed or provider.api_key is not None)
        return ""

    def _body(self, dispatch: Dispatch, endpoint: Endpoint) -> bytes:
        """The caller's body, rewritten only if the plan differs from what the body says."""
        request = self.request
        knobs = dispatch.knobs
        wire = endpoint.wire
        body = request.body
        # If the caller named the model in its path, the body may name no model or a different one.
        model_in_body = "" if self.endpoint.model and not endpoint.model else self.model_as_written
        if knobs is not request.knobs or knobs.model != model_in_body:
            knobs_in_body = replace(request.knobs, model=model_in_body)
            if knobs_in_body != knobs:
                body = wire.rewrite(body, knobs_in_body, knobs)
        if self._adds_usage(dispatch) and isinstance(wire, Chat):
            body = wire.with_usage(body)
        return body

    def _adds_usage(self, dispatch: Dispatch) -> bool:
        """Chat streams omit token counts unless asked. We ask, and remove the extra event before the caller sees it."""
        return self.request.lacks_stream_usage and dispatch.deployment.site.settings.stream_usage

    async def _reply(
        self, response: Response, dispatch: Dispatch, *, wait_for_content: bool
    ) -> Reply[web.StreamResponse]:
        wire = self.endpoint.wire
        request = self.inbound.request
        # In the Responses API, the next turn may send only this response's id in place of its history.
        collect_signatures = dispatch.collect_signatures or isinstance(wire, Responses)
        if response.status != 200 or not (response.is_events or self.endpoint.stream):
            body = await response.read()
            whole = WholeReply(
                wire, response.status, their_headers(response), body, collect_signatures=collect_signatures
            )
            if whole.ending is not Ending.ANSWERED:
                self.last_error = body
            return whole
        if not response.is_events:
            return ArrayReply(wire, request, response)
        reader = StreamReader(wire, hides_usage=self._adds_usage(dispatch), collects_signatures=collect_signatures)
        stream = EventReply(wire, request, response, reader, self.request.needs.answers or 1)
        self.stream = stream
        try:
            error = await stream.read_opening() if wait_for_content else None
        except BaseException:
            response.close()
            raise
        if error is None:
            return stream
        response.close()
        self.last_error = encode(error)
        reply = self._failure(ratelimits.status_of(error), f"{dispatch.deployment.name} broke off its answer.", error)
        if not error:  # The provider took the call, and has not said that it failed.
            reply.ending = Ending.LOST
        return reply

    def _failure(self, status: int, message: str, provider_error: Json | None) -> WholeReply:
        wire = self.endpoint.wire
        body = provider_error or error_body(wire.errors_like, status, f"Swarmgate: {message}", None, None)
        return WholeReply(wire, status, CIMultiDict({"content-type": "application/json"}), encode(body))


def _is_not_served(status: int, body: bytes, provider: schema.Provider) -> bool:
    """A caller's own key that is refused is the caller's mistake, and must not earn it a fallback on our key."""
    if status in (404, 410):
        return True
    return provider.api_key is not None and ratelimits.refuses_the_key(status, as_object(decode_or_none(body)))
