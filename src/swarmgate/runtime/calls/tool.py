"""The life of a tool call: priority, wait, run once, settle."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from swarmgate.config import policies, schema
from swarmgate.config.values import suggestion
from swarmgate.core.advice import REPORT_TTL_SECONDS, LoadReport, TaskPressure
from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.gate import GatePolicy
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.health import Verdict
from swarmgate.core.record import NO_USAGE, Caller, CallRecord
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

SATURATED_WAIT_SECONDS = 2.0  # the expected wait at which a tool's pressure reads 1.0, unless it is given a latency
# A caller that leaves after this many times the usual latency has timed out, and the tool may still be at work.
_GAVE_UP_AFTER = 5
_PAUSE_SECONDS = 0.1  # after a 429 with no Retry-After
_OUTCOMES = {Verdict.ANSWERED: "ok", Verdict.REJECTED: "rejected"}


def tool_gate(scheduler: Scheduler, name: str) -> LiveGate:
    if name not in (tools := scheduler.config.tools):
        hint = suggestion(name[:100], tools) if tools else "list it under `tools` in the config"
        raise BadCall(f"No tool is named {name[:100]!r}; {hint}", 404)

    def policy() -> GatePolicy:
        section = scheduler.config.tools.get(name, schema.Tool())
        return policies.policy(section, SATURATED_WAIT_SECONDS, learns_from_latency=True)

    return scheduler.gate("tool", name, policy)


def take_report(scheduler: Scheduler, name: str, report: LoadReport) -> None:
    tool_gate(scheduler, name).report(report)
    scheduler.store.publish("report", name, msgspec.msgpack.encode(report), REPORT_TTL_SECONDS)


def hear_report(scheduler: Scheduler, name: str, value: bytes, seconds_left: float) -> None:
    if name in scheduler.config.tools:
        tool_gate(scheduler, name).report(msgspec.msgpack.decode(value, type=LoadReport))


def task_pressure(scheduler: Scheduler, caller: Caller, gates: list[str]) -> TaskPressure:
    """Of the tools that a task has lately used, and of any gates that are named."""
    searched = scheduler.gates.values() if gates else ()  # fan-outs poll this, and there may be thousands of gates
    named = [gate.pressure(scheduler.clock.now()) for gate in searched if gate.label in gates]
    name, task = caller.task, None
    while name and not (task := scheduler.task_tracker.tasks.find(caller.key, name, scheduler.clock.wall())):
        name = name.rpartition("/")[0]
    pressure = max([scheduler.tools_pressure(caller, task), *named])
    waiting = task.waiting_calls if task and name == caller.task else 0
    return TaskPressure(pressure, scheduler.thresholds.advice(pressure), waiting)


class ToolCall(Call):
    """It is never tried twice: only the caller knows whether a call that may have arrived is safe to repeat."""

    def __init__(self, scheduler: Scheduler, record: CallRecord, size_bytes: int = 0) -> None:
        super().__init__(scheduler, record)
        self.gate = self.asked_gate = tool_gate(scheduler, record.asked)
        self._size_bytes = size_bytes
        self._ticket: Ticket | None = None

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Holds a slot for the block, in which the tool is called and `ended` says how. Raises Refusal."""
        with self:
            ticket = self._ticket = await self._wait()
            self.record.attempts, self.record.served_by = 1, self.gate.name
            try:
                yield
            finally:
                is_late = self.now() - ticket.granted_at > _GAVE_UP_AFTER * self.gate.gauge.call_seconds
                if is_late and self.record.outcome == "left":
                    self.gate.overloaded(ticket)
                arrived = self.record.outcome != "unreached"
                self.release(ticket, ticket.cost if arrived else NOTHING)
                self.settle_budgets(NO_USAGE if arrived else None)
                self.scheduler.task_tracker.note_tool(self.caller, self.task, self.gate.name)

    def ended(self, verdict: Verdict, *, retry_after_seconds: float | None = None, overloaded: bool = False) -> None:
        """`overloaded` is for a failure that more load makes likelier, such as a time-out."""
        assert self._ticket is not None
        self.record.outcome = "unreached" if verdict is Verdict.UNREACHED else _OUTCOMES.get(verdict, "error")
        self.gate.learn(self._ticket, verdict, [], retry_after_seconds or _PAUSE_SECONDS)
        if verdict is Verdict.ANSWERED:
            self.gate.timed(self._ticket)
        elif overloaded:
            self.gate.overloaded(self._ticket)

    async def _wait(self) -> Ticket:
        await self.join_task()
        self.settle_priority(self.declared_priority())
        self.scheduler.task_tracker.note_tool(self.caller, self.task, self.gate.name)
        claims = self.claims(self.gate.name, None, 0, 0)
        self.enter(self.gate, self.slot_ticket(self._size_bytes))
        ticket = await self.granted()
        assert ticket is not None
        if claims:
            await self.reserve_budgets(claims)
        return ticket
