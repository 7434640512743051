"""A `Job`, and the calling of a worker's function with it, whether that is async or plain, a generator or not."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.parts import File
from swarmgate.client.worker_runs import Run

SPARE_THREADS = 1_000  # beyond a worker's concurrency: for jobs that borrow a slot, and cancelled ones that run on
_RUN = "_run"  # A job's link to its run is no field, so that `dataclasses.asdict` gives only what was asked.


@dataclass(frozen=True)
class Job:
    """What a worker's function is asked to do."""

    text: str
    context: tuple[str, ...]  # keys of the documents that it needs
    files: tuple[File, ...] = ()
    data: Any = field(default=None, hash=False)  # the JSON that came with it, or a list if several values came

    def report_progress(self, text: str) -> None:
        """Tell the caller how the job is going. It does not wait, and may be called from any thread.

        Raises Cancelled if the job has been cancelled, which is how a plain function learns that it should stop.
        """
        if run := vars(self).get(_RUN):
            run.report_progress(str(text))

    def __getstate__(self) -> dict[str, Any]:
        """A job may be copied, or sent to another process. The copy reports to nobody."""
        return {name: value for name, value in vars(self).items() if name != _RUN}


Function = Callable[[Job], object]


class FunctionRunner:
    """Calls a worker's function, and adds what it returns or yields to the job's run.

    Plain code gets a thread for each job. A pool would deadlock once all its threads waited for jobs that they
    had delegated.
    """

    def __init__(self, function: Function, concurrency: int) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._threads_max = concurrency + SPARE_THREADS
        self._free_threads = threading.Semaphore(self._threads_max)

    async def run(self, job: Job, run: Run) -> None:
        """Raises whatever the function raises, or SwarmgateError if its result cannot be sent."""
        vars(job)[_RUN] = run
        answer = self._function(job) if self._is_async else await self._in_a_thread(lambda: self._function(job))
        if inspect.isawaitable(answer):
            answer = await answer
        if inspect.isasyncgen(answer):
            await _add_async_pieces(answer, run)
        elif inspect.isgenerator(answer):
            await self._in_a_thread(lambda: _add_pieces(answer, run))
        else:
            run.add(answer, is_last=True)

    async def _in_a_thread(self, work: Callable[[], object]) -> object:
        """If this is cancelled, the thread runs on, and its outcome is dropped."""
        # An error travels as a value, because asyncio's futures refuse to carry a StopIteration.
        outcome: concurrent.futures.Future[tuple[object, BaseException | None]] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def do_work() -> None:
            try:
                outcome.set_result((work(), None))
            except BaseException as error:
                outcome.set_result((None, error))

        if not self._free_threads.acquire(blocking=False):
            raise SwarmgateError(f"{self._threads_max:,} jobs are still running in this worker's threads.")
        try:
            # It is no daemon, so that the program's exit does not stop it halfway through a write.
            threading.Thread(
                target=contextvars.copy_context().run, args=[do_work], name="swarmgate-job", daemon=False
            ).start()
        except RuntimeError as refusal:
            outcome.set_result((None, refusal))
        outcome.add_done_callback(lambda _: self._free_threads.release())
        value, error = await asyncio.wrap_future(outcome)
        if error is not None:
            raise error
        return value


async def _add_async_pieces(pieces: AsyncGenerator[object, Any], run: Run) -> None:
    async with aclosing(pieces):
        async for piece in pieces:
            run.add(piece)
            await asyncio.sleep(0)  # A generator that never waits would keep its own pieces from being sent.
    run.add("", is_last=True)


def _add_pieces(pieces: Generator[object, Any, object], run: Run) -> None:
    """What the generator returns, if anything, is its last piece."""
    with closing(pieces):
        while True:
            try:
                piece = next(pieces)
            except StopIteration as end:
                run.add("" if end.value is None else end.value, is_last=True)
                return
            run.add(piece)
