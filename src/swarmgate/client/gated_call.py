"""Calls a task's hooks around each of its gated calls: when the call waits long, and when its reply brings advice."""

import asyncio
import concurrent.futures
import inspect
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Self

from swarmgate.client.errors import Pruned, SwarmgateError
from swarmgate.client.hooks import Hooks, await_hook_results, await_hook_results_sync
from swarmgate.client.link import Link
from swarmgate.client.task_state import (
    TaskInternals,
    caller_of,
    current_task,
    record_pressure,
    record_pruning,
    with_ancestors,
)
from swarmgate.client.tasks import task
from swarmgate.core.advice import TaskPressure

_PARK_CHECK_SECONDS_MIN = 0.05
_inside_on_park = ContextVar("swarmgate_inside_on_park", default=False)


class GatedCall:
    """A block, with `with` or `async with`, in which one call of the current task goes to its gate and is answered.

    If the call waits long, the task is parked: `on_park` is called. As the block ends, `on_resume` is called if the
    task is parked, and then `on_advice` if the reply has changed the task's advice.
    """

    def __init__(self, link: Link) -> None:
        self.task = current_task()
        self._link = link
        self._park_hooks = _nearest_park_hooks(self.task)
        self._park_timer: concurrent.futures.Future[None] | None = None
        self._caller_loop: asyncio.AbstractEventLoop | None = None  # None when the caller is a plain thread
        self._has_ended = False
        self._gate_name = ""
        self._pressure: TaskPressure | None = None

    def note_pressure(self, gate_name: str, pressure: TaskPressure | None) -> None:
        """Keep the reply's pressure until the block ends, so that `on_advice` comes after `on_resume`."""
        self._gate_name = gate_name
        self._pressure = pressure

    def __enter__(self) -> Self:
        if self._park_hooks:
            self._park_timer = self._link.start(self._park_when_due(self._park_hooks))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        park_result = self._end(error)
        if park_result:
            await_hook_results_sync(self._link, [self._call_on_resume(park_result.result())])
        await_hook_results_sync(self._link, record_pressure(self.task, self._gate_name, self._pressure))

    async def __aenter__(self) -> Self:
        self._caller_loop = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        park_result = self._end(error)
        if park_result:
            saved = await asyncio.wrap_future(park_result)
            await await_hook_results([self._call_on_resume(saved)])
        await await_hook_results(record_pressure(self.task, self._gate_name, self._pressure))

    def _end(self, error: BaseException | None) -> "concurrent.futures.Future[Any] | None":
        """Returns the result of `on_park` if this call must resume the task. The first call to end does that."""
        if isinstance(error, Pruned):
            record_pruning(self.task)
        hooks = self._park_hooks
        if hooks is None or self._park_timer is None:
            return None
        self._park_timer.cancel()
        # The timer runs on another thread, and may be about to park the task although it has been cancelled.
        with hooks.park_lock:
            self._has_ended = True
            park_result = hooks.park_result
            hooks.park_result = None
        return park_result

    async def _park_when_due(self, hooks: Hooks) -> None:
        gates = self._link.gates
        while True:
            await asyncio.sleep(max(_PARK_CHECK_SECONDS_MIN, hooks.park_after_seconds))
            # To its caller, a call that waits at a gate looks just like one that runs. Only the gates can tell.
            with suppress(SwarmgateError):
                pressure = await gates.pressure(caller_of(self.task), [])
                if pressure.waiting:
                    break
        with hooks.park_lock:
            if not self._has_ended and hooks.park_result is None:
                loop = self._caller_loop or self._link.loop
                hooks.park_result = asyncio.run_coroutine_threadsafe(self._call_on_park(hooks), loop)

    async def _call_on_park(self, hooks: Hooks) -> Any:
        """The hook runs as a child task, so that it can borrow the slot that the parked call gets meanwhile."""
        assert hooks.on_park is not None
        _inside_on_park.set(True)
        with task("on-park"):
            saved = hooks.on_park() if self._caller_loop else await asyncio.to_thread(hooks.on_park)
            return await saved if inspect.isawaitable(saved) else saved

    def _call_on_resume(self, saved: object) -> Any:
        hooks = self._park_hooks
        return hooks.on_resume(saved) if hooks and hooks.on_resume else None


def _nearest_park_hooks(task_state: TaskInternals | None) -> Hooks | None:
    if _inside_on_park.get():  # The hook's own calls must not wait for the hook.
        return None
    for member in with_ancestors(task_state):
        if member.hooks.on_park:
            return member.hooks
    return None
