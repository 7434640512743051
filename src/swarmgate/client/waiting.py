"""What happens around each gated call of a task: the hooks for a long park, and for what the reply says."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Self

from swarmgate.client.errors import Pruned, SwarmgateError
from swarmgate.client.link import Link
from swarmgate.client.tasks import Hooks, caller_of, current_task, hooks_of, note_pruned, note_reading, task
from swarmgate.core.advice import TaskPressure

_LOOK_SECONDS_MIN = 0.05
_in_on_park = ContextVar("swarmgate_in_on_park", default=False)  # the hook's own calls must not wait for the hook


class Waiting:
    """A block, with `with` or `async with`, in which one call goes to its gate and is answered."""

    def __init__(self, link: Link) -> None:
        self.task = current_task()
        self._link = link
        self._loop: asyncio.AbstractEventLoop | None = None  # the caller's, if it is async
        parking = (hooks for hooks in hooks_of(self.task) if hooks.on_park)
        self._hooks = None if _in_on_park.get() else next(parking, None)
        self._watch: concurrent.futures.Future[None] | None = None
        self._gate, self._over = "", False
        self._reading: TaskPressure | None = None

    def hear(self, gate: str, reading: TaskPressure | None) -> None:
        """The task's hooks are told as the block ends, once its context is back."""
        self._gate, self._reading = gate, reading

    def __enter__(self) -> Self:
        self._watch = self._link.start(self._park_when_due(self._hooks)) if self._hooks else None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if parked := self._end(error):
            awaited_sync(self._link, [self._resume(parked.result())])
        awaited_sync(self._link, note_reading(self.task, self._gate, self._reading))

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if parked := self._end(error):
            await awaited([self._resume(await asyncio.wrap_future(parked))])
        await awaited(note_reading(self.task, self._gate, self._reading))

    def _resume(self, saved: object) -> Any:
        return self._hooks.on_resume(saved) if self._hooks and self._hooks.on_resume else None

    def _end(self, error: BaseException | None) -> "concurrent.futures.Future[Any] | None":
        """The first call to go on restores the context for all of them."""
        if isinstance(error, Pruned):
            note_pruned(self.task)
        if not (self._watch and (hooks := self._hooks)):
            return None
        self._watch.cancel()
        with hooks.lock:
            self._over, parked, hooks.parked = True, hooks.parked, None
        return parked

    async def _park_when_due(self, hooks: Hooks) -> None:
        # From here a call that waits looks just like one that runs, so the gate is asked.
        while True:
            await asyncio.sleep(max(_LOOK_SECONDS_MIN, hooks.park_after_seconds))
            with suppress(SwarmgateError):
                if (await self._link.gates.pressure(caller_of(self.task), [])).waiting:
                    break
        with hooks.lock:
            if not self._over and hooks.parked is None:
                hooks.parked = asyncio.run_coroutine_threadsafe(self._park(hooks), self._loop or self._link.loop)

    async def _park(self, hooks: Hooks) -> Any:
        """As a child task, which can borrow the slot that the parked call gets meanwhile."""
        assert hooks.on_park is not None
        _in_on_park.set(True)
        with task("on-park"):
            saved = hooks.on_park() if self._loop else await asyncio.to_thread(hooks.on_park)
            return await saved if inspect.isawaitable(saved) else saved


async def awaited(returned: Iterable[Any]) -> None:
    for value in returned:
        if inspect.isawaitable(value):
            await value


def awaited_sync(link: Link, returned: list[Any]) -> None:
    """A thread has no loop of its own for async hooks."""
    if any(map(inspect.isawaitable, returned)):
        link.run_sync(awaited(returned))
