"""Tasks are trees of calls.

The task `a/b` is a child of `a`. It inherits its parent's priority, deadline and budget, and cannot raise them.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from swarmgate.core.budgets import Pot
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Reason, Refusal

TASKS_MAX = 50_000
TASK_TTL_SECONDS = 600.0  # This long after its last call, a task is forgotten and its name starts afresh.
TOOL_MEMORY_SECONDS = 30.0
RETRY_REST_SECONDS = 60.0


class TaskLimits(Struct, frozen=True):
    """The config's `tasks` section."""

    max_depth: int = 8
    max_children: int = 256  # Those of one task that have calls open at the same time.
    max_retries: int = 10


NO_TASK_LIMITS = TaskLimits(sys.maxsize, sys.maxsize, sys.maxsize)


@dataclass(slots=True, eq=False)
class TaskState:
    """What a node knows of one task. Counts of calls include those of its descendants."""

    key: str  # The name of the gateway key that owns it.
    name: str
    parent: "TaskState | None"
    priority: Priority | None = None  # The highest of its own calls.
    priority_is_declared: bool = False  # By a call or a rule, and not by the classifier or by default.
    deadline_at: float = math.inf
    run_began_at: float = -math.inf  # When a new deadline last took the place of one that had passed.
    cancelled: bool = False
    cancel_told_at: float = -math.inf  # When this node last told the others.
    pots: dict[str, Pot] = field(default_factory=dict)
    tools_used: dict[str, float] = field(default_factory=dict)  # When its own calls last used each tool.
    tools_used_below: dict[str, float] = field(default_factory=dict)  # The same, with its descendants' calls.
    open_calls: int = 0
    open_children: int = 0
    waiting_calls: int = 0
    failed_rounds: int = 0  # In a row. Calls that were open together and fail together are one round.
    failed_at: float = -math.inf
    note_written: bytes = b""  # What a shared store was last told of it.
    note_read_at: float = -math.inf

    def and_ancestors(self) -> Iterator["TaskState"]:
        task: TaskState | None = self
        while task:
            yield task
            task = task.parent

    @property
    def lineage(self) -> tuple[str, ...]:
        """Names that are unique over all keys, from its root down to itself."""
        return tuple(f"{task.key}/{task.name}" for task in self.and_ancestors())[::-1]

    @property
    def ceiling(self) -> Priority:
        """The highest priority that its ancestors leave it."""
        above = (task.priority for task in self.and_ancestors() if task is not self and task.priority is not None)
        return max(above, default=Priority.CRITICAL)

    @property
    def inherited_priority(self) -> Priority | None:
        """For a call that declares none. What the classifier made of one prompt does not bind the task's next."""
        for task in self.and_ancestors():
            if task.priority is not None and (task.priority_is_declared or task is not self):
                return task.priority
        return None

    @property
    def own_deadline_at(self) -> float:
        """A deadline that had passed when an ancestor began a new run belongs to the old run, and is void."""
        if self.deadline_at == math.inf:
            return math.inf
        is_void = any(self.deadline_at <= task.run_began_at for task in self.and_ancestors() if task is not self)
        return math.inf if is_void else self.deadline_at

    @property
    def ends_at(self) -> float:
        return min(task.own_deadline_at for task in self.and_ancestors())

    def state_deadline(self, deadline_at: float, now: float) -> None:
        """A call can only bring the deadline forward, unless the task's last run is over. Then it begins a new one."""
        if not self.open_calls:
            self.adopt_deadline(deadline_at, now)
        else:
            self.deadline_at = min(self.own_deadline_at, deadline_at)

    def adopt_deadline(self, deadline_at: float, now: float) -> None:
        """Of two deadlines the earlier holds, unless it has passed and the other has not."""
        earlier, later = sorted((self.own_deadline_at, deadline_at))
        if not earlier <= now < later < math.inf:
            self.deadline_at = earlier
        elif later == deadline_at:
            self.deadline_at = deadline_at
            self.run_began_at = now

    def note_priority(self, priority: Priority, *, declared: bool) -> None:
        """A declared priority replaces one that was guessed. Among equals the highest holds."""
        if self.priority is None or (declared and not self.priority_is_declared):
            self.priority = priority
            self.priority_is_declared = declared
        elif declared == self.priority_is_declared:
            self.priority = min(self.priority, priority)

    def note_tool(self, gate: str, now: float) -> None:
        self.tools_used[gate] = now
        for task in self.and_ancestors():
            task.tools_used_below[gate] = now

    def recent_tools(self, now: float) -> set[str]:
        """Those that it, its ancestors or its descendants have used. A sibling's tools are not its concern."""
        uses = [self.tools_used_below, *(task.tools_used for task in self.and_ancestors())]
        return {gate for used in uses for gate, at in used.items() if now - at < TOOL_MEMORY_SECONDS}


class TaskTable:
    """All the tasks that a node knows, and the rules on when a task may make another call."""

    def __init__(self) -> None:
        self.limits = TaskLimits()
        self._open: dict[tuple[str, str], TaskState] = {}
        self._idle: ExpiringMap[tuple[str, str], TaskState] = ExpiringMap(TASKS_MAX, TASK_TTL_SECONDS)

    def find(self, key: str, name: str, now: float) -> TaskState | None:
        return self._open.get((key, name)) or self._idle.get((key, name), now)

    def find_or_add(self, key: str, name: str, now: float) -> TaskState:
        """Raises Refusal if the task is too deep."""
        depth = name.count("/") + 1
        if depth > self.limits.max_depth:
            cause = f"This task is {depth} levels deep, and tasks.max_depth is {self.limits.max_depth}."
            raise Refusal(Reason.TOO_LARGE, f"{cause} Do the work in its parent.")
        task = self.find(key, name, now)
        if task is None:
            parent_name = name.rpartition("/")[0]
            task = TaskState(key, name, self.find_or_add(key, parent_name, now) if parent_name else None)
            self._idle.put((key, name), task, now)
        return task

    def open(self) -> list[TaskState]:
        """The tasks that have calls open."""
        return list(self._open.values())

    def keep(self, task: TaskState, now: float) -> None:
        """Remember a task for as long again as if it had just made a call."""
        self._idle.put((task.key, task.name), task, now)

    def begin_call(self, task: TaskState, now: float) -> None:
        """Raises Refusal if the task may make no more calls."""
        for member in task.and_ancestors():
            self._check(member, now)
        for member in task.and_ancestors():
            member.open_calls += 1
            if member.open_calls == 1:
                self._open[member.key, member.name] = member
                if member.parent:
                    member.parent.open_children += 1

    def end_call(self, task: TaskState, began_at: float, succeeded: bool | None, now: float) -> None:
        """`succeeded` is None for an outcome that says nothing about the work."""
        for member in task.and_ancestors():
            if succeeded:
                member.failed_rounds = 0
            elif succeeded is False and began_at >= member.failed_at:
                member.failed_rounds += 1
                member.failed_at = now
            member.open_calls -= 1
            if not member.open_calls:
                self._open.pop((member.key, member.name), None)
                self.keep(member, now)
                if member.parent:
                    member.parent.open_children -= 1

    def _check(self, task: TaskState, now: float) -> None:
        if task.cancelled:
            raise cancelled(task)
        if now >= task.own_deadline_at:
            raise past_deadline(task)
        if task.failed_rounds > self.limits.max_retries and now - task.failed_at < RETRY_REST_SECONDS:
            cause = f"Task {task.name} has failed {task.failed_rounds} times in a row, which is past tasks.max_retries."
            raise Refusal(Reason.BUDGET, f"{cause} Report the failure; it may call again after a minute.")
        children_max = self.limits.max_children
        if not task.open_calls and task.parent and task.parent.open_children >= children_max:
            cause = f"Task {task.parent.name} has {children_max} children at work, which is tasks.max_children."
            raise Refusal(Reason.BUDGET, f"{cause} Let some finish before starting more.")


def cancelled(task: TaskState) -> Refusal:
    return Refusal(Reason.CANCELLED, f"Task {task.name} was cancelled. Stop its work, or start a task of another name.")


def past_deadline(task: TaskState) -> Refusal:
    return Refusal(Reason.CANCELLED, f"Task {task.name} is past its deadline. Stop its work.")
