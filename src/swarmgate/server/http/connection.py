"""One caller's connection, and what the gateway is waiting for on it. The acceptor closes those that take too long."""

import socket
import struct
import sys
import time
from collections.abc import Callable
from enum import Enum, auto
from http import HTTPStatus
from itertools import chain
from typing import Any

from aiohttp import StreamReader, web

from swarmgate.dialects.bodies import encode
from swarmgate.dialects.errors import error_body

# A body that arrives more slowly than this counts as stalled. That matters only while there is no room for new callers.
BODY_BYTES_PER_SECOND_MIN = 10_000
# Of one request, with its URL. They are kept while its call waits, and then for as long as its connection is idle.
ALL_HEADERS_BYTES_MAX = 131_072
_END_OF_HEADERS = b"\r\n\r\n"
_LAST_DATA_SENT = struct.Struct("=44xI")  # `tcpi_last_data_sent` of Linux's `struct tcp_info`, in milliseconds.


class Stage(Enum):
    """Where a connection stands with its current request."""

    HEADERS = auto()  # It is new, or a request has begun to arrive on it.
    HANDLING = auto()  # The request has reached the gateway's routes. Its body may still be arriving.
    IDLE = auto()  # A request has been answered, and nothing of the next has come.


# A member is slow to look up on its class, and these are read for every request.
HEADERS, HANDLING, IDLE = Stage.HEADERS, Stage.HANDLING, Stage.IDLE


class CallerConnection(web.RequestHandler):
    """aiohttp's protocol, which also keeps the stage of its request, and since when the caller has been at it."""

    __slots__ = (
        "_body",
        "_has_whole_headers",
        "_is_first_request",
        "_last_bytes",
        "_on_held_bytes",
        "_opened_at",
        "held_bytes",
        "last_reply",
        "since",
        "stage",
    )

    def __init__(
        self, server: web.Server, opened_at: float, on_held_bytes: Callable[[int], None], **options: Any
    ) -> None:
        """`on_held_bytes` is told of each change in `held_bytes`."""
        super().__init__(server, **options)
        self.stage = HEADERS
        self.since = time.monotonic()  # When we began to wait for its headers, its body or its next request.
        self.held_bytes = 0  # What the parser keeps of requests that cannot be handled yet.
        self.last_reply: web.StreamResponse | None = None
        self._opened_at = opened_at
        self._is_first_request = True
        self._on_held_bytes = on_held_bytes
        self._body: StreamReader | None = None  # The latest request's, if it did not come with its headers.
        self._has_whole_headers = False
        self._last_bytes = b""  # The end of the headers may be split between two reads.

    def data_received(self, data: bytes) -> None:
        if data and (self._body is None or self._body.is_eof()):
            self._body = None
            if self.stage is HANDLING:
                self._hold(len(data))  # The caller has sent further requests without waiting for the reply.
            elif not self._has_whole_headers:
                self._follow_headers(data)
        super().data_received(data)

    def begin_request(self, request: web.BaseRequest) -> bool:
        """Returns False if its headers are too large."""
        self.stage = HANDLING
        self._has_whole_headers = False
        body = request.content
        if not body.is_eof():
            self._body = body
            self.since = time.monotonic()
        if self.held_bytes:
            self.release_held_bytes()
        return _size_of_headers(request) <= ALL_HEADERS_BYTES_MAX

    def end_request(self) -> None:
        self.stage = IDLE
        self._is_first_request = False
        self.since = time.monotonic()

    def free_last_reply(self) -> None:
        """Call this once it has been written. aiohttp keeps it until the next request, which may be an hour away."""
        if isinstance(self.last_reply, web.Response):
            self.last_reply.body = None
        self.last_reply = None

    def release_held_bytes(self) -> None:
        self._last_bytes = b""
        self._hold(-self.held_bytes)

    def seconds_on_first_request(self, now: float) -> float:
        """How long its caller has had for its first request, with the time in the backlog. Later it is 0."""
        # Whole headers are about to reach the routes, which have yet to see whether a body is missing.
        return now - self._opened_at if self._is_first_request and not self._has_whole_headers else 0.0

    def waits_for_caller(self, now: float) -> bool:
        """Whether closing it would cut no call and no reply."""
        if self.transport is None or self.transport.is_closing() or self.transport.get_write_buffer_size():
            return False
        if self.stage is not HANDLING:
            return True
        body = self._body
        if body is None or body.is_eof():
            return False
        return body.total_bytes < BODY_BYTES_PER_SECOND_MIN * (now - self.since)

    def dismiss(self, status: HTTPStatus, cause: str) -> None:
        """Close it. A caller that is in the middle of its headers is told why."""
        if self.transport is None or self.transport.is_closing():
            return
        # On any other connection, a reply would be taken for the answer to some other request.
        if self.stage is HEADERS and self._last_bytes:
            body = encode(error_body("openai", status.value, f"Swarmgate: {cause}", None, None))
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            self.transport.write(f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
        self.transport.close()

    def drop(self, status: HTTPStatus, cause: str) -> None:
        """Dismiss it, and free its bytes now. The event loop would first read every other connection that is ready."""
        self.dismiss(status, cause)
        if self.transport:
            self.transport.abort()
        self.connection_lost(None)  # aiohttp ignores the event loop's own call, which comes later.

    def _follow_headers(self, data: bytes) -> None:
        # HTTP allows blank lines before a request. They begin nothing, and they end no headers.
        data = self._last_bytes + data if self._last_bytes else data.lstrip(b"\r\n")
        if not data:
            return
        self._has_whole_headers = _END_OF_HEADERS in data
        if self.stage is IDLE or self._has_whole_headers:  # So further bytes of the same headers win no time.
            self.stage = HEADERS
            self.since = time.monotonic()
        if not self._has_whole_headers:
            new_bytes = len(data) - len(self._last_bytes)
            self._last_bytes = data[1 - len(_END_OF_HEADERS) :]
            self._hold(new_bytes)

    def _hold(self, size_bytes: int) -> None:
        self.held_bytes += size_bytes
        self._on_held_bytes(size_bytes)


def _size_of_headers(request: web.BaseRequest) -> int:
    return len(request.raw_path) + sum(map(len, chain.from_iterable(request.raw_headers)))


def time_of_opening(accepted: socket.socket) -> float:
    """When its caller connected. Only Linux says how long it has waited in the backlog, so elsewhere this is now."""
    if sys.platform != "linux":
        return time.monotonic()
    # We have sent nothing on it yet, so the time since the last sending is its age.
    (age_ms,) = _LAST_DATA_SENT.unpack(accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_SENT.size))
    return time.monotonic() - float(age_ms) / 1000
