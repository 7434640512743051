"""`task(...)`: a name and a priority for all the calls made inside a block or a function."""

import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar, cast, overload

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError
from swarmgate.client.headers import escape_name
from swarmgate.client.hooks import Hooks
from swarmgate.client.link import current_link
from swarmgate.client.open_blocks import Block, OpenBlocks, beginning_block, exit_method
from swarmgate.client.task_functions import BELOW_WORKER, in_new_tasks
from swarmgate.client.task_state import Activation, TaskInternals, current_task, now
from swarmgate.core.difficulty import Difficulty, parse_difficulty
from swarmgate.core.priority import Priority, PriorityName
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller

F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger("swarmgate")


class Task:
    """A task, as `task(...)` gives it. Enter it with `with` or `async with`, or decorate a function with it."""

    def __init__(self, own_name: str | None, new_state: Callable[[str | None], TaskInternals]) -> None:
        """`new_state` takes a name, and makes a child of whichever task is then the current one."""
        self._own_name = own_name
        self._new_state = new_state
        self._state = new_state(own_name)
        self._blocks: OpenBlocks[Activation] = OpenBlocks()

    @property
    def name(self) -> str:
        """Its name after those of its ancestors, as `parent/child`."""
        caller = self._state.caller
        return caller.task

    @property
    def pressure(self) -> float:
        """The highest pressure that gates have reported to its calls in the last few seconds, from 0.0 to 1.0."""
        return self._state.highest_pressure().pressure

    @property
    def advice(self) -> str:
        """`normal`, `yield`, `step-down`, `buffer` or `prune`."""
        advice = self._state.highest_pressure().advice
        return advice.value

    def cancel(self) -> None:
        """End all that waits or runs in this task and beneath it. Later calls in it are refused."""
        link = current_link()
        link.run_sync(link.gates.cancel(self.name))

    def score(self, score: float) -> None:
        """Say how good the work of this task and those beneath it was, from 0 (bad) to 1 (good).

        It may come after the task's block has ended, and a second score replaces the first. Raises SwarmgateError.
        """
        if isinstance(score, str) or not 0 <= score <= 1:
            raise SwarmgateError(f"A score is a number from 0 (bad) to 1 (good), not {score!r}.")
        link = current_link()
        try:
            link.run_sync(link.gates.score(ScoreRequest(float(score), task=self.name)))
        except GatewayUnreachable as error:
            if not link.fail_open:
                raise
            log.warning("%s Going on without the score.", error)

    def __call__(self, function: F) -> F:
        """Make each call of the function a new task with this one's settings, beneath the task of its caller."""
        stem = self._own_name or getattr(function, "__name__", "call").strip("<>")
        # The gates know a task by its name, so calls that shared one would be cancelled and limited together.
        return cast(F, in_new_tasks(function, lambda: self._new_state(f"{stem}-{secrets.token_hex(6)}")))

    def __enter__(self) -> Self:
        self._blocks.add(beginning_block(), Activation(self._state))
        return self

    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        return self._enter_async(beginning_block())

    async def _enter_async(self, block: Block) -> Self:
        self._blocks.add(block, Activation(self._state))
        return self

    def _exit(self, block: Block, error: BaseException | None) -> None:
        self._blocks.pop(block).end()

    async def _exit_async(self, block: Block, error: BaseException | None) -> None:
        self._exit(block, error)

    __exit__ = exit_method(_exit)
    __aexit__ = exit_method(_exit_async)


def state_of(task: Task) -> TaskInternals:
    """For the rest of the library. It is not an attribute, because those of `Task` are public."""
    return task._state


@overload
def task(name: F, /) -> F: ...


@overload
def task(
    name: str | None = None,
    *,
    priority: PriorityName | None = None,
    difficulty: Difficulty | None = None,
    agent: str | None = None,
    deadline_seconds: float | None = None,
    max_wait_seconds: float | None = None,
    speculative: bool = False,
    on_advice: Callable[[str], Awaitable[object] | None] | None = None,
    on_park: Callable[[], Any] | None = None,
    on_resume: Callable[[Any], Any] | None = None,
    park_after_seconds: float = 10.0,
) -> Task: ...


def task(
    name: str | Callable[..., Any] | None = None,
    *,
    priority: PriorityName | None = None,
    difficulty: Difficulty | None = None,
    agent: str | None = None,
    deadline_seconds: float | None = None,
    max_wait_seconds: float | None = None,
    speculative: bool = False,
    on_advice: Callable[[str], Awaitable[object] | None] | None = None,
    on_park: Callable[[], Any] | None = None,
    on_resume: Callable[[Any], Any] | None = None,
    park_after_seconds: float = 10.0,
) -> Any:
    """A task, or a child of the current one, whose priority and deadline it inherits and cannot raise.

    It also inherits its parent's `difficulty`, unless it states any other. As a decorator, with or without
    arguments, it makes each call of the function a task of its own.

    `on_advice(advice)` is called when the advice for the task changes. `on_park()` is called once a call of
    the task has waited at a gate for `park_after_seconds`, and `on_resume` gets what it returned before
    that call goes on. In async code the hooks may be coroutine functions.
    """

    def new_state(given_name: str | None) -> TaskInternals:
        parent = current_task()
        inherited = parent.caller if parent else Caller()
        own_name = escape_name(given_name) if given_name else secrets.token_hex(6)
        caller = Caller(
            agent=inherited.agent if agent is None else escape_name(agent),
            task=f"{inherited.task}/{own_name}" if parent else own_name,
            priority=_less_urgent(inherited.priority, priority),
            priority_source="header",
            difficulty=inherited.difficulty if difficulty is None else parse_difficulty(difficulty),
            max_wait_seconds=inherited.max_wait_seconds if max_wait_seconds is None else max_wait_seconds,
            speculative=speculative or inherited.speculative,
        )
        deadline_at = _earlier_deadline(parent.deadline_at if parent else None, deadline_seconds)
        return TaskInternals(caller, deadline_at, parent, Hooks(on_advice, on_park, on_resume, park_after_seconds))

    if callable(name) or isinstance(name, classmethod):
        return Task(None, new_state)(name)
    if name and not isinstance(name, str | bytes):
        raise TypeError(f"`task` takes a string or a function, not {type(name).__name__}. {BELOW_WORKER}")
    return Task(name, new_state)


def _less_urgent(inherited: Priority | None, own_name: PriorityName | None) -> Priority | None:
    if not own_name:
        return inherited
    own = Priority.parse(own_name)
    return own if inherited is None else max(inherited, own)  # A greater number is less urgent.


def _earlier_deadline(inherited_at: float | None, own_seconds: float | None) -> float | None:
    if own_seconds is None:
        return inherited_at
    own_at = now() + own_seconds
    return own_at if inherited_at is None else min(inherited_at, own_at)
