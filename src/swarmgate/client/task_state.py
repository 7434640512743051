"""What the library knows about each task, and which task the running code is in."""

import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from swarmgate.client.hooks import Hooks
from swarmgate.client.link import current
from swarmgate.core.advice import Advice, TaskPressure
from swarmgate.core.record import Caller

PRESSURE_TTL_SECONDS = 5.0
CALM = TaskPressure(0.0, Advice.NORMAL, 0)


@dataclass(eq=False)
class TaskInternals:
    """The inside of a `Task`: how its calls are labelled, and what the gates have told them."""

    caller: Caller
    deadline_at: float | None
    parent: "TaskInternals | None"
    hooks: Hooks
    was_pruned: bool = False
    pressure_by_gate: dict[str, tuple[float, TaskPressure]] = field(default_factory=dict)  # with its time of arrival

    def highest_pressure(self) -> TaskPressure:
        """The latest report from each gate counts, so that a calm model does not hide an overloaded tool."""
        oldest_at = now() - PRESSURE_TTL_SECONDS
        reports = list(self.pressure_by_gate.values())  # Another thread may add a gate meanwhile.
        fresh = (pressure for arrived_at, pressure in reports if arrived_at > oldest_at)
        return max(fresh, key=lambda report: report.pressure, default=CALM)


@dataclass(eq=False, slots=True)
class _Scope:
    """One `with` block of a task, linked to the block around it."""

    task: TaskInternals
    outer: "_Scope | None"
    ended_elsewhere: bool = False


_innermost_scope: ContextVar[_Scope | None] = ContextVar("swarmgate_task", default=None)


class Activation:
    """Makes a task the current one in this context, until `end` is called.

    A context that is copied meanwhile, as for a new asyncio task, stays in the task after the end.
    """

    def __init__(self, task: TaskInternals) -> None:
        self._scope = _Scope(task, _innermost_scope.get())
        self._token = _innermost_scope.set(self._scope)

    def end(self) -> None:
        """Go back to the task that was current before, past any that a suspended generator has left behind."""
        if self._scope in _scopes():
            try:
                _innermost_scope.reset(self._token)
                return
            except ValueError:  # This is only a copy of the context in which the block began.
                pass
        # A generator's block may end in another context than it began in. That first context cannot be changed
        # from here, so it is told to pass over the scope.
        self._scope.ended_elsewhere = True


class TaskSteps:
    """Makes a task the current one for each step of a function, and gives the caller its own back in between.

    A task that a generator has entered, and yields inside, is current again at the generator's next step.
    """

    def __init__(self, task: TaskInternals) -> None:
        self._scope: _Scope | None = _Scope(task, _innermost_scope.get())

    def __enter__(self) -> None:
        self._token = _innermost_scope.set(self._scope)

    def __exit__(self, *_: object) -> None:
        self._scope = _innermost_scope.get()
        with suppress(ValueError):  # The garbage collector closes an abandoned coroutine in any context.
            _innermost_scope.reset(self._token)


def _scopes() -> Iterator[_Scope]:
    scope = _innermost_scope.get()
    while scope:
        yield scope
        scope = scope.outer


def current_task() -> TaskInternals | None:
    for scope in _scopes():
        if not scope.ended_elsewhere:
            return scope.task
    return None


def context_outside_tasks() -> Context:
    """A copy of the current context, with the program's own variables, in which no task is the current one."""
    context = copy_context()
    context.run(_innermost_scope.set, None)
    return context


def now() -> float:
    """The time by the library's loop, whose clock is virtual in a simulation."""
    link = current.link
    return link.loop.time() if link else time.monotonic()


def with_ancestors(task: TaskInternals | None) -> Iterator[TaskInternals]:
    while task:
        yield task
        task = task.parent


def caller_of(task: TaskInternals | None) -> Caller:
    """How to label a call that the task makes at this moment."""
    link = current.link
    default_agent = link.agent if link else ""
    if task is None:
        return Caller(agent=default_agent)
    seconds_left = None if task.deadline_at is None else max(0.0, task.deadline_at - now())
    return replace(task.caller, agent=task.caller.agent or default_agent, deadline_seconds=seconds_left)


def record_pressure(task: TaskInternals | None, gate_name: str, pressure: TaskPressure | None) -> list[Any]:
    """Keep a gate's report for a task and its ancestors, and call `on_advice` for each whose advice has changed.

    It returns the hooks' results, which the caller must await.
    """
    if pressure is None:
        return []
    hook_results = []
    for member in with_ancestors(task):
        member.pressure_by_gate[gate_name] = (now(), pressure)
        hooks = member.hooks
        if not hooks.on_advice:
            continue
        advice = member.highest_pressure().advice
        if advice != hooks.last_advice:
            hooks.last_advice = advice
            hook_results.append(hooks.on_advice(advice.value))
    return hook_results


def record_pruning(task: TaskInternals | None) -> None:
    """A call of this task was pruned, which marks the task and those of its ancestors that are speculative."""
    for member in with_ancestors(task):
        member.was_pruned = member.caller.speculative
