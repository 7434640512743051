"""How often tasks fail at agents that go on to do others: for each caller, and at each agent."""

import math
from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.expiring import ExpiringMap

_CALLERS_MAX = 10_000
_CALLER_KEPT_SECONDS = 3600.0


class _Tally(NamedTuple):
    """Counts that fade, so that they cover the latest tasks."""

    failures: float = 0.0
    tasks: float = 0.0

    def plus(self, *, failed: bool) -> "_Tally":
        kept = self.faded(1 - 1 / tuning.TASKS_IN_FAILURE_RATE)
        return _Tally(kept.failures + failed, kept.tasks + 1)

    def faded(self, share_kept: float) -> "_Tally":
        return _Tally(self.failures * share_kept, self.tasks * share_kept)

    def share(self, expected: float) -> float:
        """With few tasks it is close to `expected`."""
        return (self.failures + tuning.TASKS_TO_KNOW_A_RATE * expected) / (self.tasks + tuning.TASKS_TO_KNOW_A_RATE)


class FailureRates:
    """How often each caller's tasks fail."""

    def __init__(self) -> None:
        self._of_all = _Tally()
        self._by_caller: ExpiringMap[str, _Tally] = ExpiringMap(_CALLERS_MAX, _CALLER_KEPT_SECONDS)

    def note(self, caller: str, now: float, *, failed: bool) -> None:
        if not self.spoils(caller, now):
            self._of_all = self._of_all.plus(failed=failed)
        self._by_caller.put(caller, self._tally(caller, now).plus(failed=failed), now)

    def spoils(self, caller: str, now: float) -> bool:
        """Whether most of its tasks fail. They then say nothing about a newcomer's, nor about any agent."""
        return self._tally(caller, now).share(0.0) > 0.5

    def weight(self, caller: str, now: float) -> float:
        """What a failure of this caller's says about the agent: from 0, if their tasks always fail, to 1."""
        rate = self._tally(caller, now).share(self._of_all.share(0.0))
        return math.log(max(rate, tuning.USUAL_FAILURE_RATE)) / math.log(tuning.USUAL_FAILURE_RATE)

    def _tally(self, caller: str, now: float) -> _Tally:
        return self._by_caller.get(caller, now) or _Tally()


class Reliability:
    """How often one agent's tasks fail. It fades with time too, since an unreliable agent gets few tasks."""

    def __init__(self) -> None:
        self._tally = _Tally()
        self._noted_at = 0.0

    def note(self, now: float, *, failed: bool) -> None:
        self._tally = self._tally_at(now).plus(failed=failed)
        self._noted_at = now

    def is_worse_than(self, peers: Iterable["Reliability"], now: float) -> bool:
        """Whether it fails more often than they do, by more than chance explains."""
        if self._tally.failures < tuning.UNRELIABLE_FAILURES_MIN:
            return False
        failures, tasks = self._tally_at(now)
        shares = [peer._tally_at(now).share(0.0) for peer in peers if peer is not self]
        usual = max(tuning.USUAL_FAILURE_RATE, median_low(shares or [1.0]))
        chance = tuning.UNRELIABLE_DEVIATIONS * math.sqrt(tasks * usual * (1 - usual))
        return failures - tasks * usual > max(chance, tuning.UNRELIABLE_FAILURES_MIN)

    def _tally_at(self, now: float) -> _Tally:
        if not self._tally.tasks:
            return self._tally
        return self._tally.faded(0.5 ** ((now - self._noted_at) / tuning.RELIABILITY_HALF_LIFE_SECONDS))
