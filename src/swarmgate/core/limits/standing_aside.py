"""The check that holding calls back is of any use.

Shared capacity may refuse most calls at any rate. That looks like a limit, but each cut of the pace then only brings
fewer answers. So when pause follows pause, the gate stands aside for a few seconds, and each call backs off by itself
as it would with no gateway. If that brings clearly more answers, the gate stays aside for longer.
"""

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.health.attempts import ATTEMPTS_KEPT, REFUSED, AttemptLog

_LUCKY_CALLS = 2


class Restraint(Struct, frozen=True, gc=False, array_like=True):
    """How holding calls back has lately fared. A cycle runs from the end of one pause to the end of the next."""

    # Of the latest cycles in a row in which holding back did not stop the refusals.
    cycles: int = 0
    seconds: float = 0.0
    accepted: int = 0
    aside_seconds: float = 0.0  # For how long the gate now stands aside. Zero while it does not.
    is_trial: bool = False
    trials_won: int = 0  # In a row. It is negative for trials lost.
    seconds_until_trial: float = 0.0  # The least time.

    def after_cycle(self, seconds: float, accepted: int, refused_share: float) -> "Restraint":
        seconds_until_trial = max(0.0, self.seconds_until_trial - seconds)
        if refused_share < tuning.FUTILE_REFUSED_SHARE:
            return Restraint(trials_won=self.trials_won, seconds_until_trial=seconds_until_trial)
        summed = Restraint(
            self.cycles + 1,
            self.seconds + seconds,
            self.accepted + accepted,
            trials_won=self.trials_won,
            seconds_until_trial=seconds_until_trial,
        )
        return replace(summed, aside_seconds=tuning.ASIDE_TRIAL_SECONDS, is_trial=True) if summed._is_due() else summed

    def after_standing_aside(self, accepted: int, paced_rate: float) -> "Restraint":
        """`paced_rate` is what the gate would have gone on with."""
        if not self.is_trial:
            return Restraint(trials_won=self.trials_won)
        if_held_back = max(paced_rate, self.accepted / self.seconds) * self.aside_seconds
        if accepted > tuning.ASIDE_GAIN_MIN * if_held_back + _LUCKY_CALLS:
            trials_won = max(0, self.trials_won) + 1
            return Restraint(aside_seconds=_seconds_after(trials_won), trials_won=trials_won)
        return self.after_losing()

    def after_losing(self) -> "Restraint":
        trials_won = min(0, self.trials_won) - 1
        return Restraint(trials_won=trials_won, seconds_until_trial=2 * _seconds_after(-trials_won))

    def _is_due(self) -> bool:
        """The first few cycles at a real limit are like this too, but they are soon over."""
        if self.seconds_until_trial:
            return False
        return self.trials_won > 0 or (self.cycles >= 2 and self.cycles * self.seconds >= tuning.FUTILE_CYCLE_SECONDS)


def is_drowning(attempts: AttemptLog, since: float, quick_seconds: float, now: float) -> bool:
    """Whether nearly every call is refused. Where refusals use quota, standing aside keeps it that way for ever."""
    decided = [sent for sent in attempts.newest_first() if since <= sent.at <= now - quick_seconds]
    accepted = sum(sent.fate not in REFUSED for sent in decided)
    return len(decided) >= ATTEMPTS_KEPT / 4 and accepted < tuning.DROWNING_ACCEPTED_SHARE * len(decided)


def _seconds_after(trials: int) -> float:
    return tuning.ASIDE_SECONDS * 2.0 ** min(3, trials - 1)
