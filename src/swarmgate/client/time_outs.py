"""Tells whether a task is being cancelled because a time-out around it has run out.

Code inside `asyncio.timeout` or `asyncio.wait_for` sees only a CancelledError, just as if its task had been
cancelled for any other reason. The TimeoutError is raised further out, after a guard's block has ended. asyncio has
no way to ask for the reason, so this module looks for the time-out itself. It only reads, and it answers no unless
it finds one that has run out.

It finds the time-outs of the task itself. It does not find one around a parent task, as around a `gather`.
"""

import asyncio
import gc
import sys
from collections.abc import Iterator
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any

_SUSPENDABLE = (CoroutineType, AsyncGeneratorType, GeneratorType)


class EnclosingTimeOuts:
    """The time-outs around the code that makes this object."""

    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self._wait_for_futures = _wait_for_futures(self._task)

    async def have_run_out(self) -> bool:
        """Call this from another task, while the first one waits for the answer."""
        if any(future.done() and not future.cancelled() for future in self._wait_for_futures):
            return True
        if self._task is None:
            return False
        # Only a suspended coroutine shows what it holds, and an eager task starts before its maker is suspended.
        await asyncio.sleep(0)
        return any(_holds_expiring_timeout(coroutine) for coroutine in _await_chain(self._task.get_coro()))


def _wait_for_futures(task: "asyncio.Task[Any] | None") -> "list[asyncio.Future[Any]]":
    """The futures on which calls of `wait_for` wait for this task, on Python 3.11.

    There, `wait_for` runs its argument as a task of its own, and waits on a future that the task's end or a timer
    completes. If that future has a result while the task still runs, it was the timer. The future can be found only
    before that happens. From Python 3.12, `wait_for` uses `asyncio.timeout`.
    """
    if sys.version_info >= (3, 12):
        return []
    release_waiter = getattr(asyncio.tasks, "_release_waiter", None)
    callbacks = getattr(task, "_callbacks", None)
    if not release_waiter or not callbacks:
        return []
    return [callback.args[0] for callback, _ in callbacks if getattr(callback, "func", None) is release_waiter]


def _await_chain(awaitable: object) -> Iterator[object]:
    """A suspended coroutine, the one that it awaits, and so on inwards."""
    while awaitable is not None and not asyncio.isfuture(awaitable):
        yield awaitable
        if isinstance(awaitable, CoroutineType):
            awaitable = awaitable.cr_await
        elif isinstance(awaitable, AsyncGeneratorType):
            awaitable = awaitable.ag_await
        elif isinstance(awaitable, GeneratorType):
            awaitable = awaitable.gi_yieldfrom
        else:
            # One step of an async generator is a wrapper with no attribute that names the generator.
            awaitable = next((held for held in gc.get_referents(awaitable) if isinstance(held, _SUSPENDABLE)), None)


def _holds_expiring_timeout(coroutine: object) -> bool:
    """An `async with` keeps its manager, or the manager's bound `__aexit__`, where only `gc` can see it."""
    for held in gc.get_referents(coroutine):
        manager = held.__self__ if type(held) is MethodType else held
        # `expired()` is also true of a time-out whose block ended long ago, which a variable may still hold.
        if type(manager) is asyncio.Timeout and "[expiring]" in repr(manager):
            return True
    return False
