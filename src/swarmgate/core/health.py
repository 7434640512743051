"""Whether a service is worth calling at all, and whether a failed call is worth sending again."""

import math
from enum import Enum, auto

from swarmgate.core.refusal import Reason, Refusal

FAILURES_TO_TRIP = 5
STREAK_SECONDS_MIN = 1.0
PROBE_INTERVAL_SECONDS = 1.0
OUT_OF_MONEY_PROBE_INTERVAL_SECONDS = 30.0
RETRIES_SAVED_MAX = 10.0
RETRIES_PER_SUCCESS = 0.2


class BreakerState(Enum):
    """Whether calls are let through. In the last two states only probes are."""

    UP = auto()
    DOWN = auto()
    OUT_OF_MONEY = auto()


UP, DOWN, OUT_OF_MONEY = BreakerState


class Breaker:
    """After a few failures in a row a service is down. One call at a time then finds out whether it is back."""

    def __init__(self) -> None:
        self.state = UP
        self._failures_in_a_row = 0
        self._streak_began_at = 0.0
        self._next_probe_at = 0.0

    @property
    def is_down(self) -> bool:
        return self.state is not UP

    def note_success(self) -> None:
        self.state = UP
        self._failures_in_a_row = 0

    def note_failure(self, now: float, *, out_of_money: bool = False) -> None:
        if not self._failures_in_a_row:
            self._streak_began_at = now
        self._failures_in_a_row += 1
        # Errors come back faster than answers, so several at the same moment say little.
        has_lasted = now - self._streak_began_at >= STREAK_SECONDS_MIN
        if out_of_money:
            self.state = OUT_OF_MONEY
        elif self.is_down or (self._failures_in_a_row >= FAILURES_TO_TRIP and has_lasted):
            self.state = DOWN
        self._schedule_probe(now)

    def would_admit(self, now: float) -> bool:
        return not self.is_down or now >= self._next_probe_at

    def admit(self, name: str, now: float) -> None:
        """Raises Refusal, unless the service is up or it is time for a probe."""
        if not self.would_admit(now):
            raise self.refusal(name, now)
        # Probes go by the clock, so one that hangs or is cancelled cannot keep the service down.
        self._schedule_probe(now)

    def refusal(self, name: str, now: float) -> Refusal:
        seconds = max(0.1, self._next_probe_at - now)
        if self.state is OUT_OF_MONEY:
            cause = f"{name} says that the account's money or daily quota is used up"
            return Refusal(Reason.UNAVAILABLE, f"{cause}. Add credit; the next try is in {math.ceil(seconds)} s.")
        return Refusal(Reason.UNAVAILABLE, f"{name} is failing. Retry in {math.ceil(seconds)} s.", seconds)

    def _schedule_probe(self, now: float) -> None:
        out_of_money = self.state is OUT_OF_MONEY
        self._next_probe_at = now + (OUT_OF_MONEY_PROBE_INTERVAL_SECONDS if out_of_money else PROBE_INTERVAL_SECONDS)


class RetryAllowance:
    """Retries as a share of successes, so that an outage is not met with three times the traffic."""

    def __init__(self) -> None:
        self._saved = RETRIES_SAVED_MAX

    def earn(self) -> None:
        self._saved = min(RETRIES_SAVED_MAX, self._saved + RETRIES_PER_SUCCESS)

    def spend(self) -> bool:
        """Take one retry, if there is one."""
        if self._saved < 1:
            return False
        self._saved -= 1
        return True
