"""A model's reply on its way to the caller: whole, as events, or as one long JSON array."""

import time
from collections.abc import Callable

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.core.health import Verdict
from swarmgate.core.record import CallRecord
from swarmgate.dialects import ratelimits
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.streams import (
    SIGNATURES_MAX,
    Framer,
    StreamReader,
    events,
    read_events,
    read_reply,
    signature_hashes_in,
)
from swarmgate.dialects.wire import Format, ReplySummary
from swarmgate.runtime.calls.upstream import Reply
from swarmgate.server.http.outbound import INERT, our_headers, their_headers
from swarmgate.server.http.relay import break_off
from swarmgate.transport.connections import NETWORK_ERRORS, Response

OPENING_BYTES_MAX = 1_000_000
OPENING_SECONDS_MAX = 5.0  # after this even a ping goes on, or the caller would take long thinking for silence
_ARRAY_BYTES_KEPT = 16_000_000


class WholeReply(Reply[web.StreamResponse]):
    def __init__(
        self, wire: Format, status: int, headers: CIMultiDict[str], body: bytes, *, collect_signatures: bool = False
    ) -> None:
        self.status, self.readings = status, []
        self._headers, self._body = headers, body
        self._outcome = read_reply(wire, body)
        self._signature_hashes = list(signature_hashes_in(wire, body)) if collect_signatures else []
        self.verdict = Verdict.ANSWERED
        if status >= 300 or self._outcome.error:
            error: Json = self._outcome.error or {}
            self.verdict = ratelimits.verdict_of(status if status >= 300 else ratelimits.status_of(error), error)
            self.retry_after_seconds = ratelimits.retry_after_seconds(headers, error)
            self.readings = ratelimits.violated_quotas(error)

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        headers = self._headers
        headers.update(our_headers(record))
        if self.suppress_sdk_retry:
            headers["x-should-retry"] = "false"
        if not headers.get("content-type", "").startswith("application/json"):
            headers.update(INERT)
        return web.Response(status=self.status, headers=headers, body=self._body)

    def close(self) -> tuple[ReplySummary, list[int]]:
        # A reply's own id comes first or last, and its signatures in between.
        signature_hashes = self._signature_hashes
        return self._outcome, signature_hashes if len(signature_hashes) <= SIGNATURES_MAX else signature_hashes[
            :2
        ] + signature_hashes[2 - SIGNATURES_MAX :]


class _StreamedReply(Reply[web.StreamResponse]):
    verdict = Verdict.ANSWERED
    streams = True

    def __init__(self, wire: Format, request: web.BaseRequest, response: Response) -> None:
        self.status, self.readings = response.status, []
        self._wire, self._request, self._response = wire, request, response
        self._broke = False

    async def _begin(self, record: CallRecord) -> web.StreamResponse:
        headers = their_headers(self._response)
        headers.update(our_headers(record))
        headers["x-accel-buffering"] = "no"  # or nginx in front of us would hold events back
        reply = web.StreamResponse(status=self.status, headers=headers)
        await reply.prepare(self._request)
        return reply

    async def _read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except NETWORK_ERRORS:
            self._broke = True
            return b""


class EventReply(_StreamedReply):
    def __init__(
        self, wire: Format, request: web.BaseRequest, response: Response, reader: StreamReader, answers: int
    ) -> None:
        super().__init__(wire, request, response)
        self._answers = answers
        self.started: web.StreamResponse | None = None
        self._reader = reader
        self._framer = Framer()
        self._opening = b""
        self._outcome: ReplySummary | None = None

    def watch_signatures(self, listener: Callable[[int], None]) -> None:
        self._reader.on_signature = listener

    async def read_opening(self) -> Json | None:
        """Read up to the first content, and return the error if one comes before it."""
        opening, ends_at = ReplySummary(), time.monotonic() + OPENING_SECONDS_MAX
        while not (opening.has_content or opening.finished or opening.error) and len(self._opening) < OPENING_BYTES_MAX:
            chunk = await self._read()
            block = self._framer.feed(chunk) if chunk else self._framer.rest()
            self._opening += block
            for event in events(block):
                if not (opening.has_content or opening.error):
                    read_events(self._wire, [event], opening)
            if not chunk and not (opening.has_content or opening.finished):
                return opening.error or {}
            if time.monotonic() > ends_at:
                break
        return opening.error

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        reply = self.started = await self._begin(record)
        take, feed = self._reader.take, self._framer.feed
        if self._opening:
            await reply.write(take(self._opening))
        while chunk := await self._read():
            if block := feed(chunk):
                await reply.write(take(block))
        if (rest := self._framer.rest()) and self._reader.is_whole(rest):
            await reply.write(take(rest))
        outcome = self._outcome = self._reader.outcome()
        if self._answers > 1:  # that one of them has finished says nothing of the others
            outcome.finished &= outcome.said_done if self._wire.ends_with_done else not self._broke
        # SDKs take a stream that merely stops for a finished answer.
        if not outcome.finished and not outcome.error:
            message = f"Swarmgate: {record.served_by} broke off its answer."
            await reply.write(self._wire.error_event(message))
        return reply

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._response.close()
        self._reader.on_signature = lambda signature_hash: None  # it points back at the call
        return self._outcome or self._reader.outcome(), list(self._reader.signature_hashes)


class ArrayReply(_StreamedReply):
    """Gemini's stream without `alt=sse`."""

    def __init__(self, wire: Format, request: web.BaseRequest, response: Response) -> None:
        super().__init__(wire, request, response)
        self._kept = bytearray()

    async def deliver(self, record: CallRecord) -> web.StreamResponse:
        reply = await self._begin(record)
        try:
            while chunk := await self._read():
                if len(self._kept) < _ARRAY_BYTES_KEPT:
                    self._kept += chunk
                await reply.write(chunk)
        finally:
            if self._broke or not self._response.content.at_eof():
                break_off(self._request)
        return reply

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._response.close()
        kept = bytes(self._kept)
        return read_reply(self._wire, kept), list(signature_hashes_in(self._wire, kept))[-SIGNATURES_MAX:]
