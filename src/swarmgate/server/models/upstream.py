"""Sends a model call over HTTP to whichever deployment has been chosen for it."""

import logging
import time
from functools import partial

from aiohttp import web
from msgspec import Struct
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.endings import Ending
from swarmgate.dialects import forms, ratelimits, servers
from swarmgate.dialects.apis import Endpoint
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, encode
from swarmgate.dialects.chat import Chat, Completions
from swarmgate.dialects.errors import error_body
from swarmgate.dialects.framing import LINES, SERVER_SENT, Reframer
from swarmgate.dialects.streams import StreamReader
from swarmgate.runtime.calls.upstream import Dispatch, Reply
from swarmgate.server.http.outbound import their_headers
from swarmgate.server.http.relay import pass_interim
from swarmgate.server.models import replies
from swarmgate.server.models.credentials import SiteRequest, SiteSender
from swarmgate.server.models.incoming import IncomingCall
from swarmgate.server.models.openings import Shape, read_start
from swarmgate.server.models.replies import EventReply, MediaReply, SlowReply, WholeReply
from swarmgate.transport.cloud_credentials import NoCredential
from swarmgate.transport.connections import NETWORK_ERRORS, Response, describe

_RETRY_HEADERS = ("x-should-retry", "retry-after", "retry-after-ms")

log = logging.getLogger(__name__)


class HttpUpstream(Struct):
    """Sends each attempt of one model call. Each may go to another site, model or provider."""

    call: IncomingCall
    sender: SiteSender
    stream: EventReply | None = None  # The latest reply that was a stream of events.
    last_error: bytes = b""  # The body of the latest reply, if that was an error.

    async def send(self, dispatch: Dispatch) -> Reply[web.StreamResponse]:
        deployment = dispatch.deployment
        provider = deployment.site.settings
        if provider.server and self._may_be_batch():
            deployment.gate.note_batch()
        number = self._priority_number(dispatch) if provider.pass_priority and deployment.gate.is_enforced else None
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
        return kind.priority_number(dispatch.priority) if self.call.endpoint.wire.path in kind.priority_paths else None

    def _may_be_batch(self) -> bool:
        request = self.call.request
        takes_a_list = not request.generates or isinstance(self.call.endpoint.wire, Completions)
        return takes_a_list or (request.needs.answers or 1) > 1

    async def _post(self, dispatch: Dispatch, priority: int | None) -> Reply[web.StreamResponse]:
        self.last_error = b""
        deployment = dispatch.deployment
        response = None
        try:
            target = self.call.endpoint_at(deployment)
            request = self._request_for(dispatch, target, priority)
            # A stream's refusal of its priority comes as an event, after a 200.
            wait_for_content = dispatch.wait_for_content or priority is not None or target.envelope.may_refuse_in_stream
            wait_for_content &= deployment.gate.is_enforced  # Otherwise no other attempt would follow.
            # Its first event has the id of a job that has begun, and another attempt would begin another.
            wait_for_content &= not self.call.request.outlives_its_stream
            sent_at = time.monotonic()
            response = await self.sender.send(request, may_repeat=True)
            reply = await self._reply(response, target, dispatch, wait_for_content=wait_for_content)
        except NETWORK_ERRORS as error:
            return self._own_failure(*describe(error, deployment.name), response)
        except NoCredential as cause:
            return self._own_failure(Ending.NO_CREDENTIAL, 503, f"No credential for {deployment.name}: {cause}")
        if isinstance(reply, WholeReply) and reply.ending is Ending.REJECTED:
            if _is_not_served(reply.status_meant, self.last_error, deployment.site.settings):
                reply.ending = Ending.NOT_SERVED
            reply.may_suit_another_provider = deployment.site.provider != self.call.provider
        if not (reply.is_accepted or reply.ending is Ending.ANSWERED) or deployment.gate.wants_readings:
            reply.readings += ratelimits.readings(response.headers, time.monotonic() - sent_at)
        return reply

    def _request_for(self, dispatch: Dispatch, target: Endpoint, priority: int | None) -> SiteRequest:
        call = self.call
        deployment = dispatch.deployment
        site = deployment.site
        body, headers = call.rewritten_for(target, dispatch.knobs)
        if self._adds_usage(dispatch) and isinstance(target.wire, Chat):
            body = target.wire.with_usage(body)
        # Whatever the caller says there would get round its key's `max_priority`.
        is_capped = call.inbound.key.max_priority != "critical"
        if site.settings.pass_priority and (deployment.gate.is_enforced or is_capped):
            body = body if forms.is_form(body) else servers.with_priority(body, priority)
            for name in servers.PRIORITY_HEADERS:
                headers.popall(name, None)
        path = target.path(deployment.model)
        query = call.query_at(deployment, target)
        on_interim = partial(pass_interim, call.inbound.request)
        return SiteRequest(site, "POST", path, query, headers, body, site.provider == call.provider, on_interim)

    def _adds_usage(self, dispatch: Dispatch) -> bool:
        """Chat streams omit token counts unless asked. We ask, and remove the extra event before the caller sees it."""
        return self.call.request.lacks_stream_usage and dispatch.deployment.site.settings.stream_usage

    async def _reply(
        self, response: Response, target: Endpoint, dispatch: Dispatch, *, wait_for_content: bool
    ) -> Reply[web.StreamResponse]:
        wire = self.call.endpoint.wire
        collect_signatures = dispatch.collect_signatures or wire.keeps_history
        request = self.call.inbound.request
        if response.status >= 300:
            body = await response.read()
        else:
            body = b""
            shape = Shape.EVENTS
            if not self._announces_events(response, target):
                if wire.answers_with_media and not response.content_type.startswith("application/json"):
                    return MediaReply(wire, request, response)
                seconds = replies.OPENING_SECONDS_MAX if wait_for_content else replies.BODY_WAIT_SECONDS
                body, shape = await read_start(response, seconds, streams_arrays=target.stream)
            is_whole = response.content.at_eof() and not response.content.exception()
            if shape is Shape.EVENTS or (shape is Shape.UNKNOWN and not is_whole and self._asked_for_events()):
                stream = self._event_reply(response, target, dispatch, body, collect_signatures=collect_signatures)
                return await self._opened(stream, response, dispatch) if wait_for_content else stream
            if not is_whole:
                return SlowReply(wire, request, response, target.envelope, body, is_stream=target.stream)
        whole = WholeReply(
            wire, response.status, their_headers(response), body, target.envelope, collect_signatures=collect_signatures
        )
        if whole.ending is not Ending.ANSWERED:
            self.last_error = body
            if target.envelope is not self.call.endpoint.envelope:
                whole.reshape_error(self.call.endpoint.errors_like)
        return whole

    def _announces_events(self, response: Response, target: Endpoint) -> bool:
        """Only server-sent events can be told by their first bytes, so a stream in another framing is assumed."""
        framing = target.envelope.framing
        if response.content_type.startswith(framing.content_type):
            return True
        return self.call.request.stream if framing is LINES else target.stream and framing is not SERVER_SENT

    def _asked_for_events(self) -> bool:
        """Without `alt=sse`, Gemini streams a JSON array."""
        call = self.call
        is_array = call.endpoint.stream and call.endpoint.wire.errors_like == "gemini"
        return call.inbound.request.query.get("alt") == "sse" if is_array else call.request.stream

    def _event_reply(
        self, response: Response, target: Endpoint, dispatch: Dispatch, start: bytes, *, collect_signatures: bool
    ) -> EventReply:
        call = self.call
        wire = call.endpoint.wire
        theirs = target.envelope.framing
        callers = call.endpoint.envelope.framing
        framer = theirs.framer() if theirs is callers else Reframer(theirs, callers)
        hides_usage = self._adds_usage(dispatch)
        reader = StreamReader(wire, callers, hides_usage=hides_usage, collects_signatures=collect_signatures)
        answers = call.request.needs.answers or 1
        self.stream = EventReply(wire, call.inbound.request, response, target.envelope, framer, reader, answers, start)
        return self.stream

    async def _opened(self, stream: EventReply, response: Response, dispatch: Dispatch) -> Reply[web.StreamResponse]:
        """The stream once it has some content, or else the failure that came first, as a reply of its own."""
        try:
            error = await stream.read_opening()
        except BaseException:
            response.close()
            raise
        if error is None:
            return stream
        response.close()
        self.last_error = encode(error)
        status = ratelimits.status_of(error)
        if not error:  # The provider took the call, and has not said that it failed.
            return self._own_failure(Ending.LOST, status, stream.describe_break(dispatch.deployment.name), response)
        reply = self._json_reply(status, error, {})
        if self.call.endpoint.errors_like == "bedrock":
            reply.reshape_error("bedrock")
        return reply

    def _own_failure(self, ending: Ending, status: int, message: str, broken: Response | None = None) -> WholeReply:
        """What a `broken` reply's headers say about retries still holds, as it does for the SDKs."""
        theirs = broken.headers if broken else CIMultiDict[str]()
        body = error_body(self.call.endpoint.errors_like, status, f"Swarmgate: {message}", None, None)
        reply = self._json_reply(status, body, {name: theirs[name] for name in _RETRY_HEADERS if name in theirs})
        reply.ending = ending
        return reply

    def _json_reply(self, status: int, body: Json, other_headers: dict[str, str]) -> WholeReply:
        headers = CIMultiDict({"content-type": "application/json", **other_headers})
        return WholeReply(self.call.endpoint.wire, status, headers, encode(body))


def _is_not_served(status: int, body: bytes, provider: schema.Provider) -> bool:
    """A caller's own key that is refused is the caller's mistake, and must not earn it a fallback on our key."""
    error = as_object(decode_or_none(body))
    if status in (404, 410):
        return not ratelimits.is_about_a_stored_thing(error)
    return provider.has_credential and ratelimits.refuses_the_key(status, error)
