"""What calls and reports show of a service: its latency, its errors and its own queue."""

import math
from dataclasses import dataclass

from swarmgate.core import tuning
from swarmgate.core.advice import REPORT_TTL_SECONDS, LoadReport
from swarmgate.core.gate.policy import PressureScale

_FRESH_SECONDS = 1.0  # A sample counts in full for this long.
_FADE_SECONDS = 5.0  # Then it fades over this time: a service that nobody calls is not under pressure.
_RECENT_WEIGHT = 0.25  # Of each new sample, in the recent means.
_NORMAL_WEIGHT = 0.05  # Of each new sample, in the normal latency.
_NORMAL_WEIGHT_WHEN_SLOW = 0.002  # A slowdown must not soon pass for normal.
_ERROR_WEIGHT = 0.1
_REPORTED_DEPTH_MAX = 100  # Where a reported queue reads 1.0, unless the config says.
_SLOWDOWN_SECONDS_MIN = 0.5  # Less than this on top of normal is jitter, however fast the service is.
_PATHS_MAX = 64
_NO_REPORT = LoadReport()


@dataclass(slots=True)
class _PathLatency:
    """One path's unit latency: the time for one standard amount of work, so that a long answer does not look slow."""

    normal: float
    recent: float

    def add(self, latency: float) -> None:
        normal_weight = _NORMAL_WEIGHT_WHEN_SLOW if latency > 2 * self.normal else _NORMAL_WEIGHT
        self.normal += (latency - self.normal) * normal_weight
        self.recent += (latency - self.recent) * _RECENT_WEIGHT

    def slowdown(self) -> float:
        excess_max = max(_SLOWDOWN_SECONDS_MIN, self.normal * (tuning.SLOWDOWN_MAX - 1))
        return min(1.0, (self.recent - self.normal) / excess_max)


class ServiceSignals:
    """Recent means of one service's behaviour, as this node has seen it. Each path is compared only with itself."""

    def __init__(self) -> None:
        self._recent_seconds = 0.0
        self._paths: dict[str, _PathLatency] = {}  # The one that answered last comes last.
        self._slowdown = 0.0
        self._error_rate = 0.0
        self._sampled_at = -math.inf
        self._report = _NO_REPORT
        self._reported_at = -math.inf

    def note_answer(self, path: str, seconds: float, unit_latency: float, now: float) -> None:
        if not self._paths:
            self._recent_seconds = seconds
        latency = self._paths.pop(path, None) or _PathLatency(unit_latency, unit_latency)
        latency.add(unit_latency)
        self._paths[path] = latency
        if len(self._paths) > _PATHS_MAX:
            del self._paths[next(iter(self._paths))]
        self._slowdown = latency.slowdown()
        self._recent_seconds += (seconds - self._recent_seconds) * _RECENT_WEIGHT
        self._error_rate *= (1 - _ERROR_WEIGHT) * self._freshness(now)
        self._sampled_at = now

    def note_failure(self, now: float) -> None:
        self._error_rate = (1 - _ERROR_WEIGHT) * self._error_rate * self._freshness(now) + _ERROR_WEIGHT
        self._sampled_at = now

    def note_report(self, report: LoadReport, now: float) -> None:
        self._report = report
        self._reported_at = now

    def normal_latency(self, path: str) -> float | None:
        latency = self._paths.get(path)
        return latency.normal if latency else None

    def error_rate(self, now: float) -> float:
        return self._error_rate * self._freshness(now)

    def strain(self, scale: PressureScale, waiting: int, wait_seconds: float, busy: float, now: float) -> float:
        """The pressure from all but quotas and errors. `busy` is the share of the slots that is in use."""
        seconds_expired = now - self._reported_at - REPORT_TTL_SECONDS
        if seconds_expired < 0:
            return self._strain_with(self._report, scale, waiting, wait_seconds, busy, now)
        strain = self._strain_with(_NO_REPORT, scale, waiting, wait_seconds, busy, now)
        if self._report is _NO_REPORT:
            return strain
        # Nothing happens at the gate when a report expires, so its pressure has to fall smoothly by itself.
        reported = min(1.0, self._strain_with(self._report, scale, waiting, wait_seconds, busy, now))
        return max(strain, reported * math.exp(-seconds_expired / tuning.STRAIN_FALL_SECONDS))

    def _strain_with(
        self, report: LoadReport, scale: PressureScale, waiting: int, wait_seconds: float, busy: float, now: float
    ) -> float:
        freshness = self._freshness(now)
        if scale.max_queue_depth:
            depth_signal = (waiting + report.queue_depth) / scale.max_queue_depth
        else:  # Our own queue shows in the wait.
            depth_signal = report.queue_depth / _REPORTED_DEPTH_MAX
        measured_seconds = self._recent_seconds * freshness if scale.max_latency_seconds else 0.0
        latency_seconds = wait_seconds + max(measured_seconds, report.latency_seconds)
        latency_signal = latency_seconds / (scale.max_latency_seconds or scale.max_wait_seconds)
        if scale.weights:
            depth_weight, latency_weight = scale.weights
            load = depth_weight * min(1.0, depth_signal) + latency_weight * min(1.0, latency_signal)
        else:
            load = max(depth_signal, latency_signal, tuning.BUSY_SLOTS_PRESSURE * busy, self._slowdown * freshness)
        return max(load, report.pressure)

    def _freshness(self, now: float) -> float:
        seconds_fading = now - self._sampled_at - _FRESH_SECONDS
        return 1.0 if seconds_fading <= 0 else math.exp(-seconds_fading / _FADE_SECONDS)
