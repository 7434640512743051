"""What is said about pressure: the advice that callers get, and the reports that tools send."""

import math
from enum import StrEnum

from msgspec import Struct

REPORT_TTL_SECONDS = 10.0


class Advice(StrEnum):
    """What a caller should do at some pressure."""

    NORMAL = "normal"
    YIELD = "yield"
    STEP_DOWN = "step-down"
    BUFFER = "buffer"
    PRUNE = "prune"


class Thresholds(Struct, frozen=True):
    """The pressure from which each advice is given."""

    yield_: float = 0.5
    step_down: float = 0.7
    buffer: float = 0.85
    prune: float = 0.95

    def advice(self, pressure: float) -> Advice:
        if pressure < self.yield_:
            return Advice.NORMAL
        if pressure < self.step_down:
            return Advice.YIELD
        if pressure < self.buffer:
            return Advice.STEP_DOWN
        return Advice.BUFFER if pressure < self.prune else Advice.PRUNE


ALWAYS_NORMAL = Thresholds(math.inf, math.inf, math.inf, math.inf)


class LoadReport(Struct, frozen=True):
    """What a service says about its own load."""

    pressure: float = 0.0
    queue_depth: float = 0.0
    latency_seconds: float = 0.0


class TaskPressure(Struct):
    """The pressure that a task meets. `waiting` counts its calls that wait at a gate, and those of its descendants."""

    pressure: float
    advice: Advice
    waiting: int
