"""A provider's cap on calls at once, inferred from 429s.

Refusals that come only at the peak of calls in flight show a cap. That may be chance, or the cap may be raised, so
now and then there is a trial in which a few more calls are let in. Each trial that succeeds doubles the next.
"""

import math
import statistics
from collections import deque

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.health.attempts import ATTEMPTS_KEPT, LIMITED, OPEN, REFUSED, AttemptLog, SentAttempt

_ACCEPTED_ABOVE_SHARE_MAX = 0.05
_ACCEPTANCES_TO_SHOW_A_PEAK = 20
_TRIAL_ATTEMPTS_KEPT = 16
_FIRST_WAIT_SECONDS = 1.0
_WAIT_GROWTH = 3.0
_SLOTS_TO_LOWER = 8
_TOP_SLOTS = 2  # The last that lower priorities may take, and the one that is kept.
_TRIAL_SLOTS_TO_LIFT = 4
_LUCK_MARGIN = 3.0


class Cap(Struct, frozen=True, gc=False, array_like=True):
    """A cap, and its next trial."""

    slots: int
    trial_slots: int = 1  # How many more the trial lets in.
    wait_seconds: float = 0.0  # From when the cap was set until the trial.

    @property
    def has_held(self) -> bool:
        """Whether several trials in a row have failed."""
        return self.wait_seconds > _FIRST_WAIT_SECONDS * _WAIT_GROWTH

    def after_failed_trial(self, refused_at_slots: int, calls_per_second: float) -> "Cap":
        """A trial costs a refusal and the slot that is kept for critical calls, so a slow provider gets fewer."""
        if refused_at_slots > self.slots:
            return Cap(refused_at_slots, 1, _FIRST_WAIT_SECONDS)
        longest = min(60.0, max(tuning.CAP_TRIAL_SECONDS, tuning.CAP_TRIAL_CALLS / max(0.1, calls_per_second)))
        return Cap(
            max(1, refused_at_slots), 1, min(longest, max(_FIRST_WAIT_SECONDS, _WAIT_GROWTH * self.wait_seconds))
        )

    def after_successful_trial(self, calls_in_transit: float) -> "Cap | None":
        """None once trials have gone further than luck can explain, so that the cap is taken to be gone."""
        needs_luck = calls_in_transit < tuning.CAP_LUCK_MAX
        if needs_luck and (self.trial_slots > 1 or not self.has_held):
            return None
        # A much larger trial would be a burst, which a rate limit refuses just as a cap would.
        beyond_luck = min(self.slots / 2, _LUCK_MARGIN * calls_in_transit)
        if self.trial_slots >= max(_TRIAL_SLOTS_TO_LIFT, beyond_luck):
            return None
        return Cap(self.slots, 2 * self.trial_slots, self.wait_seconds)


def cap_shown_by(attempts: AttemptLog, since: float, calls_in_transit: float) -> Cap | None:
    """From the attempts after `since`. `calls_in_transit` end while a call is on its way, and make room for it."""
    limited_at_levels = []
    levels_by_outcome: dict[bool, list[int]] = {True: [], False: []}  # By whether the attempt was refused.
    for sent, calls_inside in attempts.with_calls_inside():
        if sent.at < since and len(levels_by_outcome[False]) >= _ACCEPTANCES_TO_SHOW_A_PEAK:
            break
        levels_by_outcome[sent.fate in REFUSED].append(calls_inside)
        if sent.fate is LIMITED and sent.at >= since:
            limited_at_levels.append(calls_inside)
    slots = statistics.median_high(limited_at_levels or [0])
    probe_level = levels_by_outcome[False][0] if levels_by_outcome[False] else 0
    if slots < 1 or probe_level >= slots + math.ceil(calls_in_transit - tuning.CAP_LUCK_MAX):
        return None
    # A few get in at the cap by luck, when a call ends while they are on their way.
    lucky = sum(level >= slots + round(calls_in_transit) for level in levels_by_outcome[False])
    unlucky = sum(level >= slots for level in levels_by_outcome[True])
    is_the_peak = lucky <= max(_ACCEPTED_ABOVE_SHARE_MAX * len(levels_by_outcome[False]), unlucky / 2)
    return Cap(slots) if is_the_peak else None


def is_too_high(cap: Cap, attempts: AttemptLog) -> bool:
    """Whether its last slots are often refused, and the others hardly ever. Luck in a trial can have raised it."""
    if cap.slots < _SLOTS_TO_LOWER:
        return False
    at_the_top: list[bool] = []  # Whether each was refused.
    below: list[bool] = []
    for sent, calls_inside in attempts.with_calls_inside():
        if calls_inside < cap.slots:
            (at_the_top if calls_inside >= cap.slots - _TOP_SLOTS else below).append(sent.fate in REFUSED)
    if min(len(at_the_top), len(below)) < _ACCEPTANCES_TO_SHOW_A_PEAK:
        return False
    return statistics.fmean(at_the_top) > max(2 * _ACCEPTED_ABOVE_SHARE_MAX, 3 * statistics.fmean(below))


class CapTrial:
    """The attempts that this node has sent above the cap in one trial."""

    def __init__(self) -> None:
        self.attempts: deque[SentAttempt] = deque(maxlen=ATTEMPTS_KEPT)
        self._at_the_top: list[SentAttempt] = []  # Those that took the trial's last slot.

    def add(self, sent: SentAttempt, *, is_at_the_top: bool) -> None:
        self.attempts.append(sent)
        if is_at_the_top:
            self._at_the_top = [*self._at_the_top[-_TRIAL_ATTEMPTS_KEPT:], sent]

    def has_failed_with(self, refused: SentAttempt) -> bool:
        """A few refusals among many acceptances are strays. Later attempts may be about to be refused too."""
        decided = [sent for sent in self.attempts if sent.at <= refused.at or sent.fate is not OPEN]
        if self.attempts and not decided:  # So many have followed it that it is no longer kept.
            return True
        latest = decided[-_TRIAL_ATTEMPTS_KEPT:]
        return 3 * sum(sent.fate in REFUSED for sent in latest) > len(latest)

    def has_succeeded(self, quick_seconds: float, now: float) -> bool:
        return any(sent.was_accepted(quick_seconds, now) for sent in self._at_the_top)

    def fewest_inside_at_refusal(self, log: AttemptLog) -> int:
        levels = (level for sent, level in log.with_calls_inside() if sent.fate is LIMITED and sent in self.attempts)
        return min(levels, default=0)
