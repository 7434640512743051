"""`task(...)`: a name and a priority for all the calls made inside a block."""

import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

from swarmgate.client.link import current, link
from swarmgate.core.advice import Advice, TaskPressure
from swarmgate.core.priority import Priority, PriorityName
from swarmgate.core.record import Caller

READING_TTL_SECONDS = 5.0
CALM = TaskPressure(0.0, Advice.NORMAL, 0)

_entered: ContextVar[tuple["Task", ...]] = ContextVar("swarmgate_tasks", default=())


def wire_name(name: str) -> str:
    """Headers are ASCII."""
    return quote(name, safe=" !\"#$%&'()*+,/:;<=>?@[]^`{|}")


@dataclass
class Hooks:
    on_advice: Callable[[str], Awaitable[object] | None] | None
    on_park: Callable[[], Any] | None
    on_resume: Callable[[Any], Any] | None
    park_after_seconds: float
    advice: Advice = Advice.NORMAL  # as `on_advice` last heard it
    parked: Future[Any] | None = None  # what `on_park` returns
    lock: threading.Lock = field(default_factory=threading.Lock)


class Task:
    """A task, as `task(...)` gives it. Enter it with `with` or `async with`."""

    def __init__(self, caller: Caller, deadline_at: float | None, parent: "Task | None", hooks: Hooks) -> None:
        self._caller, self._deadline_at, self._parent, self._hooks = caller, deadline_at, parent, hooks
        self._readings: dict[str, tuple[float, TaskPressure]] = {}
        self._pruned = False

    @property
    def name(self) -> str:
        """With its ancestors', as `parent/child`."""
        return self._caller.task

    @property
    def pressure(self) -> float:
        """The highest that its calls have been told in the last few seconds, from 0.0 to 1.0."""
        return reading_of(self).pressure

    @property
    def advice(self) -> str:
        """`normal`, `yield`, `step-down`, `buffer` or `prune`."""
        return reading_of(self).advice.value

    def cancel(self) -> None:
        """End all that waits or runs in this task and beneath it. Later calls in it are refused."""
        link().run_sync(link().gates.cancel(self.name))

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def task(
    name: str | None = None,
    *,
    priority: PriorityName | None = None,
    agent: str | None = None,
    deadline_seconds: float | None = None,
    max_wait_seconds: float | None = None,
    speculative: bool = False,
    on_advice: Callable[[str], Awaitable[object] | None] | None = None,
    on_park: Callable[[], Any] | None = None,
    on_resume: Callable[[Any], Any] | None = None,
    park_after_seconds: float = 10.0,
) -> Task:
    """A task, or a child of the current one, whose priority and deadline it inherits and cannot raise.

    `on_advice(advice)` is called when the advice for the task changes. `on_park()` is called once a call of
    the task has waited at a gate for `park_after_seconds`, and `on_resume` gets what it returned before
    that call goes on. In async code the hooks may be coroutine functions.
    """
    parent = current_task()
    above = parent._caller if parent else Caller()
    priorities = [each for each in (above.priority, Priority.parse(priority) if priority else None) if each is not None]
    own_deadline_at = None if deadline_seconds is None else now() + deadline_seconds
    deadlines = [parent._deadline_at if parent else None, own_deadline_at]
    own_name = wire_name(name) if name else secrets.token_hex(6)
    caller = Caller(
        agent=above.agent if agent is None else wire_name(agent),
        task=f"{above.task}/{own_name}" if parent else own_name,
        priority=max(priorities, default=None),
        priority_source="header",
        max_wait_seconds=above.max_wait_seconds if max_wait_seconds is None else max_wait_seconds,
        speculative=speculative or above.speculative,
    )
    deadline_at = min((at for at in deadlines if at is not None), default=None)
    return Task(caller, deadline_at, parent, Hooks(on_advice, on_park, on_resume, park_after_seconds))


def now() -> float:
    return current.link.loop.time() if current.link else time.monotonic()


def current_task() -> Task | None:
    return entered[-1] if (entered := _entered.get()) else None


def lineage(task: Task | None) -> Iterator[Task]:
    while task:
        yield task
        task = task._parent


def hooks_of(task: Task | None) -> Iterator[Hooks]:
    return (member._hooks for member in lineage(task))


def caller_of(task: Task | None) -> Caller:
    agent = current.link.agent if current.link else ""
    if task is None:
        return Caller(agent=agent)
    seconds_left = None if task._deadline_at is None else max(0.0, task._deadline_at - now())
    return replace(task._caller, agent=task._caller.agent or agent, deadline_seconds=seconds_left)


def reading_of(task: Task) -> TaskPressure:
    """The latest word from each gate counts, so a calm model does not hide a drowning tool."""
    since = now() - READING_TTL_SECONDS
    fresh = (reading for at, reading in list(task._readings.values()) if at > since)
    return max(fresh, key=lambda reading: reading.pressure, default=CALM)


def note_reading(task: Task | None, gate: str, reading: TaskPressure | None) -> list[Any]:
    """Calls the hooks whose advice has changed, and returns what they returned, which may have to be awaited."""
    if reading is None:
        return []
    returned = []
    for member in lineage(task):
        member._readings[gate] = now(), reading
        hooks = member._hooks
        if hooks.on_advice and (advice := reading_of(member).advice) != hooks.advice:
            hooks.advice = advice
            returned.append(hooks.on_advice(advice.value))
    return returned


def note_pruned(task: Task | None) -> None:
    for member in lineage(task):
        member._pruned = member._caller.speculative


def was_pruned(task: Task) -> bool:
    return task._pruned
