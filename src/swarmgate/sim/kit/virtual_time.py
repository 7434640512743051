"""An event loop that never sleeps: when every task is blocked, its clock jumps to the next timer.

Hours of simulated traffic thus take seconds, and give the same figures on every machine. No real I/O works in it.
"""

import asyncio
import math
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from swarmgate.core.clock import Clock

T = TypeVar("T")

EPOCH = 1_800_000_000.0  # the wall-clock time at which every simulation begins


class Stalled(Exception):
    """Every task waits and no timer is set, so the simulation is deadlocked."""


class _JumpingSelector(selectors.SelectSelector):
    """Holds the virtual time. Where a real selector would sleep until the next timer, this one adds to that time."""

    def __init__(self, between_events: Callable[[], None] | None) -> None:
        super().__init__()
        self.now = 0.0
        self._between_events = between_events

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._between_events:
            try:
                self._between_events()
            except Exception:
                self._between_events = None  # The loop must run once more, so that its tasks can be cancelled.
                raise
        if timeout is None:
            raise Stalled
        self.now += timeout
        # asyncio runs the timers that are due before a nanosecond from now. After 194 days a float is too coarse to
        # hold that nanosecond, and a timer that is due exactly now would never run.
        if self.now + 1e-9 == self.now:
            self.now = math.nextafter(self.now, math.inf)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop in virtual time. It calls `between_events` on each pass, which lets a test check invariants."""

    def __init__(self, between_events: Callable[[], None] | None = None) -> None:
        self._jumping_selector = _JumpingSelector(between_events)
        super().__init__(self._jumping_selector)

    def time(self) -> float:
        return self._jumping_selector.now


def run(main: Coroutine[Any, Any, T], between_events: Callable[[], None] | None = None) -> T:
    """Like `asyncio.run`, but in virtual time that starts at 0. Raises Stalled."""
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(between_events)) as runner:
        return runner.run(main)


def now() -> float:
    """The running loop's time in seconds, whether that loop is virtual or real."""
    return asyncio.get_running_loop().time()


def clock() -> Clock:
    """A clock for a node, whose monotonic time and wall time both follow the running loop."""
    loop_time = asyncio.get_running_loop().time
    return Clock(loop_time, lambda: EPOCH + loop_time())
