"""The two kinds of time. The simulator hands in its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Clock:
    now: Callable[[], float] = time.monotonic  # for waits and rates
    wall: Callable[[], float] = time.time  # for records, budget periods, and what other nodes read
