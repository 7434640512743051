"""Whether a service is down, and which calls are kept from it meanwhile. A 429 is never an outage."""

import math
from dataclasses import dataclass, field

from swarmgate.core import tuning
from swarmgate.core.endings import Ending
from swarmgate.core.health.attempts import FAILED, LIMITED, THROTTLED, AttemptLog, Origin, SentAttempt
from swarmgate.core.health.witnesses import Witnesses
from swarmgate.core.refusal import Reason, Refusal

FAILURES_TO_TRIP = 5
STREAK_SECONDS_MIN = 1.0  # Errors come back faster than answers, so several at the same moment say little.
# These last until somebody acts, and the service's own reply says best what to do.
LASTING = (Ending.OUT_OF_MONEY, Ending.NOT_SERVED, Ending.NO_CREDENTIAL)
LASTING_PROBE_SECONDS = 30.0
_REPEAT_SECONDS = 60.0


class ServiceDown(Refusal):
    """The breaker's refusal."""

    def __init__(self, message: str, retry_after_seconds: float | None, outage: "Outage") -> None:
        super().__init__(Reason.UNAVAILABLE, message, retry_after_seconds)
        self.cause = outage.cause
        self.is_repeat = outage.is_repeat


@dataclass(slots=True)
class Outage:
    """A run of failures with no acceptance among them, and the calls that they struck."""

    began_at: float
    cause: Ending
    failures: int = 0
    last_sent_at: float = -math.inf  # Of the failed attempts.
    quick_seconds: float = 0.0  # An attempt that has not failed by then has been accepted.
    probed_at: float = 0.0
    is_repeat: bool = False  # Calls have been accepted between it and another just before.
    witnesses: Witnesses = field(default_factory=Witnesses)

    def add(self, sent: SentAttempt) -> None:
        self.failures += 1
        self.last_sent_at = max(self.last_sent_at, sent.at)
        self.witnesses.add(sent.origin)

    @property
    def next_probe_at(self) -> float:
        """Probes go by the clock, so one that hangs or is cancelled cannot keep the service down."""
        if self.cause in LASTING:
            return self.probed_at + LASTING_PROBE_SECONDS
        return self.probed_at + probe_gap_seconds(self.probed_at - self.began_at)


def probe_gap_seconds(seconds_so_far: float) -> float:
    """The time between two probes, in an outage or a pause that has lasted this long."""
    return min(tuning.PROBE_GAP_SECONDS_MAX, max(tuning.PROBE_GAP_SECONDS_MIN, seconds_so_far / 2))


def quick_seconds_after(refused: SentAttempt, now: float) -> float:
    """How soon another attempt would have been refused too, going by one that just has been."""
    return max(tuning.PROBE_GAP_SECONDS_MIN, 1.5 * (now - refused.at))


class Breaker:
    """Declares an outage after several failures in a row, and ends it when any later attempt is accepted."""

    def __init__(self, attempts: AttemptLog) -> None:
        self._attempts = attempts
        self._outage: Outage | None = None
        self._was_down_at = -math.inf
        self._streak_began_at = 0.0
        self._first_sent_at = -math.inf  # Of the attempt whose failure began the streak.

    def outage(self, now: float) -> Outage | None:
        outage = self._outage
        if outage is None:
            return None
        accepted = self._attempts.latest_accepted(outage.quick_seconds, now)
        return None if accepted and accepted.at > outage.last_sent_at else outage

    def note_alive(self, sent: SentAttempt) -> None:
        """The service has answered, if only with a 429. A call from before the outage says nothing about now."""
        if self._outage and sent.at >= self._outage.last_sent_at:
            self._outage = None

    def note_failure(self, sent: SentAttempt, ending: Ending, now: float) -> None:
        self._outage = self.outage(now)
        if self._outage:
            self._outage.add(sent)
        else:
            self._outage = self._new_outage(sent, ending, now)
        if outage := self._outage:
            self._was_down_at = now
            outage.cause = ending
            outage.quick_seconds = max(outage.quick_seconds, quick_seconds_after(sent, now))

    def turns_away(self, origin: Origin, now: float, *, has_alternative: bool, insists: bool) -> bool:
        """Whether the outage holds this call, probes apart. A call that can go elsewhere loses nothing by that."""
        outage = self.outage(now)
        if outage is None or not outage.witnesses.include(origin):
            return False
        return has_alternative or not (insists or outage.cause in LASTING)

    def is_time_to_probe(self, now: float) -> bool:
        outage = self.outage(now)
        return outage is None or now >= outage.next_probe_at

    def admit_probe(self, name: str, now: float) -> None:
        """Raises Refusal, unless it is time for a probe."""
        if not self.is_time_to_probe(now):
            raise self.refusal(name, now)
        if self._outage:
            self._outage.probed_at = now

    def refusal(self, name: str, now: float) -> Refusal:
        outage = self._outage
        assert outage is not None
        seconds = max(0.1, outage.next_probe_at - now)
        if outage.cause is Ending.OUT_OF_MONEY:
            cause = f"{name} says that the account's money or daily quota is used up"
            return ServiceDown(f"{cause}. Add credit; the next try is in {math.ceil(seconds)} s.", None, outage)
        return ServiceDown(f"{name} is failing. Retry in {math.ceil(seconds)} s.", seconds, outage)

    def _new_outage(self, sent: SentAttempt, ending: Ending, now: float) -> Outage | None:
        streak = []
        broken_at = -math.inf
        quick_seconds = quick_seconds_after(sent, now)
        for each in self._attempts.newest_first():
            if each.fate is FAILED:
                streak.append(each)
            elif each.fate in (THROTTLED, LIMITED) or each.was_accepted(quick_seconds, now):
                broken_at = each.at
                break
        if len(streak) <= 1 or broken_at >= self._first_sent_at:
            self._streak_began_at = now
            self._first_sent_at = sent.at
        has_lasted = len(streak) >= FAILURES_TO_TRIP and now - self._streak_began_at >= STREAK_SECONDS_MIN
        # A provider that says so needs no second witness. Calls unlike this one are still let through.
        if not (has_lasted or (streak and ending is Ending.OUT_OF_MONEY)):
            return None
        outage = Outage(now, ending, probed_at=now, is_repeat=now - self._was_down_at < _REPEAT_SECONDS)
        for each in streak:
            outage.add(each)
        return outage
