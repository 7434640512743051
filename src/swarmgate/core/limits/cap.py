"""A provider's cap on calls at once, inferred from 429s.

Refusals that come only at the peak of calls in flight show a cap. That may be chance, or the cap may be raised, so
now and then there is a trial in which a few more calls are let in. Each trial that succeeds doubles the next.
"""

import statistics

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.health.attempts import LIMITED, REFUSED, AttemptLog, SentAttempt

_ACCEPTED_ABOVE_SHARE_MAX = 0.02
_TRIAL_SLOTS_TO_LIFT = 8


class Cap(Struct, frozen=True, gc=False, array_like=True):
    """A cap, and its next trial."""

    slots: int
    trial_slots: int = 1  # How many more the trial lets in.
    wait_seconds: float = 0.0  # From when this was set until the trial.

    def after_failed_trial(self, calls_per_second: float) -> "Cap":
        """A trial costs a refusal and the slot that is kept for critical calls, so a slow provider gets fewer."""
        longest = min(60.0, max(tuning.CAP_TRIAL_SECONDS, tuning.CAP_TRIAL_CALLS / max(0.1, calls_per_second)))
        return Cap(self.slots, 1, min(longest, max(1.0, 3 * self.wait_seconds)))

    def after_accepting(self, slots: int) -> "Cap | None":
        """None once it has grown so far that it is taken to be gone."""
        trial_slots = 2 * self.trial_slots
        return None if trial_slots >= max(_TRIAL_SLOTS_TO_LIFT, slots) else Cap(slots, trial_slots)


def cap_shown_by(attempts: AttemptLog, since: float, calls_in_transit: float) -> Cap | None:
    """From the attempts after `since`. `calls_in_transit` end while a call is on its way, and make room for it."""
    refused_at_levels = []
    accepted_at_levels = []
    for sent, calls_inside in attempts.with_calls_inside():
        if sent.at < since:
            break
        if sent.fate is LIMITED:
            refused_at_levels.append(calls_inside)
        elif sent.fate not in REFUSED:
            accepted_at_levels.append(calls_inside)
    slots = statistics.median_high(refused_at_levels or [0])
    accepted_above = sum(level >= slots + round(calls_in_transit) for level in accepted_at_levels)
    is_the_peak = accepted_above <= _ACCEPTED_ABOVE_SHARE_MAX * len(accepted_at_levels)
    return Cap(slots) if slots >= 1 and is_the_peak else None


class CapTrial:
    """The attempts that this node has sent above the cap in one trial."""

    def __init__(self) -> None:
        self.attempts: list[SentAttempt] = []
        self._running: list[int] = []  # When each was sent, itself included.

    def add(self, sent: SentAttempt, running: int) -> None:
        self.attempts.append(sent)
        self._running.append(running)

    @property
    def has_failed(self) -> bool:
        """A few refusals among many acceptances are strays."""
        return 3 * sum(sent.fate in REFUSED for sent in self.attempts) > len(self.attempts)

    def most_accepted(self, quick_seconds: float, now: float) -> int:
        pairs = zip(self.attempts, self._running, strict=True)
        return max((running for sent, running in pairs if sent.was_accepted(quick_seconds, now)), default=0)
