"""The two kinds of time. The simulator hands in its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Clock:
    """Where a node reads the time."""

    now: Callable[[], float] = time.monotonic  # For waits and rates.
    wall: Callable[[], float] = time.time  # For records, budget periods, and what other nodes read.
