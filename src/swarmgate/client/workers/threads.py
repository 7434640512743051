"""The threads in which workers' plain functions run, and the wait for them when the program exits."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from swarmgate.client.errors import SwarmgateError

QUIET_WAIT_SECONDS = 1.0  # A longer wait for jobs is logged.

# An error travels as a value, because asyncio's futures refuse to carry a StopIteration.
_Outcome = concurrent.futures.Future[tuple[object, BaseException | None]]

log = logging.getLogger("swarmgate")


class JobThreads:
    """One worker's threads, one for each job. A pool would deadlock once all of it waited for delegated jobs."""

    def __init__(self, threads_max: int) -> None:
        self._threads_max = threads_max
        self._free_threads = threading.Semaphore(threads_max)

    async def call(self, work: Callable[[], object]) -> object:
        """If this is cancelled, the thread runs on, and its outcome is dropped."""
        outcome = _Outcome()
        outcome.set_running_or_notify_cancel()

        def do_work() -> None:
            try:
                outcome.set_result((work(), None))
            except BaseException as error:
                outcome.set_result((None, error))

        if not self._free_threads.acquire(blocking=False):
            raise SwarmgateError(f"{self._threads_max:,} jobs are still running in this worker's threads.")
        _awaited_at_exit[outcome] = self
        outcome.add_done_callback(self._forget)
        try:
            # Python's own wait for a thread that is no daemon is silent, and cannot be called off.
            threading.Thread(
                target=contextvars.copy_context().run, args=[do_work], name="swarmgate-job", daemon=True
            ).start()
        except RuntimeError as refusal:
            outcome.set_result((None, refusal))
        value, error = await asyncio.wrap_future(outcome)
        if error is not None:
            raise error
        return value

    def abandon(self) -> None:
        """The program's exit will not wait for the threads that run now."""
        for outcome, owner in _awaited_at_exit.copy().items():
            if owner is self:
                _awaited_at_exit.pop(outcome, None)

    def _forget(self, outcome: _Outcome) -> None:
        _awaited_at_exit.pop(outcome, None)
        self._free_threads.release()


_awaited_at_exit: dict[_Outcome, JobThreads] = {}


def _wait_at_exit() -> None:
    """The exit must not stop a function halfway through a write, unless the user says so."""
    with suppress(KeyboardInterrupt):
        if running := concurrent.futures.wait(_awaited_at_exit.copy(), QUIET_WAIT_SECONDS).not_done:
            log.warning("The exit waits for %d job(s) in workers' threads. Press Ctrl-C to exit now.", len(running))
            concurrent.futures.wait(running)


atexit.register(_wait_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_awaited_at_exit.clear)  # The threads are not in the child.
