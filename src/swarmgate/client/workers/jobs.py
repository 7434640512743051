"""A `Job`, and the calling of a worker's function with it, whether that is async or plain, a generator or not."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from swarmgate.client.parts import File
from swarmgate.client.workers.runs import JobRun
from swarmgate.client.workers.threads import JobThreads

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
    """Calls a worker's function, and adds what it returns or yields to the job's run."""

    def __init__(self, function: Function, concurrency: int) -> None:
        _check_takes_a_job(function)
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self.threads = JobThreads(concurrency + SPARE_THREADS)

    async def run(self, job: Job, run: JobRun) -> None:
        """Raises whatever the function raises, or SwarmgateError if its result cannot be sent."""
        vars(job)[_RUN] = run
        answer = self._function(job) if self._is_async else await self.threads.call(lambda: self._function(job))
        if inspect.isawaitable(answer):
            answer = await answer
        if inspect.isasyncgen(answer):
            await _add_async_pieces(answer, run)
        elif inspect.isgenerator(answer):
            await self.threads.call(lambda: _add_pieces(answer, run))
        else:
            run.add(answer, is_last=True)


def _check_takes_a_job(function: Function) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except ValueError:  # Some built-in functions have no signature.
        pass
    except TypeError as error:
        raise TypeError(
            f"A worker's function takes one argument, the Job ({error}). "
            'For a method, make the worker from an instance: swarmgate.worker("...")(instance.method)'
        ) from None


async def _add_async_pieces(pieces: AsyncGenerator[object, Any], run: JobRun) -> None:
    async with aclosing(pieces):
        async for piece in pieces:
            if piece is not None:
                run.add(piece)
            await asyncio.sleep(0)  # A generator that never waits would keep its own pieces from being sent.
    run.add("", is_last=True)


def _add_pieces(pieces: Generator[object, Any, object], run: JobRun) -> None:
    """What the generator returns, if anything, is its last piece."""
    with closing(pieces):
        while True:
            try:
                piece = next(pieces)
            except StopIteration as end:
                run.add("" if end.value is None else end.value, is_last=True)
                return
            if piece is not None:
                run.add(piece)
