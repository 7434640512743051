"""Tells a limit from stray 429s. Past a limit, refusals outnumber acceptances, and go on doing so."""

import math
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.health.attempts import ACCEPTED, LIMITED, OPEN, THROTTLED, AttemptLog, SentAttempt

_ACCEPTANCES_THAT_END_A_RUN = 32


class Run(NamedTuple):
    """The stretch of latest attempts in which 429s outnumber acceptances by the most."""

    lead: int
    refusals: list[SentAttempt]
    began_at: float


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
    return Run(best_lead, refusals, refusals[-1].at if refusals else latest.at)


def refusals_to_confirm(attempts: AttemptLog, run_began_at: float, calls_per_second: float) -> float:
    """The lead that this provider's strays would reach by chance only rarely. Few suffice where it has shown none.

    If a share p of calls is refused at random, a lead of n comes about once in ((1 - p) / p) ** n calls.
    """
    strays = tuning.STRAY_SHARE_AT_FIRST * tuning.STRAY_SHARE_WEIGHT
    calls = tuning.STRAY_SHARE_WEIGHT
    for sent in attempts.newest_first():
        if sent.at < run_began_at and sent.fate is not LIMITED:
            strays += sent.fate is THROTTLED
            calls += 1
    odds = max(1.2, (calls - strays) / strays)
    calls_between_mistakes = max(1.0, calls_per_second) * tuning.SECONDS_BETWEEN_FALSE_PAUSES
    return math.log(calls_between_mistakes) / math.log(odds)
