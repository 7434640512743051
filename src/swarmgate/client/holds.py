"""One lease of the library's, from the asking to the settling."""

import asyncio
import logging
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError
from swarmgate.client.link import link
from swarmgate.client.tasks import caller_of, note_reading
from swarmgate.client.waiting import Waiting, awaited, awaited_sync
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Ending, Grant, LeaseRequest, Settlement

TTL_SECONDS = 15.0  # renewed while the block runs: this is how long a dead process keeps its slot

log = logging.getLogger("swarmgate")


class Hold:
    """Its private coroutines run on the library's loop."""

    def __init__(self, ask: LeaseRequest) -> None:
        self.grant: Grant | None = None
        self.settlement = Settlement()
        self._link, self._gate = link(), ask.tool or ask.model or ""
        self._id = secrets.token_hex(16)
        self._ask = replace(ask, ttl_seconds=TTL_SECONDS, id=self._id)
        self._waiting = Waiting(self._link)
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._may_hold = False  # from the asking, unless no gateway answered

    async def enter(self) -> None:
        with self._settled_on_error():
            async with self._waiting:
                await self._link.run(self._take())

    def enter_sync(self) -> None:
        with self._settled_on_error(), self._waiting:
            self._link.run_sync(self._take())

    async def exit(self, error: BaseException | None) -> None:
        # Shielded, or a cancellation would keep the slot until the lease expires.
        reading = await asyncio.shield(self._link.run(self._settle(error)))
        await awaited(note_reading(self._waiting.task, self._gate, reading))

    def exit_sync(self, error: BaseException | None) -> None:
        reading = self._link.run_sync(self._settle(error))
        awaited_sync(self._link, note_reading(self._waiting.task, self._gate, reading))

    @contextmanager
    def _settled_on_error(self) -> Iterator[None]:
        """The grant may be on its way to a caller that has just left."""
        try:
            yield
        except BaseException as error:
            if self.grant or not isinstance(error, SwarmgateError):
                self._link.start(self._settle(error))
            raise

    async def _take(self) -> None:
        self._may_hold = True
        try:
            self.grant, reading = await self._link.gates.take(caller_of(self._waiting.task), self._ask)
        except GatewayUnreachable as error:
            self._may_hold = False
            if not self._link.fail_open:
                raise
            log.warning("%s Going on ungated.", error)
            return
        self._waiting.hear(self._gate, reading)
        self._renew_later()

    def _renew_later(self) -> None:
        def renew() -> None:
            self._renewal = asyncio.create_task(self._renew())

        self._renewal = self._link.loop.call_later(TTL_SECONDS / 3, renew)

    async def _renew(self) -> None:
        with suppress(SwarmgateError):  # the work goes on, whatever became of the gateway
            await self._link.gates.renew(self._id)
        self._renew_later()

    async def _settle(self, error: BaseException | None) -> TaskPressure | None:
        if self._renewal:
            self._renewal.cancel()
        with suppress(SwarmgateError):
            if self._may_hold:
                return await self._link.gates.settle(self._id, replace(self.settlement, outcome=_ending(error)))
        return None


def _ending(error: BaseException | None) -> Ending:
    """Only what speaks of the service's health counts against it: a mistake in a query does not."""
    if error is None:
        return "ok"
    if isinstance(error, TimeoutError | subprocess.TimeoutExpired) or "Timeout" in type(error).__name__:
        return "timeout"
    if getattr(error, "status_code", None) == 429 or "Throttling" in type(error).__name__:
        return "rate-limited"
    return "error" if isinstance(error, ConnectionError) else "rejected"
