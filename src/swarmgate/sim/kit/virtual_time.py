"""An event loop that never sleeps: when all is blocked, its clock jumps to the next timer."""

import asyncio
import math
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from swarmgate.core.clock import Clock

T = TypeVar("T")

EPOCH = 1_800_000_000.0


class Stalled(Exception):
    """Everything waits, and no timer is set: a deadlock."""


class _Jumps(selectors.SelectSelector):
    now = 0.0
    between_events: Callable[[], None] | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.between_events:
            self.between_events()
        if timeout is None:
            raise Stalled
        self.now += timeout
        # asyncio runs the timers that are due before a nanosecond from now. After 194 days, a float loses that.
        if self.now + 1e-9 == self.now:
            self.now = math.nextafter(self.now, math.inf)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, between_events: Callable[[], None] | None = None) -> None:
        self._jumps = _Jumps()
        self._jumps.between_events = between_events
        super().__init__(self._jumps)

    def time(self) -> float:
        return self._jumps.now


def run(main: Coroutine[Any, Any, T], between_events: Callable[[], None] | None = None) -> T:
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(between_events)) as runner:
        return runner.run(main)


def now() -> float:
    return asyncio.get_running_loop().time()


def clock() -> Clock:
    time = asyncio.get_running_loop().time
    return Clock(time, lambda: EPOCH + time())
