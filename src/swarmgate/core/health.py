"""How an attempt ended, whether to try again, and whether to try at all."""

import math
from enum import Enum, auto

from swarmgate.core.refusal import Reason, Refusal


class Verdict(Enum):
    ANSWERED = auto()
    REJECTED = auto()  # the caller's fault: the same call would fail again
    THROTTLED = auto()  # too fast
    EXHAUSTED = auto()  # out of money, or of the day's quota
    FAILED = auto()  # it may have arrived
    UNREACHED = auto()  # it certainly did not


FAILURES_TO_TRIP = 5
STREAK_SECONDS_MIN = 1.0
PROBE_INTERVAL_SECONDS = 1.0
EXHAUSTED_PROBE_INTERVAL_SECONDS = 30.0


class Breaker:
    """After a few failures in a row the service is down, and one call at a time finds out if it is back."""

    def __init__(self) -> None:
        self.down = False
        self.exhausted = False
        self._failures = 0
        self._streak_began_at = 0.0
        self._probe_at = 0.0

    def succeeded(self) -> None:
        self.down, self.exhausted, self._failures = False, False, 0

    def failed(self, now: float, *, exhausted: bool = False) -> None:
        if not self._failures:
            self._streak_began_at = now
        self._failures += 1
        self.exhausted = exhausted
        # Errors come back faster than answers, so a few at the same moment say little.
        lasting = self._failures >= FAILURES_TO_TRIP and now - self._streak_began_at >= STREAK_SECONDS_MIN
        if exhausted or lasting:
            self.down = True
            self._probe_at = now + self._interval_seconds

    def would_admit(self, now: float) -> bool:
        return not self.down or now >= self._probe_at

    def admit(self, name: str, now: float) -> None:
        if not self.would_admit(now):
            raise self.refusal(name, now)
        # Probes go by the clock, so one that hangs or is cancelled cannot keep the service down.
        self._probe_at = now + self._interval_seconds

    def refusal(self, name: str, now: float) -> Refusal:
        seconds = max(0.1, self._probe_at - now)
        if self.exhausted:
            cause = f"{name} says that the account's money or daily quota is used up"
            return Refusal(Reason.UNAVAILABLE, f"{cause}. Add credit; the next try is in {math.ceil(seconds)} s.")
        return Refusal(Reason.UNAVAILABLE, f"{name} is failing. Retry in {math.ceil(seconds)} s.", seconds)

    @property
    def _interval_seconds(self) -> float:
        return EXHAUSTED_PROBE_INTERVAL_SECONDS if self.exhausted else PROBE_INTERVAL_SECONDS


class RetryAllowance:
    """Retries as a share of successes, so that an outage is not met with three times the traffic."""

    SAVED_MAX = 10.0
    PER_SUCCESS = 0.2

    def __init__(self) -> None:
        self._saved = self.SAVED_MAX

    def earn(self) -> None:
        self._saved = min(self.SAVED_MAX, self._saved + self.PER_SUCCESS)

    def spend(self) -> bool:
        if self._saved < 1:
            return False
        self._saved -= 1
        return True
