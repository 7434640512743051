"""Keeps a known client from hanging up while its call waits.

A client that takes interim replies gets `102 Processing`, which commits us to nothing. Another can be held only by
beginning its stream early, with a 200 and then pings. After that a failure can only be an event, which clients
handle less well than a status. So it is done as late as possible, and not for a call that is bound to be refused.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import HttpVersion11, web

from swarmgate.core.priority import LABELS
from swarmgate.dialects.apis import Endpoint
from swarmgate.dialects.bodies import as_object, decode_or_none
from swarmgate.dialects.errors import error_body, message_in
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.waiting import foreseen_refusal
from swarmgate.server.http.caller_headers import SHARE_OF_TIMEOUT
from swarmgate.server.http.inbound import Inbound

SIGN_OF_LIFE_SECONDS = 10.0
_PROCESSING = b"HTTP/1.1 102 Processing\r\n\r\n"
_KEEP_ALIVE = web.RequestKey("keep_alive", object)


class KeepAlive:
    """It lasts from a call's arrival until the reply begins, so it covers the provider's own silence too."""

    def __init__(self, request: web.BaseRequest, hangs_up_seconds: float, endpoint: Endpoint, ping: bytes) -> None:
        """Without a `ping` it sends interim replies."""
        self._request = request
        self._endpoint = endpoint
        self._ping = ping
        self._patience_seconds = hangs_up_seconds * SHARE_OF_TIMEOUT
        self._gap_seconds = min(SIGN_OF_LIFE_SECONDS, self._patience_seconds / 3)
        self._task: asyncio.Task[None] | None = None
        self._early_response: web.StreamResponse | None = None

    @classmethod
    def for_call(cls, inbound: Inbound, endpoint: Endpoint, *, streams: bool) -> "KeepAlive | None":
        """None for a client that needs nothing, and for a call that cannot be held."""
        client = inbound.client
        request = inbound.request
        if client.hangs_up_seconds is None:
            return None
        if client.keep_alive == "interim" and request.version >= HttpVersion11:
            return cls(request, client.hangs_up_seconds, endpoint, b"")
        if client.keep_alive == "pings" and streams and (ping := _ping_of(endpoint, request)):
            return cls(request, client.hangs_up_seconds, endpoint, ping)
        return None

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        self._request[_KEEP_ALIVE] = self
        self._task = asyncio.create_task(self._begin_early(call) if self._ping else self._send_interim_replies())
        try:
            yield
        finally:
            del self._request[_KEEP_ALIVE]
            self.stop()

    def stop(self) -> web.StreamResponse | None:
        """Returns the reply if that has begun."""
        if self._task:
            self._task.cancel()
            self._task = None
        return self._early_response

    async def in_place_of(self, response: web.StreamResponse) -> web.StreamResponse:
        """What the handler is to return. After an early 200, a whole reply becomes the last event of that stream."""
        early = self._early_response
        if early is None or not isinstance(response, web.Response):
            return response
        body = response.body if isinstance(response.body, bytes) else b""
        error = as_object(decode_or_none(body))
        wire = self._endpoint.wire
        if not message_in(error):
            message = f"Swarmgate: The provider answered with status {response.status}, and not with a stream."
            error = error_body(wire.errors_like, max(response.status, 502), message, None, None)
        may_pass = response.status in (408, 429) or response.status >= 500
        event = wire.failure_event(error, may_retry=may_pass and response.headers.get("x-should-retry") != "false")
        await early.write(self._endpoint.envelope.framing.from_server_sent(event))
        return early

    async def _send_interim_replies(self) -> None:
        await asyncio.sleep(self._gap_seconds)
        while transport := self._request.transport:
            transport.write(_PROCESSING)
            await asyncio.sleep(self._gap_seconds)

    async def _begin_early(self, call: Call) -> None:
        await asyncio.sleep(self._patience_seconds)
        if refusal := foreseen_refusal(call):
            call.interrupt(refusal)
            return
        headers = {
            "content-type": self._endpoint.envelope.framing.content_type,
            "cache-control": "no-store",
            "x-accel-buffering": "no",
            "x-swarmgate-call": call.record.id,
            "x-swarmgate-priority": LABELS[call.record.priority],
        }
        early = self._early_response = web.StreamResponse(headers=headers)
        with suppress(ConnectionError):
            await early.prepare(self._request)
            while True:
                await early.write(self._ping)
                await asyncio.sleep(self._gap_seconds)


def take_over(request: web.BaseRequest) -> web.StreamResponse | None:
    """Call this before a reply is begun. Returns the one that was begun early, which must then be used instead."""
    keep_alive = request.get(_KEEP_ALIVE)
    return keep_alive.stop() if isinstance(keep_alive, KeepAlive) else None


def _ping_of(endpoint: Endpoint, request: web.BaseRequest) -> bytes:
    """Empty where the call's streams have no such thing. Gemini's are one JSON array, without `alt=sse`."""
    if endpoint.after == ":streamGenerateContent" and request.query.get("alt") != "sse":
        return b""
    return endpoint.envelope.framing.from_server_sent(endpoint.wire.ping)
