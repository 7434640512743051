"""What happens around each gated call of a task: the hooks for a long park, and for what the reply says."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.link import Link
from swarmgate.client.tasks import Hooks, caller_of, current_task, hooks_of, note_pruned, note_reading
from swarmgate.core.pressure import TaskPressure

_LOOK_SECONDS_MIN = 0.05


class Waiting:
    """Made as a call leaves. One of its `over` methods must follow, however the call ends."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop | None) -> None:
        self.task = current_task()
        self._link, self._loop = link, loop
        self._hooks = next((hooks for hooks in hooks_of(self.task) if hooks.on_park), None)
        self._watch = link.start(self._park_when_due(self._hooks)) if self._hooks else None
        self._over = False

    def heard(self, gate: str, reading: TaskPressure | None, *, pruned: bool = False) -> list[Any]:
        if pruned:
            note_pruned(self.task)
        return note_reading(self.task, gate, reading) if reading else []

    async def over(self) -> None:
        if self._hooks and (parked := self._end(self._hooks)):
            saved = await asyncio.wrap_future(parked)
            if self._hooks.on_resume:
                await awaited([self._hooks.on_resume(saved)])

    def over_sync(self) -> None:
        if self._hooks and (parked := self._end(self._hooks)):
            saved = parked.result()
            if self._hooks.on_resume:
                self._hooks.on_resume(saved)

    def _end(self, hooks: Hooks) -> "concurrent.futures.Future[Any] | None":
        """The first call to go on restores the context for all of them."""
        assert self._watch is not None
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
        assert hooks.on_park is not None
        saved = hooks.on_park() if self._loop else await asyncio.to_thread(hooks.on_park)
        return await saved if inspect.isawaitable(saved) else saved


async def awaited(returned: Iterable[Any]) -> None:
    for value in returned:
        if inspect.isawaitable(value):
            await value
