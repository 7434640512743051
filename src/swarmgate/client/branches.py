"""`fan_out`: branches that run as widely as pressure allows."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from swarmgate.client.errors import GatewayUnreachable, Pruned, SwarmgateError
from swarmgate.client.link import link
from swarmgate.client.tasks import Task, caller_of, current_task, note_reading, reading_of, task, was_pruned
from swarmgate.client.waiting import awaited, awaited_sync
from swarmgate.core.advice import Advice, TaskPressure

T = TypeVar("T")
Work = Mapping[str, Callable[[], T]] | Iterable[Callable[[], T]]

LOOK_AGAIN_SECONDS = 0.25
WIDTH_MAX = 64


@dataclass
class Branches(Generic[T]):
    """What became of a fan-out's branches, by name. Those of a list are `required-0`, `speculative-0` and so on."""

    results: dict[str, T] = field(default_factory=dict)
    pruned: list[str] = field(default_factory=list)
    failed: dict[str, Exception] = field(default_factory=dict)  # speculative ones: a required branch's error is raised


@dataclass
class _Branch:
    name: str
    work: Callable[[], Any]
    speculative: bool
    task: Task


class _Fan(Generic[T]):
    """Decides what starts and what is dropped, for threads and coroutines alike."""

    def __init__(self, required: Work[Any], speculative: Work[Any], watch: Sequence[str], max_width: int) -> None:
        self.outcome: Branches[T] = Branches()
        self.task = current_task() or task()
        if max_width < 1:
            raise ValueError("max_width is at least 1.")
        self._watch, self._max_width = [watch] if isinstance(watch, str) else list(watch), max_width
        suffix = secrets.token_hex(3)  # so that the next fan-out of this task makes children of its own
        named = [(name, work, False) for name, work in _named(required, "required")]
        named += [(name, work, True) for name, work in _named(speculative, "speculative")]
        self._order = [name for name, _, _ in named]
        if len(set(self._order)) < len(named):
            raise ValueError("A required and a speculative branch have the same name.")
        with nullcontext() if current_task() else self.task:
            self.pending = deque(
                _Branch(name, work, optional, task(f"{name.replace('/', '-')[:60]}.{suffix}", speculative=optional))
                for name, work, optional in named
            )

    async def ask_pressure(self) -> TaskPressure | None:
        try:
            return await link().gates.pressure(caller_of(self.task), self._watch)
        except GatewayUnreachable:
            if not link().fail_open:
                raise
            return None

    def hear(self, reading: TaskPressure | None) -> list[Any]:
        return note_reading(self.task, "", reading)

    @property
    def prunes(self) -> bool:
        return reading_of(self.task).advice is Advice.PRUNE

    def due(self, running: int) -> list[_Branch]:
        """From `yield` on, one at a time. At `buffer` speculative ones wait, and at `prune` they are dropped."""
        advice = reading_of(self.task).advice
        if advice is Advice.PRUNE:
            self.outcome.pruned += [branch.name for branch in self.pending if branch.speculative]
            self.pending = deque(branch for branch in self.pending if not branch.speculative)
        width, starting = self._max_width if advice is Advice.NORMAL else 1, list[_Branch]()
        while self.pending and running + len(starting) < width:
            if advice is Advice.BUFFER and self.pending[0].speculative:
                if running or starting:
                    break
                # All the required work is done, and it should not wait on a guess.
                self.outcome.pruned += [branch.name for branch in self.pending]
                self.pending.clear()
            else:
                starting.append(self.pending.popleft())
        return starting

    def ended(self, branch: _Branch, future: "asyncio.Future[T] | concurrent.futures.Future[T]") -> None:
        if branch.speculative and future.cancelled():
            self.outcome.pruned.append(branch.name)
        elif not branch.speculative or not isinstance(error := future.exception(), Exception):
            self.outcome.results[branch.name] = future.result()
        elif isinstance(error, Pruned) or was_pruned(branch.task):  # an SDK raises its own kind of error
            self.outcome.pruned.append(branch.name)
        else:
            self.outcome.failed[branch.name] = error

    def finished(self) -> Branches[T]:
        results = self.outcome.results
        self.outcome.results = {name: results[name] for name in self._order if name in results}
        self.outcome.pruned.sort(key=self._order.index)
        return self.outcome


async def fan_out(
    required: Work[Awaitable[T]] = (),
    speculative: Work[Awaitable[T]] = (),
    *,
    watch: Sequence[str] = (),
    max_width: int = WIDTH_MAX,
) -> Branches[T]:
    """Run coroutine functions as children of the current task: all at once when it is calm, else one at a time.

    Speculative branches are dropped under `prune`, even as they run; required ones never are. If a required
    branch fails, the others are cancelled and its error is raised. Pressure is that of the task's own calls,
    and of the gates named in `watch`.
    """

    async def run(branch: _Branch) -> T:
        with branch.task:
            if not inspect.isawaitable(work := branch.work()):
                raise TypeError(f"Branch {branch.name} is not async: use fan_out_sync.")
            result: T = await work
            return result

    fan, running = _Fan[T](required, speculative, watch, max_width), dict[asyncio.Task[T], _Branch]()
    try:
        while fan.pending or running:
            if fan.pending or (watch and any(branch.speculative for branch in running.values())):
                await awaited(fan.hear(await link().run(fan.ask_pressure())))
            running |= {asyncio.create_task(run(branch)): branch for branch in fan.due(len(running))}
            for future in [future for future, branch in running.items() if branch.speculative and fan.prunes]:
                if not future.cancelling():
                    future.cancel()
            if running:
                done, _ = await asyncio.wait(running, timeout=LOOK_AGAIN_SECONDS, return_when="FIRST_COMPLETED")
                for future in done:
                    fan.ended(running.pop(future), future)
    finally:
        for future in running:
            future.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return fan.finished()


def fan_out_sync(
    required: Work[T] = (),
    speculative: Work[T] = (),
    *,
    watch: Sequence[str] = (),
    max_width: int = WIDTH_MAX,
) -> Branches[T]:
    """`fan_out` with threads. A thread cannot be interrupted, so a running branch is stopped at its next gated call."""

    def run(branch: _Branch) -> T:
        with branch.task:
            result: T = branch.work()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"Branch {branch.name} is async: use fan_out.")
            return result

    fan, running = _Fan[T](required, speculative, watch, max_width), dict[concurrent.futures.Future[T], _Branch]()
    with concurrent.futures.ThreadPoolExecutor(max_width) as threads, _cancelled_on_error(running.values()):
        while fan.pending or running:
            if fan.pending:
                awaited_sync(link(), fan.hear(link().run_sync(fan.ask_pressure())))
            for branch in fan.due(len(running)):
                running[threads.submit(contextvars.copy_context().run, run, branch)] = branch
            for future in concurrent.futures.wait(running, LOOK_AGAIN_SECONDS, "FIRST_COMPLETED")[0]:
                fan.ended(running.pop(future), future)
    return fan.finished()


@contextmanager
def _cancelled_on_error(branches: Iterable[_Branch]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for branch in branches:
            with suppress(SwarmgateError):
                branch.task.cancel()
        raise


def _named(work: Work[Any], prefix: str) -> list[tuple[str, Callable[[], Any]]]:
    named = work if isinstance(work, Mapping) else {f"{prefix}-{number}": each for number, each in enumerate(work)}
    if not all(map(callable, named.values())):
        cause = "A branch is a function that takes no arguments, so that it need never start"
        raise TypeError(f"{cause}: use a lambda or a partial.")
    return list(named.items())
