"""Takes callers' connections, but never more than there are descriptors for, and closes those that bring no request.

An event loop's own server accepts until the process runs out. uvloop then closes every connection that is still
waiting to be accepted, and a critical call may be among them. Here they wait in the kernel's backlog instead.

No request has a timer. A connection only notes its stage and a time, and a sweep looks at them all.
"""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from operator import attrgetter
from typing import Any, cast

from aiohttp import web

from swarmgate.server.http.connection import HEADERS, IDLE, CallerConnection, time_of_opening
from swarmgate.transport.descriptors import DescriptorBudget

HEADERS_SECONDS_MAX = 60.0  # From when a connection is accepted, or from the first byte of a later request on it.
HELD_BYTES_MAX = 32_000_000  # Of all unfinished headers together. The parser takes up to 4 MB for one request.
# Descriptors may be all but unlimited, and each connection takes memory.
CONNECTIONS_WITHOUT_REQUEST_MAX = 10_000
# Closing an idle connection loses a request that is just then being sent on it. SDKs built on httpx do not reuse one
# after this long. A caller that opens thousands at once can also take seconds to send its first request.
IDLE_SECONDS_MIN = 5.0
# If each silent connection in a full backlog got that long once it was accepted, a call behind them would wait for
# minutes. So one that was opened this long ago gets only the time that it takes to read what it has sent.
FIRST_REQUEST_SECONDS_MIN = 10.0
_READING_SECONDS_MIN = 0.25
SWEEP_SECONDS = 2.0
_ACCEPTS_IN_A_ROW = 128  # After this many, the event loop's other work gets a turn.
_RETRY_SECONDS = 0.1
_LOG_EVERY_SECONDS = 60.0
_MAKES_WAY = "The headers were slow to arrive, and other callers needed the connection's place."

log = logging.getLogger(__name__)


class Acceptor(web.Server):
    """aiohttp's server, with its own loop for accepting. When it is full, slow connections make way for new ones."""

    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        budget: DescriptorBudget,
        **options: Any,
    ) -> None:
        super().__init__(handle, handler_cancellation=True)  # A request ends when its caller hangs up.
        self._budget = budget
        self._options = options
        self._open: set[CallerConnection] = set()
        self._held_bytes = 0
        self._next_to_close: list[CallerConnection] = []  # The one that has kept us waiting longest is last.
        self._searched_at = -math.inf
        self._starting: set[asyncio.Task[None]] = set()
        self._may_have_room = asyncio.Event()
        self._logged_at = -math.inf

    @property
    def is_crowded(self) -> bool:
        """Whether a connection should be closed after its reply. That is safer than closing it when it is idle."""
        return len(self._open) > self._budget.callers - self._budget.spare_callers // 2

    async def accept_from(self, listener: socket.socket) -> None:
        """Serve the listener's connections until this is cancelled."""
        listener.setblocking(False)
        try:
            while True:
                for _ in range(_ACCEPTS_IN_A_ROW):
                    await self._accept_one(listener)
                await asyncio.sleep(0)
        finally:
            await asyncio.gather(*self._starting)  # A shutdown closes only the connections that it knows of.

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.sweep(time.monotonic())

    def sweep(self, now: float) -> None:
        """Close the connections whose headers are late, and the idle ones that are too many. Free old replies."""
        waiting = [each for each in self._open if each.stage is HEADERS or each.stage is IDLE]
        for connection in waiting:
            if connection.last_reply is not None and _may_close(connection, now):
                connection.free_last_reply()
            is_late = connection.stage is HEADERS and now - connection.since >= HEADERS_SECONDS_MAX
            if is_late and _may_close(connection, now):
                cause = f"The headers did not arrive within {HEADERS_SECONDS_MAX:g} s."
                connection.dismiss(HTTPStatus.REQUEST_TIMEOUT, cause)
        excess = len(waiting) - CONNECTIONS_WITHOUT_REQUEST_MAX
        if excess > 0:
            for connection in sorted(waiting, key=attrgetter("since"))[:excess]:
                if _may_close(connection, now):
                    connection.dismiss(HTTPStatus.REQUEST_TIMEOUT, _MAKES_WAY)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._open.add(cast(CallerConnection, handler))

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        connection = cast(CallerConnection, handler)
        connection.release_held_bytes()
        self._open.discard(connection)
        self._may_have_room.set()

    async def _accept_one(self, listener: socket.socket) -> None:
        try:
            connection = await _next_connection(listener)
        except ConnectionError:
            return  # The caller left before its turn.
        except OSError as error:
            # Something outside our count has taken the descriptors, or the system has run out.
            self._log_failure(error)
            self._close_slowest()
            await asyncio.sleep(_RETRY_SECONDS)
            return
        try:
            await self._wait_for_room()
        except BaseException:
            connection.close()
            raise
        task = asyncio.create_task(self._start_serving(connection))
        self._starting.add(task)
        task.add_done_callback(self._note_started)

    async def _wait_for_room(self) -> None:
        # A connection can be in both sets for a moment, so only the open ones are a reason to close another.
        while len(self._open) + len(self._starting) >= self._budget.callers:
            if len(self._open) >= self._budget.callers:
                self._close_slowest()
            self._may_have_room.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._may_have_room.wait()

    async def _start_serving(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            opened_at = time_of_opening(connection)
            protocol = partial(CallerConnection, self, opened_at, self._count_held_bytes, loop=loop, **self._options)
            await loop.connect_accepted_socket(protocol, connection)
        except OSError:
            connection.close()

    def _note_started(self, task: "asyncio.Task[None]") -> None:
        self._starting.discard(task)
        self._may_have_room.set()

    def _close_slowest(self) -> None:
        """Close the connection that has kept us waiting longest, if one may be closed."""
        now = time.monotonic()
        if not self._next_to_close and now - self._searched_at >= _RETRY_SECONDS:
            # If the event loop has been held up, one that came after the last search may not have been read yet.
            found = [each for each in self._open if each.since < self._searched_at and _may_close(each, now)]
            self._next_to_close = sorted(found, key=attrgetter("since"), reverse=True)
            self._searched_at = now
        while self._next_to_close:
            connection = self._next_to_close.pop()
            if _may_close(connection, now):  # It may have sent a request since the search.
                connection.dismiss(HTTPStatus.REQUEST_TIMEOUT, _MAKES_WAY)
                return

    def _count_held_bytes(self, change: int) -> None:
        self._held_bytes += change
        if change <= 0 or self._held_bytes <= HELD_BYTES_MAX:
            return
        # The largest go, which spares ordinary requests. Going down to half makes this sort rare.
        for connection in sorted(self._open, key=attrgetter("held_bytes"), reverse=True):
            if self._held_bytes <= HELD_BYTES_MAX // 2:
                return
            cause = "Too many large headers are arriving at once."
            connection.drop(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, cause)

    def _log_failure(self, error: OSError) -> None:
        if time.monotonic() - self._logged_at >= _LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.warning("A connection could not be accepted (%s). New callers wait until one can.", error.strerror)


def _may_close(connection: CallerConnection, now: float) -> bool:
    has_had_its_time = connection.seconds_on_first_request(now) >= FIRST_REQUEST_SECONDS_MIN
    seconds_min = _READING_SECONDS_MIN if has_had_its_time else IDLE_SECONDS_MIN
    return now - connection.since >= seconds_min and connection.waits_for_caller(now)


async def _next_connection(listener: socket.socket) -> socket.socket:
    """uvloop's `sock_accept` always waits for a turn of the loop, which is too slow for a full backlog."""
    try:
        connection, _ = listener.accept()
    except BlockingIOError:
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    return connection
