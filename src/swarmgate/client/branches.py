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
from swarmgate.client.hooks import await_hook_results, await_hook_results_sync
from swarmgate.client.link import current_link
from swarmgate.client.task_state import caller_of, current_task, record_pressure
from swarmgate.client.tasks import Task, state_of, task
from swarmgate.core.advice import Advice, TaskPressure

T = TypeVar("T")
Work = Mapping[str, Callable[[], T]] | Iterable[Callable[[], T]]

PRESSURE_CHECK_SECONDS = 0.25
WIDTH_MAX = 64


@dataclass
class Branches(Generic[T]):
    """What became of a fan-out's branches, by name. Those of a list are `required-0`, `speculative-0` and so on."""

    results: dict[str, T] = field(default_factory=dict)
    pruned: list[str] = field(default_factory=list)
    failed: dict[str, Exception] = field(default_factory=dict)  # only speculative ones, as the others raise


@dataclass
class _Branch:
    """One function of a fan-out, and the child task in which it runs."""

    name: str
    work: Callable[[], Any]
    speculative: bool
    task: Task


class _BranchScheduler(Generic[T]):
    """Decides which branches of one fan-out start and which are dropped, and collects what becomes of them.

    It runs nothing itself, so the same rules serve threads and coroutines.
    """

    def __init__(self, required: Work[Any], speculative: Work[Any], watch: Sequence[str], max_width: int) -> None:
        if max_width < 1:
            raise ValueError("max_width is at least 1.")
        self._max_width = max_width
        self._watched_gates = [watch] if isinstance(watch, str) else list(watch)
        self._branches: Branches[T] = Branches()
        required_by_name = _by_name(required, "required")
        speculative_by_name = _by_name(speculative, "speculative")
        if required_by_name.keys() & speculative_by_name.keys():
            raise ValueError("A required and a speculative branch have the same name.")
        self._names_in_order = [*required_by_name, *speculative_by_name]
        suffix = secrets.token_hex(3)  # With this, the next fan-out of the same task makes children of its own.
        with nullcontext() if current_task() else task():
            parent = current_task()
            assert parent is not None
            self._parent = parent
            self.pending = deque(_make_branches(required_by_name, suffix, speculative=False))
            self.pending.extend(_make_branches(speculative_by_name, suffix, speculative=True))

    async def fetch_pressure(self) -> TaskPressure | None:
        link = current_link()
        try:
            return await link.gates.pressure(caller_of(self._parent), self._watched_gates)
        except GatewayUnreachable:
            if not link.fail_open:
                raise
            return None

    def apply_pressure(self, pressure: TaskPressure | None) -> list[Any]:
        """Returns the results of the hooks that this calls, which the caller must await."""
        return record_pressure(self._parent, "", pressure)  # The figure covers several gates, so it names none.

    @property
    def advice(self) -> Advice:
        return self._parent.highest_pressure().advice

    def take_branches_to_start(self, running_count: int) -> list[_Branch]:
        """Under any advice but `normal`, branches run one at a time.

        Under `buffer` the speculative ones wait, and under `prune` they are dropped.
        """
        advice = self.advice
        if advice is Advice.PRUNE:
            self._branches.pruned += [branch.name for branch in self.pending if branch.speculative]
            self.pending = deque(branch for branch in self.pending if not branch.speculative)
        width = self._max_width if advice is Advice.NORMAL else 1
        starting: list[_Branch] = []
        while self.pending and running_count + len(starting) < width:
            if advice is Advice.BUFFER and self.pending[0].speculative:
                if running_count or starting:
                    break
                # All the required work is done, and its results should not wait for speculative work.
                self._branches.pruned += [branch.name for branch in self.pending]
                self.pending.clear()
            else:
                starting.append(self.pending.popleft())
        return starting

    def record_end(self, branch: _Branch, future: "asyncio.Future[T] | concurrent.futures.Future[T]") -> None:
        """Raises the error of a required branch, and whatever is not an Exception, such as Ctrl-C."""
        branches = self._branches
        if branch.speculative and future.cancelled():
            branches.pruned.append(branch.name)
            return
        error = future.exception()
        if not branch.speculative or not isinstance(error, Exception):
            branches.results[branch.name] = future.result()
        elif isinstance(error, Pruned) or state_of(branch.task).was_pruned:  # An SDK raises its own kind of error.
            branches.pruned.append(branch.name)
        else:
            branches.failed[branch.name] = error

    def finish(self) -> Branches[T]:
        """What became of the branches, in the order in which they were given."""
        branches = self._branches
        branches.results = {name: branches.results[name] for name in self._names_in_order if name in branches.results}
        branches.pruned.sort(key=self._names_in_order.index)
        return branches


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
            work = branch.work()
            if not inspect.isawaitable(work):
                raise TypeError(f"Branch {branch.name} is not async: use fan_out_sync.")
            result: T = await work
            return result

    scheduler = _BranchScheduler[T](required, speculative, watch, max_width)
    running: dict[asyncio.Task[T], _Branch] = {}
    try:
        while scheduler.pending or running:
            if scheduler.pending or (watch and any(branch.speculative for branch in running.values())):
                pressure = await current_link().run(scheduler.fetch_pressure())
                await await_hook_results(scheduler.apply_pressure(pressure))
            for branch in scheduler.take_branches_to_start(len(running)):
                running[asyncio.create_task(run(branch))] = branch
            if scheduler.advice is Advice.PRUNE:
                _cancel_speculative(running)
            if running:
                done, _ = await asyncio.wait(running, timeout=PRESSURE_CHECK_SECONDS, return_when="FIRST_COMPLETED")
                for future in done:
                    scheduler.record_end(running.pop(future), future)
    finally:
        for future in running:
            future.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return scheduler.finish()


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

    scheduler = _BranchScheduler[T](required, speculative, watch, max_width)
    running: dict[concurrent.futures.Future[T], _Branch] = {}
    with concurrent.futures.ThreadPoolExecutor(max_width) as threads, _cancelled_on_error(running.values()):
        while scheduler.pending or running:
            if scheduler.pending:
                link = current_link()
                pressure = link.run_sync(scheduler.fetch_pressure())
                await_hook_results_sync(link, scheduler.apply_pressure(pressure))
            for branch in scheduler.take_branches_to_start(len(running)):
                running[threads.submit(contextvars.copy_context().run, run, branch)] = branch
            done, _ = concurrent.futures.wait(running, PRESSURE_CHECK_SECONDS, "FIRST_COMPLETED")
            for future in done:
                scheduler.record_end(running.pop(future), future)
    return scheduler.finish()


def _cancel_speculative(running: Mapping["asyncio.Task[T]", _Branch]) -> None:
    for future, branch in running.items():
        if branch.speculative and not future.cancelling():  # A second cancellation would interrupt its clean-up.
            future.cancel()


@contextmanager
def _cancelled_on_error(branches: Iterable[_Branch]) -> Iterator[None]:
    """The pool waits for its threads, so those that wait at a gate are refused there, to let them end."""
    try:
        yield
    except BaseException:
        for branch in branches:
            with suppress(SwarmgateError):
                branch.task.cancel()
        raise


def _by_name(work: Work[Any], prefix: str) -> Mapping[str, Callable[[], Any]]:
    named = work if isinstance(work, Mapping) else {f"{prefix}-{number}": each for number, each in enumerate(work)}
    if not all(map(callable, named.values())):
        cause = "A branch is a function that takes no arguments, so that it need never start"
        raise TypeError(f"{cause}: use a lambda or a partial.")
    return named


def _make_branches(functions: Mapping[str, Callable[[], Any]], suffix: str, *, speculative: bool) -> Iterator[_Branch]:
    """Each gets a child of the current task."""
    for name, function in functions.items():
        task_name = name.replace("/", "-")[:60]  # A slash would start another level of tasks.
        yield _Branch(name, function, speculative, task(f"{task_name}.{suffix}", speculative=speculative))
