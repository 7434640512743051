"""Tells a limit from stray 429s. Past a limit, refusals outnumber acceptances, and go on doing so."""

import math
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.health.attempts import ACCEPTED, OPEN, REFUSED, THROTTLED, AttemptLog, SentAttempt

_ACCEPTANCES_THAT_END_A_RUN = 32
_FEARED_SHARE_MIN = 0.04
_ODDS_MIN = 1.2
_FADE = 1 - 1 / 200


class Run(NamedTuple):
    """The stretch of latest attempts in which 429s outnumber acceptances by the most."""

    lead: int
    refusals: list[SentAttempt]


def run_of_refusals(attempts: AttemptLog, latest: SentAttempt, since: float) -> Run:
    refusals: list[SentAttempt] = []
    lead = 0
    best_lead = 0
    best_length = 0
    for sent in attempts.known_by_now(latest):
        if sent.at < since or lead < -_ACCEPTANCES_THAT_END_A_RUN:
            break
        if sent.fate is THROTTLED:
            refusals.append(sent)
            lead += 1
        elif sent.fate is OPEN or sent.fate is ACCEPTED:
            lead -= 1
        if lead > best_lead:
            best_lead = lead
            best_length = len(refusals)
    del refusals[best_length:]
    return Run(best_lead, refusals)


def refuses_only_some_calls(attempts: AttemptLog, quick_seconds: float, now: float) -> bool:
    """Whether refused calls are refused again and again, while new ones get through. A limit would let some in."""
    retries_refused = 0
    has_new_call_passed = False
    passed_among_retries = False
    for sent in attempts.newest_first():
        if sent.was_accepted(quick_seconds, now):
            if sent.is_retry:
                break
            has_new_call_passed = True
        elif sent.is_retry and sent.fate in REFUSED:
            retries_refused += 1
            passed_among_retries = has_new_call_passed
    return passed_among_retries and retries_refused >= tuning.RETRIES_REFUSED_TO_BLAME_CALLS


class Strays:
    """How often a provider has lately sent a 429 for which our own load was no reason."""

    def __init__(self) -> None:
        self._calls = 0.0
        self._strays = 0.0
        self._feared_share = tuning.STRAY_SHARE_AT_FIRST  # It stands in for calls that have not been seen yet.

    def note_sent(self) -> None:
        self._calls = self._calls * _FADE + 1
        self._strays *= _FADE

    def note_throttled(self) -> None:
        # A burst is refused after all of it has been counted, and so after most of that count has faded.
        self._strays = min(self._strays + 1, self._calls)

    def take_back(self) -> None:
        self._strays = max(0.0, self._strays - 1)

    def note_pause(self) -> None:
        """A provider that has shown a limit is less likely to be refusing at random."""
        self._feared_share = max(self._feared_share / 2, _FEARED_SHARE_MIN)

    def lead_to_confirm(self, in_this_run: int, calls_per_second: float) -> float:
        """The lead that strays would reach by chance only rarely. A small one suffices where there have been none.

        If a share p of calls is refused at random, a lead of n comes about once in ((1 - p) / p) ** n calls.
        """
        strays = max(0.0, self._strays - in_this_run) + self._feared_share * tuning.STRAY_SHARE_WEIGHT
        calls = self._calls - in_this_run + tuning.STRAY_SHARE_WEIGHT
        odds = max(_ODDS_MIN, (calls - strays) / strays)
        calls_between_mistakes = max(1.0, calls_per_second) * tuning.SECONDS_BETWEEN_FALSE_PAUSES
        return max(tuning.REFUSALS_TO_CONFIRM_MIN, math.log(calls_between_mistakes) / math.log(odds))
