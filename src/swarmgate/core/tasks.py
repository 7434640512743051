"""Tasks are trees of calls.

`a/b` is a child of `a`: it inherits priority, deadline and budget, and cannot raise them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from swarmgate.core.budgets import Pot
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Reason, Refusal

TASKS_MAX = 50_000
TASK_TTL_SECONDS = 600.0  # from its last call, after which its name starts afresh
TOOL_MEMORY_SECONDS = 30.0
RETRY_REST_SECONDS = 60.0


class TaskLimits(Struct, frozen=True):
    max_depth: int = 8
    max_children: int = 256  # of one task, with calls open at the same time
    max_retries: int = 10


@dataclass(slots=True, eq=False)
class TaskState:
    key: str
    name: str
    parent: "TaskState | None"
    priority: Priority | None = None  # the highest of its own calls
    declared: bool = False
    deadline_at: float = math.inf
    cancelled: bool = False
    pots: dict[str, Pot] = field(default_factory=dict)
    tools_used: dict[str, float] = field(default_factory=dict)  # by its own calls: the gate, and when
    tools_used_below: dict[str, float] = field(default_factory=dict)
    open_calls: int = 0  # its own and its descendants'
    open_children: int = 0
    waiting_calls: int = 0  # its own and its descendants'
    failed_rounds: int = 0  # in a row, its own and its descendants'
    failed_at: float = -math.inf
    noted: bytes = b""  # what a shared store was last told of it, and when it was last asked
    read_at: float = -math.inf

    def and_ancestors(self) -> Iterator["TaskState"]:
        task: TaskState | None = self
        while task:
            yield task
            task = task.parent

    @property
    def lineage(self) -> tuple[str, ...]:
        return tuple(f"{task.key}/{task.name}" for task in self.and_ancestors())[::-1]

    @property
    def ceiling(self) -> Priority:
        """The highest priority that its ancestors leave it."""
        above = (task.priority for task in self.and_ancestors() if task is not self and task.priority is not None)
        return max(above, default=Priority.CRITICAL)

    @property
    def inherited_priority(self) -> Priority | None:
        """For a call that declares none. What the classifier made of one prompt does not bind the task's next."""
        known = (t.priority for t in self.and_ancestors() if t.priority is not None and (t.declared or t is not self))
        return next(known, None)

    @property
    def ends_at(self) -> float:
        return min(task.deadline_at for task in self.and_ancestors())

    def note_priority(self, priority: Priority, *, declared: bool) -> None:
        if self.priority is None or declared > self.declared:
            self.priority, self.declared = priority, declared
        elif declared == self.declared:
            self.priority = min(self.priority, priority)

    def note_tool(self, gate: str, now: float) -> None:
        self.tools_used[gate] = now
        for task in self.and_ancestors():
            task.tools_used_below[gate] = now

    def recent_tools(self, now: float) -> set[str]:
        """Those that it, its ancestors or its descendants have used. A sibling's are not its concern."""
        uses = [self.tools_used_below, *(task.tools_used for task in self.and_ancestors())]
        return {gate for used in uses for gate, at in used.items() if now - at < TOOL_MEMORY_SECONDS}


class Tasks:
    def __init__(self) -> None:
        self.caps = TaskLimits()
        self._open: dict[tuple[str, str], TaskState] = {}
        self._idle: ExpiringMap[tuple[str, str], TaskState] = ExpiringMap(TASKS_MAX, TASK_TTL_SECONDS)

    def find(self, key: str, name: str, now: float) -> TaskState | None:
        return self._open.get((key, name)) or self._idle.get((key, name), now)

    def get(self, key: str, name: str, now: float) -> TaskState:
        if (depth := name.count("/") + 1) > self.caps.max_depth:
            message = f"This task is {depth} levels deep, and tasks.max_depth is {self.caps.max_depth}."
            raise Refusal(Reason.TOO_LARGE, f"{message} Do the work in its parent.")
        if not (task := self.find(key, name, now)):
            parent_name = name.rpartition("/")[0]
            task = TaskState(key, name, self.get(key, parent_name, now) if parent_name else None)
            self._idle.put((key, name), task, now)
        return task

    def open(self) -> list[TaskState]:
        return list(self._open.values())

    def call_began(self, task: TaskState, now: float) -> None:
        """Raises Refusal if the task may make no more calls."""
        for member in task.and_ancestors():
            self._check(member, now)
        for member in task.and_ancestors():
            member.open_calls += 1
            if member.open_calls == 1:
                self._open[member.key, member.name] = member
                if member.parent:
                    member.parent.open_children += 1

    def call_ended(self, task: TaskState, began_at: float, succeeded: bool | None, now: float) -> None:
        """`succeeded` is None for an ending that says nothing about the work."""
        for member in task.and_ancestors():
            if succeeded:
                member.failed_rounds = 0
            elif succeeded is False and began_at >= member.failed_at:  # calls that fail together are one round
                member.failed_rounds, member.failed_at = member.failed_rounds + 1, now
            member.open_calls -= 1
            if not member.open_calls:
                self._open.pop((member.key, member.name), None)
                self._idle.put((member.key, member.name), member, now)
                if member.parent:
                    member.parent.open_children -= 1

    def _check(self, task: TaskState, now: float) -> None:
        if task.cancelled:
            raise cancelled(task)
        if now >= task.deadline_at:
            raise past_deadline(task)
        if task.failed_rounds > self.caps.max_retries and now - task.failed_at < RETRY_REST_SECONDS:
            cause = f"Task {task.name} has failed {task.failed_rounds} times in a row, which is past tasks.max_retries."
            raise Refusal(Reason.BUDGET, f"{cause} Report the failure; it may call again after a minute.")
        if not task.open_calls and task.parent and task.parent.open_children >= (most := self.caps.max_children):
            cause = f"Task {task.parent.name} has {most} children at work, which is tasks.max_children."
            raise Refusal(Reason.BUDGET, f"{cause} Let some finish before starting more.")


def cancelled(task: TaskState) -> Refusal:
    return Refusal(Reason.CANCELLED, f"Task {task.name} was cancelled. Stop its work, or start a task of another name.")


def past_deadline(task: TaskState) -> Refusal:
    return Refusal(Reason.CANCELLED, f"Task {task.name} is past its deadline. Stop its work.")
