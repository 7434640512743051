"""Takes callers' connections, but never more than there are descriptors for.

An event loop's own server accepts until the process runs out. uvloop then closes every connection that is still
waiting to be accepted, and a critical call may be among them. Here they wait in the kernel's backlog instead.
"""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from swarmgate.transport.descriptors import DescriptorBudget

# Closing an idle connection loses a request that is just then being sent on it. SDKs built on httpx do not reuse one
# after this long. A caller that opens thousands at once can also take seconds to send its first request.
IDLE_SECONDS_MIN = 5.0
_ACCEPTS_IN_A_ROW = 128  # After this many, the event loop's other work gets a turn.
_RETRY_SECONDS = 0.1
_LOG_EVERY_SECONDS = 60.0

log = logging.getLogger(__name__)


class _Idle(NamedTuple):
    """A connection on which no request is being handled."""

    transport: asyncio.Transport
    since: float


class Acceptor(web.Server):
    """aiohttp's server, with its own loop for accepting. When it is full, idle connections make way for new ones."""

    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        budget: DescriptorBudget,
        **options: Any,
    ) -> None:
        super().__init__(handle, **options)
        self._budget = budget
        self._open: set[web.RequestHandler] = set()
        self._idle: dict[web.RequestHandler, _Idle] = {}  # The one that has been idle longest is first.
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

    def note_busy(self, request: web.BaseRequest) -> None:
        self._idle.pop(request.protocol, None)

    def note_idle(self, request: web.BaseRequest) -> None:
        if request.transport:
            self._idle[request.protocol] = _Idle(request.transport, time.monotonic())

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._open.add(handler)
        self._idle[handler] = _Idle(transport, time.monotonic())

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._open.discard(handler)
        self._idle.pop(handler, None)
        self._may_have_room.set()

    async def _accept_one(self, listener: socket.socket) -> None:
        try:
            connection = await _next_connection(listener)
        except ConnectionError:
            return  # The caller left before its turn.
        except OSError as error:
            # Something outside our count has taken the descriptors, or the system has run out.
            self._log_failure(error)
            self._close_longest_idle()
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
                self._close_longest_idle()
            self._may_have_room.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._may_have_room.wait()

    async def _start_serving(self, connection: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self, connection)
        except OSError:
            connection.close()

    def _note_started(self, task: "asyncio.Task[None]") -> None:
        self._starting.discard(task)
        self._may_have_room.set()

    def _close_longest_idle(self) -> None:
        for handler, idle in self._idle.items():
            if time.monotonic() - idle.since < IDLE_SECONDS_MIN:
                return
            if not idle.transport.get_write_buffer_size():  # Otherwise its caller is still reading a reply.
                del self._idle[handler]
                idle.transport.close()
                return

    def _log_failure(self, error: OSError) -> None:
        if time.monotonic() - self._logged_at >= _LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.warning("A connection could not be accepted (%s). New callers wait until one can.", error.strerror)


async def _next_connection(listener: socket.socket) -> socket.socket:
    """uvloop's `sock_accept` always waits for a turn of the loop, which is too slow for a full backlog."""
    try:
        connection, _ = listener.accept()
    except BlockingIOError:
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    return connection
