"""The Cognitive Pressure Index: 0.0 idle to 1.0 saturated. It rises at once and falls smoothly."""

import math
from enum import StrEnum

from msgspec import Struct

BUSY_SLOTS = 0.4  # what full slots alone read: below `yield`, since a busy service is not a congested one
REPORT_TTL_SECONDS = 10.0
_FALL_SECONDS = 2.0
_SAMPLE_FADE_SECONDS = 5.0
_REPORTED_DEPTH_MAX = 100  # where a reported queue reads 1.0, unless the config says
_SLOWDOWN_MAX = 8.0  # times the normal latency
_SLOWDOWN_SECONDS_MIN = 0.5  # less than this on top of normal is jitter, however fast the service


class Advice(StrEnum):
    NORMAL = "normal"
    YIELD = "yield"
    STEP_DOWN = "step-down"
    BUFFER = "buffer"
    PRUNE = "prune"


class Thresholds(Struct, frozen=True):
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


class PressureScale(Struct, frozen=True):
    """Where each signal reads 1.0."""

    max_wait_seconds: float = 20.0  # used where no `max_latency_seconds` is given
    max_latency_seconds: float | None = None
    max_queue_depth: float | None = None
    weights: tuple[float, float] | None = None  # of queue and latency: their sum takes the place of the worst


class LoadReport(Struct, frozen=True):
    """A service's own word on its load."""

    pressure: float = 0.0
    queue_depth: float = 0.0
    latency_seconds: float = 0.0


_NO_REPORT = LoadReport()


class TaskPressure(Struct):
    pressure: float
    advice: Advice
    waiting: int  # calls of the task, and of those beneath it


class Smoothed:
    def __init__(self) -> None:
        self._value = 0.0
        self._at = -math.inf

    def follow(self, signal: float, now: float, fall_seconds: float = _FALL_SECONDS) -> float:
        signal = min(1.0, signal)
        if signal < self._value:
            signal += (self._value - signal) * math.exp((self._at - now) / fall_seconds)
        self._value, self._at = signal, now
        return signal


class Symptoms:
    """What calls and reports show of a service: its latency, its errors and its own queue."""

    def __init__(self) -> None:
        self._recent_seconds = 0.0
        self._recent_pace = 0.0
        self._normal_pace = 0.0
        self._error_rate = 0.0
        self._sampled_at = -math.inf
        self._report = _NO_REPORT
        self._reported_at = -math.inf

    def timed(self, seconds: float, pace: float, now: float) -> None:
        """`pace` is the latency for a standard amount of work, so that a long answer does not look slow."""
        if not self._normal_pace:
            self._normal_pace, self._recent_pace, self._recent_seconds = pace, pace, seconds
        self._normal_pace += (pace - self._normal_pace) * (0.002 if pace > 2 * self._normal_pace else 0.05)
        self._recent_pace += (pace - self._recent_pace) * 0.25
        self._recent_seconds += (seconds - self._recent_seconds) * 0.25
        self._error_rate *= 0.9 * self._freshness(now)
        self._sampled_at = now

    def failed(self, now: float) -> None:
        self._error_rate = 0.9 * self._error_rate * self._freshness(now) + 0.1
        self._sampled_at = now

    def report(self, report: LoadReport, now: float) -> None:
        self._report, self._reported_at = report, now

    def strain(self, scale: PressureScale, waiting: int, wait_seconds: float, busy: float, now: float) -> float:
        freshness = self._freshness(now)
        report = self._report if now - self._reported_at < REPORT_TTL_SECONDS else _NO_REPORT
        worst = max(self._error_rate * freshness, report.pressure)
        if scale.max_queue_depth:
            depth_signal = (waiting + report.queue_depth) / scale.max_queue_depth
        else:  # our own queue shows in the wait
            depth_signal = report.queue_depth / _REPORTED_DEPTH_MAX
        measured_seconds = self._recent_seconds * freshness if scale.max_latency_seconds else 0.0
        latency_seconds = wait_seconds + max(measured_seconds, report.latency_seconds)
        latency_signal = latency_seconds / (scale.max_latency_seconds or scale.max_wait_seconds)
        if scale.weights:
            return max(worst, scale.weights[0] * min(1.0, depth_signal) + scale.weights[1] * min(1.0, latency_signal))
        return max(worst, depth_signal, latency_signal, BUSY_SLOTS * busy, self._slowdown() * freshness)

    def _slowdown(self) -> float:
        excess = self._recent_pace - self._normal_pace
        return min(1.0, excess / max(_SLOWDOWN_SECONDS_MIN, self._normal_pace * (_SLOWDOWN_MAX - 1)))

    def _freshness(self, now: float) -> float:
        """Evidence counts in full for a second, then fades: a service that nobody calls is not under pressure."""
        age_seconds = now - self._sampled_at - 1
        return 1.0 if age_seconds <= 0 else math.exp(-age_seconds / _SAMPLE_FADE_SECONDS)
