"""One lease, from the request for it to its settlement. Each block of a `guard` or a `lease` holds one."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError
from swarmgate.client.gated_call import GatedCall
from swarmgate.client.hooks import await_hook_results, await_hook_results_sync
from swarmgate.client.link import current, current_link
from swarmgate.client.outcomes import outcome_of
from swarmgate.client.task_state import caller_of, record_pressure
from swarmgate.client.time_outs import EnclosingTimeOuts
from swarmgate.core.advice import TaskPressure
from swarmgate.core.difficulty import Difficulty
from swarmgate.core.leases import Grant, LeaseOutcome, LeaseRequest, Settlement

TTL_SECONDS = 15.0  # A lease is renewed while its block runs, so this is how long a dead process keeps its slot.

log = logging.getLogger("swarmgate")


@dataclass(frozen=True)
class LeaseTerms:
    """The arguments of a `guard` or a `lease`, which are the same for each of its blocks."""

    request: LeaseRequest
    service_errors: tuple[type[Exception], ...]
    api_key: str | None = field(default=None, repr=False)
    difficulty: Difficulty | None = None  # In place of its task's.


class HeldLease:
    """Takes a lease, renews it while a block runs, and settles it with the way that the block ended.

    The public methods run in the caller's thread or event loop. `_take`, `_renew` and `_settle` run on the library's.
    """

    def __init__(self, terms: LeaseTerms) -> None:
        self.grant: Grant | None = None
        self.settlement = Settlement()  # The block may replace this, to say what it used.
        self._terms = terms
        self._link = current_link()
        self._gates = self._link.gates
        self._gate_name = terms.request.tool or terms.request.model or ""
        self._id = secrets.token_hex(16)
        self._call = GatedCall(self._link)
        self._time_outs: EnclosingTimeOuts | None = None
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._may_be_open = False  # This is true from the moment of the request, unless no gateway answered it.

    async def enter(self) -> None:
        self._time_outs = EnclosingTimeOuts()
        with self._given_back_on_error():
            async with self._call:
                await self._link.run(self._take())

    def enter_sync(self) -> None:
        with self._given_back_on_error(), self._call:
            self._link.run_sync(self._take())

    async def exit(self, error: BaseException | None) -> None:
        if self._has_lost_its_link():
            return
        # Without the shield, a cancellation here would keep the slot until the lease expires.
        pressure = await asyncio.shield(self._settle_after(error))
        await await_hook_results(record_pressure(self._call.task, self._gate_name, pressure))

    def exit_sync(self, error: BaseException | None) -> None:
        if self._has_lost_its_link():
            return
        settling = self._settle(outcome_of(error, self._terms.service_errors))
        if self._link.is_on_own_loop():
            # The garbage collector is closing a generator on the library's thread, which cannot wait for itself.
            self._link.start(settling)
            return
        pressure = self._link.run_sync(settling)
        await_hook_results_sync(self._link, record_pressure(self._call.task, self._gate_name, pressure))

    def _has_lost_its_link(self) -> bool:
        """After `disconnect`, or in a forked child, no loop is left to settle on. The parent settles, or it expires."""
        return current.link is not self._link

    async def _settle_after(self, error: BaseException | None) -> TaskPressure | None:
        outcome = outcome_of(error, self._terms.service_errors)
        if isinstance(error, asyncio.CancelledError) and self._time_outs and await self._time_outs.have_run_out():
            outcome = "timeout"
        return await self._link.run(self._settle(outcome))

    @contextmanager
    def _given_back_on_error(self) -> Iterator[None]:
        """The grant may be on its way to a caller that has just left. The service was never called."""
        try:
            yield
        except BaseException as error:
            if self.grant or not isinstance(error, SwarmgateError):
                self.settlement = Settlement(input_tokens=0, output_tokens=0)
                self._link.start(self._settle("cancelled"))
            raise

    async def _take(self) -> None:
        request = replace(self._terms.request, ttl_seconds=TTL_SECONDS, id=self._id)
        caller = caller_of(self._call.task)
        caller.difficulty = self._terms.difficulty or caller.difficulty
        self._may_be_open = True
        try:
            self.grant, pressure = await self._gates.take(caller, request, self._terms.api_key)
        except GatewayUnreachable as error:
            self._may_be_open = False
            if not self._link.fail_open:
                raise
            log.warning("%s Going on ungated.", error)
            return
        self._call.note_pressure(self._gate_name, pressure)
        self._renew_later()

    def _renew_later(self) -> None:
        def start_renewal() -> None:
            self._renewal = asyncio.create_task(self._renew())

        self._renewal = asyncio.get_running_loop().call_later(TTL_SECONDS / 3, start_renewal)

    async def _renew(self) -> None:
        with suppress(SwarmgateError):  # The work goes on, whatever became of the gateway.
            await self._gates.renew(self._id)
        self._renew_later()

    async def _settle(self, outcome: LeaseOutcome) -> TaskPressure | None:
        if self._renewal:
            self._renewal.cancel()
        if not self._may_be_open:
            return None
        try:
            return await self._gates.settle(self._id, replace(self.settlement, outcome=outcome))
        except SwarmgateError:  # The lease has ended already or will expire, and the block's own result stands.
            return None
