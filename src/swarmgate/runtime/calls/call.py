"""What every call has, whether it goes to a model, a tool or an agent: a task, a priority, a time limit and a record.

A call makes one or more attempts, and `attempt.py` has all that concerns gates and budgets. A call is a context
manager. However its block is left, `__exit__` reports its record exactly once.
"""

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase
from types import TracebackType
from typing import NamedTuple, Self

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.difficulty import Difficulty
from swarmgate.core.health.attempts import Origin
from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.budgets.queue import Standing
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler, UnderPressure, highest_pressure
from swarmgate.runtime.waiting_room import QueuedTicket

# Whether an outcome counts as a success or a failure of the call's task. The others say nothing about the work.
_TASK_SUCCEEDED = {
    "ok": True,
    "error": False,
    "unreached": False,
    "broken": False,
    "left": False,
    Reason.WAITED_TOO_LONG: False,
}


class FoundPriority(NamedTuple):
    """A priority, and who gave it."""

    priority: Priority
    source: str  # As in the ledger's `priority_source`.


Positions = dict[str, tuple[float, int]]  # By gate: the position and the arrival of a call's last ticket there.


class Call:
    """One request from a caller, from its arrival to its record. Each kind of call is a subclass."""

    def __init__(self, scheduler: Scheduler, record: CallRecord, size_bytes: int) -> None:
        self.scheduler = scheduler
        self.waiting_room = scheduler.waiting_room
        self.record = record
        self.caller = record.caller
        self.size_bytes = size_bytes
        self.now = scheduler.clock.now
        self.wall = scheduler.clock.wall
        self.arrived_at = self.now()
        self.task: TaskState | None = None
        self.pots: list[Pot] = []  # Those that it draws on wherever it goes.
        self._pots_found_in = scheduler.spending.book
        self.asked: UnderPressure | None = None  # The gate or the pool whose pressure the caller is told.
        self.positions: Positions = {}  # A retry keeps them.
        self.has_old_place = False  # Its positions are those of an earlier call, which its caller gave up on.
        self.failed_attempts: dict[str, int] = {}  # By gate.
        self.waiting_at: Sequence[QueuedTicket] = ()  # While it sleeps.
        self.insists = False  # Its next attempt is sent even to a service that is down.
        self._wait_seconds_max = scheduler.wait_seconds_max(self.caller)
        self._interruption: Refusal | None = None
        self._running_in: asyncio.Task[object] | None = None

    def __enter__(self) -> Self:
        self._running_in = asyncio.current_task()
        self.scheduler.on_arrival(self.record)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        record = self.record
        refusal = error if isinstance(error, Refusal) else self._take_interruption(kind)
        self._running_in = None
        if refusal:
            record.outcome = refusal.reason.value
            record.status = refusal.reason.status
            record.cause = record.cause or str(refusal)
        elif isinstance(error, BadCall) and record.outcome == "left":
            record.outcome = "rejected"
            record.status = error.status
            if error.status == 403:  # Other messages may quote the request.
                record.cause = str(error)
        if self.task:
            succeeded = None if self.caller.task_is_inferred else _TASK_SUCCEEDED.get(record.outcome)
            self.scheduler.task_tracker.leave(self.interrupt, record.started_at, succeeded)
        record.duration_seconds = self.now() - self.arrived_at
        if refusal or (self.asked and not record.attempts):
            self.record_pressure()
        self.scheduler.report(record)
        if refusal and refusal is not error:
            raise refusal from None

    def interrupt(self, refusal: Refusal) -> None:
        """End the call from outside, wherever it is. Its block is left with this refusal."""
        if self._running_in and not self._interruption:
            self._interruption = refusal
            self._running_in.cancel()

    async def join_task(self) -> None:
        """Raises Refusal if the task may make no more calls."""
        caller = self.caller
        scheduler = self.scheduler
        if caller.priority is not None:  # The reply to a refused call names its priority too.
            self.record.priority = max(caller.max_priority, caller.priority)
        if scheduler.store.shared and (caller.task or (caller.agent and scheduler.config.tools)):
            await scheduler.task_tracker.catch_up(caller)
        if caller.task:
            self.task = scheduler.task_tracker.join(caller, self.interrupt)

    def declared_priority(self) -> FoundPriority | None:
        """By the call itself, or else by its task, or else by a rule."""
        if self.caller.priority is not None:
            return FoundPriority(self.caller.priority, self.caller.priority_source)
        inherited = self.task.inherited_priority if self.task else None
        if inherited is not None:
            return FoundPriority(inherited, "task")
        for rule in self.scheduler.config.rules:
            if rule.priority and _matches(rule, self.record):
                return FoundPriority(BY_LABEL[rule.priority], "rule")
        return None

    def declared_difficulty(self) -> Difficulty:
        """By the call itself, or else by a rule."""
        if self.caller.difficulty:
            return self.caller.difficulty
        for rule in self.scheduler.config.rules:
            if rule.difficulty and _matches(rule, self.record):
                return rule.difficulty
        return "normal"

    def set_priority(self, found: FoundPriority | None) -> None:
        """Apply the caps of the parent task and the key. Budgets can go by priority, so they are found here too."""
        priority, source = found or (Priority.STANDARD, "default")
        is_declared = source not in ("default", "classifier", "task")
        if self.task and self.task.ceiling > priority:
            priority = self.task.ceiling
            source += ", capped by its parent task"
        if self.caller.max_priority > priority:
            priority = self.caller.max_priority
            source += ", capped by its key"
        self.record.priority = priority
        self.record.priority_source = source
        self._find_pots()
        if self.task:
            if not self.caller.task_is_inferred:
                self.task.note_priority(priority, declared=is_declared)
            self.scheduler.task_tracker.share(self.task)

    def pots_at(self, destination: str) -> list[Pot]:
        """The pots that an attempt draws on if it goes there, under the config that is now in force."""
        spending = self.scheduler.spending
        if spending.book.goes_by_model and self.record.kind == "model":
            return spending.pots(self.record, self.task, destination)
        if spending.book is not self._pots_found_in:
            self._find_pots()
        return self.pots

    def record_pressure(self) -> float:
        """Note the highest pressure of what it asked for, and of the tools that its task has lately used."""
        tools = self.recent_tool_gates()
        pressure = highest_pressure([self.asked, *tools] if self.asked else tools)
        self.record.pressure = pressure
        self.record.advice = self.scheduler.thresholds.advice(pressure)
        return pressure

    @property
    def wait_seconds_left(self) -> float:
        return self.arrived_at + self._wait_seconds_max - self.now()

    @property
    def standing(self) -> Standing:
        return Standing(self.record.priority, self.caller.speculative, self.arrived_at)

    def origin(self, path: str) -> Origin:
        """Its names are shown in status, so they are in words."""
        caller = self.caller
        agent = f"agent {caller.agent}" if caller.agent else self.describe_unnamed()
        if caller.agent_is_inferred and (run := self.describe_unnamed()):
            agent += f" in {run}"
        if agent and caller.key:
            agent += f" of key {caller.key}"
        return Origin(agent, path, self.record.priority)

    def fingerprint(self) -> int:
        """A hash of what it asks for. Calls whose content we do not see are all alike."""
        return 0

    def describe_unnamed(self) -> str:
        """What tells a caller that gives no name from other callers."""
        return f"task {self.caller.task.partition('/')[0]}" if self.caller.task else ""

    def recent_tool_gates(self) -> list[LiveGate]:
        if self.scheduler.config.tools and (self.task or self.caller.agent):
            return self.scheduler.recent_tool_gates(self.caller, self.task)
        return []

    def _find_pots(self) -> None:
        spending = self.scheduler.spending
        self.pots = spending.pots(self.record, self.task)
        self._pots_found_in = spending.book

    def _take_interruption(self, error_kind: type[BaseException] | None) -> Refusal | None:
        """The refusal behind a cancellation of our own. If somebody else has cancelled the call too, that wins."""
        if not (self._interruption and self._running_in and error_kind is asyncio.CancelledError):
            return None
        other_cancellations = self._running_in.uncancel()
        return None if other_cancellations else self._interruption


def _matches(rule: schema.Rule, record: CallRecord) -> bool:
    caller = record.caller
    names_and_patterns = ((caller.agent, rule.agent), (caller.task, rule.task), (caller.key, rule.key))
    if not all(pattern is None or fnmatchcase(name, pattern) for name, pattern in names_and_patterns):
        return False
    model = record.asked.partition("/")[2]
    return rule.model is None or fnmatchcase(record.asked, rule.model) or fnmatchcase(model, rule.model)
