"""What every call goes through, whether to a model, a tool or an agent.

A call is a context manager. However it is left, `__exit__` closes its tickets, settles its budgets and
records it, and does so without an `await`: a second cancellation could interrupt one and strand a slot.
"""

import asyncio
import math
from fnmatch import fnmatchcase
from types import TracebackType
from typing import Self

from swarmgate.config import schema
from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.cost import NOTHING, ONE_CALL, Cost, Usage
from swarmgate.core.gate.ticket import CLOSED, RUNNING, Ticket
from swarmgate.core.prices import Price
from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.core.tasks import TaskState, past_deadline
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler, retry_after_seconds

LOOK_AGAIN_SECONDS = 0.1
_LOOKS_PER_SECOND_MAX = 2_000  # over all waiting tickets
_FIRST_ANSWER_SECONDS = 1.0
_SUCCEEDED = {
    "ok": True,
    "error": False,
    "unreached": False,
    "broken": False,
    "left": False,
    Reason.WAITED_TOO_LONG: False,
}


class Call:
    def __init__(self, scheduler: Scheduler, record: CallRecord) -> None:
        self.scheduler = scheduler
        self.record = record
        self.caller = record.caller
        self.now = scheduler.clock.now
        self.task: TaskState | None = None
        self.asked_gate: LiveGate | None = None
        self.tickets: dict[Ticket, LiveGate] = {}
        self.pots: list[Pot] = []
        self._arrived_at = self.now()
        limit_seconds, asked_seconds = scheduler.config.queue.max_wait_seconds, self.caller.max_wait_seconds
        self._wait_seconds_max = limit_seconds if asked_seconds is None else min(limit_seconds, asked_seconds)
        self._reservation: str | None = None
        self._interruption: Refusal | None = None
        self._coroutine: asyncio.Task[object] | None = None

    def __enter__(self) -> Self:
        self._coroutine = asyncio.current_task()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        record, refusal = self.record, error if isinstance(error, Refusal) else None
        if self._interruption and self._coroutine and kind is asyncio.CancelledError and not self._coroutine.uncancel():
            refusal = self._interruption
        if refusal:
            record.outcome, record.status = refusal.reason.value, refusal.reason.status
        elif isinstance(error, BadCall) and record.outcome == "left":
            record.outcome, record.status = "rejected", error.status
        for ticket in list(self.tickets):
            self.release(ticket, NOTHING)
        self.settle_budgets(None)
        if self.task:
            self.scheduler.task_tracker.leave(self.interrupt, record.started_at, _SUCCEEDED.get(record.outcome))
        record.duration_seconds = self.now() - self._arrived_at
        if refusal or (self.asked_gate and not record.attempts):
            self.read_pressure()
        for observer in self.scheduler.observers:
            observer(record)
        self._coroutine = None
        if refusal and refusal is not error:
            raise refusal from None

    async def join_task(self) -> None:
        caller, scheduler = self.caller, self.scheduler
        if caller.priority is not None:
            self.record.priority = max(caller.max_priority, caller.priority)  # a refusal's reply names it too
        if scheduler.store.shared and (caller.task or (caller.agent and scheduler.config.tools)):
            await scheduler.task_tracker.catch_up(caller)
        if caller.task:
            self.task = scheduler.task_tracker.join(caller, self.interrupt)

    def declared_priority(self) -> tuple[Priority, str] | None:
        """By the call itself, else its task, else a rule."""
        if self.caller.priority is not None:
            return self.caller.priority, self.caller.priority_source
        if self.task and (inherited := self.task.inherited_priority) is not None:
            return inherited, "task"
        for rule in self.scheduler.config.rules:
            if _matches(rule, self.record):
                return BY_LABEL[rule.priority], "rule"
        return None

    def settle_priority(self, found: tuple[Priority, str] | None) -> None:
        priority, source = found or (Priority.STANDARD, "default")
        declared = source not in ("default", "classifier", "task")
        if self.task and self.task.ceiling > priority:
            priority, source = self.task.ceiling, f"{source}, capped by its parent task"
        if self.caller.max_priority > priority:
            priority, source = self.caller.max_priority, f"{source}, capped by its key"
        self.record.priority, self.record.priority_source = priority, source
        if self.task:
            self.task.note_priority(priority, declared=declared)
        if self.scheduler.spending.budgets:
            self.pots = self.scheduler.spending.pots(self.record, self.task)
        if self.task:
            self.scheduler.task_tracker.share(self.task)

    def read_pressure(self) -> float:
        """The highest of the gate that it asked for, and of the tools that its task has lately used."""
        scheduler = self.scheduler
        pressure = self.asked_gate.pressure(self.now()) if self.asked_gate else 0.0
        if scheduler.config.tools and (self.task or self.caller.agent):
            pressure = max(pressure, scheduler.tools_pressure(self.caller, self.task))
        self.record.pressure, self.record.advice = pressure, scheduler.thresholds.advice(pressure)
        return pressure

    def slot_ticket(self, size_bytes: int) -> Ticket:
        """For a tool or an agent, where it may borrow an ancestor's slot."""
        lineage = self.task.lineage if self.task else ()
        return Ticket(self.record.priority, ONE_CALL, self.flow, size_bytes, lineage=lineage)

    def enter(self, gate: LiveGate, ticket: Ticket) -> None:
        """Take a place at a gate. Raises Refusal."""
        if self.caller.speculative:
            self._prune_if_due()
        self.record.gate = gate.name
        self.scheduler.submit(gate, ticket, self.now())
        self.tickets[ticket] = gate

    async def granted(self, look_again_seconds: float = math.inf) -> Ticket | None:
        """Wait until one of its tickets runs, and give up the others. Raises Refusal.

        It returns None after about `look_again_seconds`, for the caller to reconsider.
        """
        waited, look_at = False, self.now() + self._spaced(look_again_seconds)
        while (ticket := self._running_ticket()) is None:
            if waited and self.caller.speculative:
                self._prune_if_due()
            if (seconds := look_at - self.now()) < 0.001:
                return None
            await self._sleep(min(seconds, self._spaced(LOOK_AGAIN_SECONDS)) if self.caller.speculative else seconds)
            waited = True
        if len(self.tickets) > 1:
            for other in [other for other in self.tickets if other is not ticket]:
                self.release(other, NOTHING)
        if self.record.queued_seconds:
            self.record.waited_on = ticket.waited_on or self.record.waited_on
            if self.caller.speculative:
                self._prune_if_due()
        return ticket

    def release(self, ticket: Ticket, used: Cost) -> None:
        # We can be cancelled between the grant and our next step, so only the gate knows what a ticket holds.
        gate = self.tickets.pop(ticket)
        if ticket.state is not CLOSED:
            gate.close(ticket, used)

    def claims(self, name: str, price: Price | None, input_tokens: int, cap: int | None) -> list[Claim]:
        return self.scheduler.spending.claims(self.pots, name, price, input_tokens, cap) if self.pots else []

    async def reserve_budgets(self, claims: list[Claim]) -> None:
        self._reservation = self.scheduler.spending.new_reservation()
        await self.scheduler.store.reserve(self._reservation, claims)

    def settle_budgets(self, usage: Usage | None, dollars: float = 0.0) -> None:
        if self._reservation:
            self.scheduler.spending.settle(self._reservation, self.pots, usage, dollars)
            self._reservation = None

    @property
    def wait_seconds_left(self) -> float:
        return self._arrived_at + self._wait_seconds_max - self.now()

    @property
    def flow(self) -> str:
        """Who shares fairly with whom."""
        name = self.caller.agent or self.record.conversation or self.caller.task.partition("/")[0]
        return f"{self.caller.key}/{name}"

    def _running_ticket(self) -> Ticket | None:
        refusal = None
        for ticket in list(self.tickets):
            if ticket.state is RUNNING:
                return ticket
            if ticket.refusal:
                refusal = ticket.refusal
                del self.tickets[ticket]
        if refusal and not self.tickets:
            raise refusal
        return None

    def _spaced(self, seconds: float) -> float:
        return max(seconds, self.scheduler.occupancy.tickets / _LOOKS_PER_SECOND_MAX)

    async def _sleep(self, seconds: float) -> None:
        seconds = min(seconds, self._check_time_left())
        loop, began_at = asyncio.get_running_loop(), self.now()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        for ticket in self.tickets:
            ticket.wake = wake
        timer = loop.call_later(seconds, wake)
        tasks = list(self.task.and_ancestors()) if self.task else []
        for task in tasks:
            task.waiting_calls += 1
        try:
            await woken
        finally:
            for task in tasks:
                task.waiting_calls -= 1
            timer.cancel()
            self.record.queued_seconds += self.now() - began_at

    def _check_time_left(self) -> float:
        """The seconds that it may still wait. Raises Refusal if there are none."""
        seconds = self.wait_seconds_left
        gate = next(iter(self.tickets.values()), self.asked_gate)
        assert gate is not None
        self.record.waited_on = gate.core.blocked_on or self.record.waited_on
        if self.task:
            if (task_seconds := self.task.ends_at - self.scheduler.clock.wall()) <= 0:
                raise past_deadline(self.task)
            seconds = min(seconds, task_seconds)
        # A shared store answers a moment later, and even a call that will not wait is owed that answer.
        if seconds > 0 or (self.tickets and not gate.core.blocked_on and seconds > -_FIRST_ANSWER_SECONDS):
            return max(seconds, 0.002)
        raise self._waited_too_long(gate)

    def _waited_too_long(self, gate: LiveGate) -> Refusal:
        record = self.record
        seconds = retry_after_seconds(gate, record.priority, self.now())
        cause = f"This call waited {record.queued_seconds:.1f} s on {record.waited_on or 'the queue'} of {gate.name}"
        return Refusal(Reason.WAITED_TOO_LONG, f"{cause}, as long as it may. Retry in {seconds:.0f} s.", seconds)

    def _prune_if_due(self) -> None:
        if (pressure := self.read_pressure()) >= self.scheduler.thresholds.prune:
            cause = f"Pressure is {pressure:.2f}, so speculative work is dropped."
            raise Refusal(Reason.PRUNED, f"{cause} Go on without it.")

    def interrupt(self, refusal: Refusal) -> None:
        """End it from outside, wherever it is. Its block is left with this refusal."""
        if self._coroutine and not self._interruption:
            self._interruption = refusal
            self._coroutine.cancel()


def _matches(rule: schema.Rule, record: CallRecord) -> bool:
    caller = record.caller
    names = ((caller.agent, rule.agent), (caller.task, rule.task), (caller.key, rule.key))
    if not all(pattern is None or fnmatchcase(name, pattern) for name, pattern in names):
        return False
    model = record.asked.partition("/")[2]
    return rule.model is None or fnmatchcase(record.asked, rule.model) or fnmatchcase(model, rule.model)
