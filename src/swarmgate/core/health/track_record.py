"""Whether an agent is failing, and which task may find out that it has recovered.

The evidence is that of models and tools: the table of endings, in the order of sending, where an attempt that draws
no quick failure counts as accepted. The verdict comes sooner than a breaker's, and probes are rarer, because a task
that has failed is never sent again. To be that quick without being unjust, a failure counts by how unusual it is for
its caller, and a caller counts as one witness until another agent has done a task of theirs.
"""

import math
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.endings import CONSEQUENCES, Ending, Evidence
from swarmgate.core.expiring import ExpiringMap

_FAILURES_KEPT = 16
_CALLERS_MAX = 10_000
_CALLER_KEPT_SECONDS = 3600.0
_QUICK_SECONDS_MIN = 0.3
# A harmless request that ends in one of these shows that no task would get through.
_SHUT_OUT = (Ending.OVERLOADED, Ending.LOST)


class SentTask(Struct, eq=False):
    """One attempt at an agent."""

    caller: str
    at: float


class Failure(NamedTuple):
    task: SentTask
    at: float


class _Tally(NamedTuple):
    """Counts that fade, so that they cover the latest tasks."""

    failures: float = 0.0
    tasks: float = 0.0

    def plus(self, *, failed: bool) -> "_Tally":
        kept = 1 - 1 / tuning.TASKS_IN_FAILURE_RATE
        return _Tally(self.failures * kept + failed, self.tasks * kept + 1)

    def share(self, expected: float) -> float:
        return (self.failures + tuning.TASKS_TO_KNOW_A_CALLER * expected) / (self.tasks + tuning.TASKS_TO_KNOW_A_CALLER)


class FailureRates:
    """How often each caller's tasks fail at agents that are well."""

    def __init__(self) -> None:
        self._of_all = _Tally()
        self._by_caller: ExpiringMap[str, _Tally] = ExpiringMap(_CALLERS_MAX, _CALLER_KEPT_SECONDS)

    def note(self, caller: str, now: float, *, failed: bool) -> None:
        tally = self._tally(caller, now)
        if tally.failures <= tally.tasks / 2:  # One that spoils most of its tasks says nothing about a newcomer's.
            self._of_all = self._of_all.plus(failed=failed)
        self._by_caller.put(caller, tally.plus(failed=failed), now)

    def weight(self, caller: str, now: float) -> float:
        """What a failure of this caller's says about the agent: from 0, if their tasks always fail, to 1."""
        rate = self._tally(caller, now).share(self._of_all.share(0.0))
        return math.log(max(rate, tuning.USUAL_FAILURE_RATE)) / math.log(tuning.USUAL_FAILURE_RATE)

    def _tally(self, caller: str, now: float) -> _Tally:
        return self._by_caller.get(caller, now) or _Tally()


class TrackRecord:
    """One agent's tasks that are open, and those that have failed since it last did one."""

    def __init__(self, rates: FailureRates) -> None:
        self.open: list[SentTask] = []  # Oldest first.
        self.failures: list[Failure] = []
        self._rates = rates
        self._proven: set[str] = set()  # Callers whose tasks failed here, and were then done by another agent.
        self._probes = 0.0
        self._probed_at = -math.inf
        self._checked: Ending | None = None  # How the latest harmless request ended, if it ended badly.

    # What is known

    @property
    def is_clean(self) -> bool:
        return not (self.failures or self._checked)

    @property
    def has_failed_alone(self) -> bool:
        """Whether other agents have done tasks like those that failed here."""
        return bool(self._proven)

    @property
    def wants_check(self) -> bool:
        return len(self.failures) > 1 or self._checked is not None

    def is_failing(self, now: float, caller: str | None = None) -> bool:
        """A `caller`'s own failures all count here, since passing the agent by for them harms nobody else."""
        if self.is_clean:
            return False
        return self._checked in _SHUT_OUT or self._are_telling(self._streak(now), caller, now)

    def has_failed_with_others(self, caller: str, now: float) -> bool:
        """Whether it has had a telling run of failures, during which no other agent did such a task either."""
        return not self._proven and self._are_telling(self.failures, caller, now)

    def wants_probe(self, caller: str, patience: float, gap_per_cost: float, now: float) -> bool:
        """Whether this caller's task should be risked. A caller whose tasks often fail would show little.

        A failure that is slow to come also costs its caller that time, so the gap is at least `gap_per_cost` times it.
        """
        if self._checked in _SHUT_OUT or not self.failures:
            return False
        last = self.failures[-1]
        gap_seconds = tuning.AGENT_PROBE_SECONDS_MIN * tuning.AGENT_PROBE_GROWTH**self._probes
        gap_seconds = max(gap_seconds, gap_per_cost * (last.at - last.task.at))
        waited_seconds = (now - max(last.at, self._probed_at)) * self._rates.weight(caller, now)
        return waited_seconds >= patience * min(gap_seconds, tuning.AGENT_PROBE_SECONDS_MAX)

    # What happens

    def note_probe(self, caller: str, now: float) -> None:
        """Only a probe that was unlikely to succeed anywhere fails to lengthen the next gap in full."""
        self._probes = min(self._probes + min(1.0, 2 * self._rates.weight(caller, now)), _FAILURES_KEPT)
        self._probed_at = now

    def note_failed(self, task: SentTask, now: float) -> None:
        self.failures = [*self.failures, Failure(task, now)][-_FAILURES_KEPT:]

    def note_done(self, task: SentTask, now: float) -> None:
        """The failures before this task were their callers' own, or bad luck. It says nothing about later ones."""
        self._rates.note(task.caller, now, failed=False)
        if self.is_clean:
            return
        for failure in self.failures:
            if failure.task.at <= task.at:
                self._rates.note(failure.task.caller, now, failed=True)
        self.failures = [failure for failure in self.failures if failure.task.at > task.at]
        if not self.failures:
            self.forget()

    def note_done_elsewhere(self, task: SentTask) -> None:
        """Another agent has done a task that this one could have taken."""
        if any(each.task.caller == task.caller and each.at <= task.at for each in self.failures):
            self._proven.add(task.caller)

    def note_check(self, ending: Ending) -> None:
        """A harmless request has ended so. One that fares better than the last shows that something was mended."""
        is_bad = CONSEQUENCES[ending].evidence in (Evidence.FAILING, Evidence.LIMITED)
        was_shut_out = self._checked in _SHUT_OUT
        if (self._checked and not is_bad) or (was_shut_out and ending not in _SHUT_OUT):
            self.forget()
        else:
            self._checked = ending if is_bad else None

    def forget(self) -> None:
        self.failures = []
        self._proven = set()
        self._probes = 0.0
        self._checked = None

    def _are_telling(self, failures: list[Failure], caller: str | None, now: float) -> bool:
        doubt = 0.0
        for each, count in Counter(failure.task.caller for failure in failures).items():
            is_believed = each == caller or each in self._proven or self._checked is not None
            doubt += self._rates.weight(each, now) * (count if is_believed else 1)
        return doubt >= tuning.DOUBT_TO_PASS_BY

    def _streak(self, now: float) -> list[Failure]:
        """The failures that no accepted task has followed."""
        slowest_seconds = max((each.at - each.task.at for each in self.failures), default=0.0)
        quick_seconds = max(_QUICK_SECONDS_MIN, 1.5 * slowest_seconds)
        accepted_at = max((task.at for task in self.open if now - task.at >= quick_seconds), default=-math.inf)
        return [failure for failure in self.failures if failure.task.at > accepted_at]
