"""A model's reply on its way to the caller: whole, as events, as a body that is slow to arrive, or as audio."""

import io
import time
from collections.abc import Callable

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.core.endings import Ending
from swarmgate.core.record import CallRecord
from swarmgate.dialects import ratelimits
from swarmgate.dialects.bodies import Json, decode_or_none, encode
from swarmgate.dialects.envelopes import PLAIN, Envelope
from swarmgate.dialects.errors import error_body, message_in
from swarmgate.dialects.framing import SERVER_SENT, Framer, Reframer
from swarmgate.dialects.streams import (
    SIGNATURES_MAX,
    StreamReader,
    read_events,
    read_reply,
    signature_hashes_in,
)
from swarmgate.dialects.wire import Format, ReplySummary
from swarmgate.runtime.calls.upstream import Reply
from swarmgate.server.http.outbound import SANDBOX_HEADERS, our_headers, their_headers
from swarmgate.server.http.relay import abort_response, relay
from swarmgate.server.models import keep_alive
from swarmgate.server.models.openings import Shape, shape_of
from swarmgate.transport.connections import NETWORK_ERRORS, REPLY_BYTES_MAX, Response

# A stream's opening is what comes before its first content. It is held back, so that a failure there can be retried.
OPENING_BYTES_MAX = 1_000_000
# After this long even a ping is passed on, or the caller would mistake a model that thinks for a dead connection.
OPENING_SECONDS_MAX = 5.0
# With no other deployment or fallback to try, a body is waited for only this long. Then it is passed on as it comes.
BODY_WAIT_SECONDS = 0.25
_ARRAY_BYTES_KEPT = 16_000_000


async def begin_reply(request: web.BaseRequest, reply: web.StreamResponse) -> web.StreamResponse:
    """Send the status and headers of a reply that is not yet whole, and return the response for its body.

    Every such reply of a model begins here. From then on, no other attempt can be made.
    """
    if (begun_early := keep_alive.take_over(request)) is not None:
        return begun_early
    await reply.prepare(request)
    return reply


class WholeReply(Reply[web.StreamResponse]):
    """A reply whose body has fully arrived. Errors are always of this kind."""

    def __init__(
        self,
        wire: Format,
        status: int,
        headers: CIMultiDict[str],
        body: bytes,
        envelope: Envelope = PLAIN,
        *,
        collect_signatures: bool = False,
    ) -> None:
        self.status = status
        self.status_meant = status  # It differs for an error in the body of a 200, and for some of Bedrock's.
        self.readings = []
        self._headers = headers
        self._body = body
        self._summary = read_reply(wire, body)
        self._signature_hashes = list(signature_hashes_in(wire, body)) if collect_signatures else []
        self.ending = Ending.ANSWERED
        if status < 300 and not self._summary.error:
            envelope.read_headers(headers, self._summary)
            return
        clouds_error = envelope.error_in(status, headers, body) if status >= 400 else None
        self._error = error = clouds_error or self._summary.error or {}
        if clouds_error or status < 300:
            self.status_meant = ratelimits.status_of(error)
        self.ending = ratelimits.ending_of(self.status_meant, error)
        self.is_about_flex = ratelimits.is_about_flex(error)
        self.retry_after_seconds = ratelimits.retry_after_seconds(headers, error)
        self.readings = ratelimits.violated_quotas(error)

    def reshape_error(self, errors_like: str) -> None:
        """Give another cloud's error the shape that the caller's SDK reads. Gemini's is the same on both of its."""
        error = decode_or_none(self._body)
        has_that_shape = errors_like == "anthropic" and isinstance(error, dict) and error.get("type") == "error"
        if has_that_shape or errors_like == "gemini":
            return
        message = message_in(self._error) or f"The provider answered with status {self.status}."
        self.status = self.status_meant
        self._body = encode(error_body(errors_like, self.status, message, None, None))
        self._headers["content-type"] = "application/json"

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        if self.ending is not Ending.ANSWERED:
            record.key_was_refused = ratelimits.refuses_the_key(self.status_meant, self._error)
        headers = self._headers
        headers.update(our_headers(record))
        if self.suppress_sdk_retry:
            headers["x-should-retry"] = "false"
        if not headers.get("content-type", "").startswith("application/json"):
            headers.update(SANDBOX_HEADERS)
        return web.Response(status=self.status, headers=headers, body=self._body)

    def close(self) -> tuple[ReplySummary, list[int]]:
        return self._summary, _both_ends(self._signature_hashes)


def _both_ends(hashes: list[int]) -> list[int]:
    """A reply's own id comes first or last, with its signatures in between."""
    return hashes[:2] + hashes[2 - SIGNATURES_MAX :] if len(hashes) > SIGNATURES_MAX else hashes


class _StreamedReply(Reply[web.StreamResponse]):
    """A reply that is still arriving from the provider while it is passed to the caller."""

    is_accepted = True

    def __init__(self, wire: Format, request: web.BaseRequest, response: Response, start: bytes = b"") -> None:
        """`start` is what has already been read of the body."""
        self.status = response.status
        self.readings = []
        self._wire = wire
        self._request = request
        self._response = response
        self._start = start
        self._connection_broke = False

    async def _begin(self, record: CallRecord, other_headers: dict[str, str]) -> web.StreamResponse:
        headers = their_headers(self._response)
        headers.update(our_headers(record) | other_headers)
        headers["x-accel-buffering"] = "no"  # Without this, an nginx in front of us would hold events back.
        if not self._response.is_events:
            headers.update(SANDBOX_HEADERS)
        return await begin_reply(self._request, web.StreamResponse(status=self.status, headers=headers))

    async def _read(self) -> bytes:
        """The next chunk from the provider. It is empty at the end, and when the connection breaks."""
        if start := self._start:
            self._start = b""
            return start
        try:
            if chunk := await self._response.content.readany():
                return chunk
            self._connection_broke |= self._response.was_reset
            return b""
        except NETWORK_ERRORS:
            self._connection_broke = True
            return b""


class EventReply(_StreamedReply):
    """A stream of events. Only whole events are passed on, so that an error event can follow any.

    The framer gives blocks in the caller's framing, which is the reader's too.
    """

    def __init__(
        self,
        wire: Format,
        request: web.BaseRequest,
        response: Response,
        envelope: Envelope,
        framer: Framer,
        reader: StreamReader,
        answers: int,
        start: bytes,
    ) -> None:
        super().__init__(wire, request, response, start)
        self.caller_response: web.StreamResponse | None = None  # It is set once the caller has been sent headers.
        self._envelope = envelope
        self._answers = answers
        self._reader = reader
        self._framer = framer
        self._opening = b""
        self._ends_in_half_an_event = False
        self._summary: ReplySummary | None = None

    def watch_signatures(self, listener: Callable[[int], None]) -> None:
        self._reader.on_signature = listener

    async def end_with_error(self, reply: web.StreamResponse, message: str) -> None:
        """An SDK would take a stream that merely stops for a finished answer."""
        event = self._reader.framing.from_server_sent(self._wire.error_event(f"Swarmgate: {message}"))
        await reply.write(b"\n" + event if self._framer.is_in_padding else event)
        if not self._wire.error_event_raises:
            abort_response(self._request)

    def describe_break(self, name: str) -> str:
        return f"{name} sent {self._framer.fault}." if self._framer.fault else f"{name} broke off its answer."

    async def read_opening(self) -> Json | None:
        """Read up to the first content, and return the error if one comes before it."""
        opening = ReplySummary()
        framing = self._reader.framing
        ends_at = time.monotonic() + OPENING_SECONDS_MAX
        while not (opening.has_content or opening.finished or opening.error) and len(self._opening) < OPENING_BYTES_MAX:
            chunk = await self._read()
            block = self._framer.feed(chunk) if chunk else self._whole_rest()
            self._opening += block
            for event in framing.events(block):
                read_events(self._wire, framing, [event], opening)
                if opening.has_content or opening.error:
                    break
            if (not chunk or self._framer.fault) and not (opening.has_content or opening.finished):
                return opening.error or {}
            if time.monotonic() > ends_at:
                break
        return opening.error

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        reader = self._reader
        framer = self._framer
        reframed = {"content-type": reader.framing.content_type} if isinstance(framer, Reframer) else {}
        reply = await self._begin(record, reframed)
        self.caller_response = reply
        if self._opening:
            await reply.write(reader.relay_block(self._opening))
        while not framer.fault and (chunk := await self._read()):
            if block := framer.feed(chunk):
                await reply.write(reader.relay_block(block))
        if rest := self._whole_rest():
            await reply.write(reader.relay_block(rest))
        summary = self._summary = self._summarized()
        if self._answers > 1 or not self._wire.marks_its_end:
            # One answer may have finished while the others were cut off, so the stream itself must have ended well.
            ended_well = summary.saw_done if self._wire.ends_with_done else not self._connection_broke
            summary.finished &= ended_well
        summary.finished &= not framer.fault
        if summary.finished or summary.error:
            return reply
        if self._was_ended_on_purpose():
            # Some servers never send the format's last event. Their callers see no error, and the gate must see none.
            summary.finished = summary.has_content
        else:
            await self.end_with_error(reply, self.describe_break(record.served_by))
        return reply

    def _was_ended_on_purpose(self) -> bool:
        """Whether the provider marked the end of its body, which a connection that breaks cannot do."""
        is_damaged = self._connection_broke or self._framer.fault or self._ends_in_half_an_event
        return not is_damaged and not self._response.ends_by_closing

    def _whole_rest(self) -> bytes:
        framer = self._framer
        has_rest = framer.is_holding
        rest = framer.rest()
        # A reframer has judged it already, in the provider's framing.
        if rest and (isinstance(framer, Reframer) or self._reader.framing.is_whole(rest)):
            return rest
        was_taken_for_events = self._reader.framing is SERVER_SENT and not self._response.is_events
        if was_taken_for_events and shape_of(rest) is Shape.OTHER and self._was_ended_on_purpose():
            return rest  # The body came too late to be told from a stream, and it is none.
        self._ends_in_half_an_event |= has_rest
        return b""

    def _summarized(self) -> ReplySummary:
        summary = self._reader.summary()
        self._envelope.read_headers(self._response.headers, summary)
        return summary

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._response.close()
        # The listener refers to the call, and that cycle would keep both in memory until the next collection.
        self._reader.on_signature = lambda signature_hash: None
        return self._summary or self._summarized(), list(self._reader.signature_hashes)


class SlowReply(_StreamedReply):
    """A body that is passed on as it comes, and kept so that its usage can be read at the end.

    Gemini's stream without `alt=sse` is one: a long JSON array. So is an answer that is padded while the model works.
    """

    def __init__(
        self,
        wire: Format,
        request: web.BaseRequest,
        response: Response,
        envelope: Envelope,
        start: bytes,
        *,
        is_stream: bool,
    ) -> None:
        super().__init__(wire, request, response, start)
        self._envelope = envelope
        self._kept = io.BytesIO()  # Unlike a bytearray, it gives its bytes without a second copy.
        self._kept_bytes_max = _ARRAY_BYTES_KEPT if is_stream else REPLY_BYTES_MAX
        self._is_complete = False

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        reply = await self._begin(record, {})
        try:
            while chunk := await self._read():
                if self._kept.tell() < self._kept_bytes_max:
                    self._kept.write(chunk)
                await reply.write(chunk)
            self._is_complete = not self._connection_broke
        finally:
            if not self._is_complete:
                abort_response(self._request)
        return reply

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._response.close()
        kept = self._kept.getvalue()
        summary = read_reply(self._wire, kept)
        summary.finished |= self._is_complete
        self._envelope.read_headers(self._response.headers, summary)
        return summary, _both_ends(list(signature_hashes_in(self._wire, kept)))


class MediaReply(_StreamedReply):
    """Audio, which its caller may play as it arrives. It tells nothing of what was used."""

    _is_complete = False

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        headers = their_headers(self._response)
        headers.update(our_headers(record))
        reply, self._is_complete = await relay(self._request, self._response, headers, begin_reply)
        return reply

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._response.close()
        return ReplySummary(finished=self._is_complete), []
