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
from swarmgate.core.health.failure_rates import FailureRates, Reliability

_FAILURES_KEPT = 16
_FAILURES_OF_ONE_EPISODE = 2  # An outage that has ended says little about how reliable the agent is otherwise.
_GOOD_CHECKS_MAX = 64
_QUICK_SECONDS_MIN = 0.3
# A harmless request that ends in one of these shows that a task would hardly get through.
_SHUT_OUT = (Ending.OVERLOADED, Ending.LOST)


class SentTask(Struct, eq=False):
    """One attempt at an agent."""

    caller: str
    at: float


class FailedTask(NamedTuple):
    task: SentTask
    at: float


class TrackRecord:
    """One agent's tasks that are open, and those that have failed since it last did one."""

    def __init__(self, rates: FailureRates) -> None:
        self.open: list[SentTask] = []  # Oldest first.
        self.failures: list[FailedTask] = []
        self.reliability = Reliability()
        self._rates = rates
        self._proven: set[str] = set()  # Callers whose tasks failed here, and were then done by another agent.
        self._probes = 0.0
        self._probed_at = -math.inf
        self._checked: Ending | None = None  # How the latest harmless request ended, if it ended badly.
        self._good_checks = 0
        self._good_checks_needed = 1  # It grows whenever good checks were followed by no completed task.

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
        if not self.failures:
            return False
        last = self.failures[-1]
        first_seconds = tuning.SHUT_OUT_PROBE_SECONDS if self._checked in _SHUT_OUT else tuning.AGENT_PROBE_SECONDS_MIN
        gap_seconds = first_seconds * tuning.AGENT_PROBE_GROWTH**self._probes
        gap_seconds = max(gap_seconds, gap_per_cost * (last.at - last.task.at))
        waited_seconds = (now - max(last.at, self._probed_at)) * self._rates.weight(caller, now)
        return waited_seconds >= patience * min(gap_seconds, tuning.AGENT_PROBE_SECONDS_MAX)

    def explain(self, now: float) -> list[str]:
        """Sentences for an operator."""
        sentences = []
        if len(self.failures) > 1:
            count = f"{len(self.failures)}{' or more' if len(self.failures) == _FAILURES_KEPT else ''}"
            whose = ", all of one caller" if len({each.task.caller for each in self.failures}) == 1 else ""
            seconds_ago = now - self.failures[-1].at
            sentences.append(f"Its last {count} tasks failed{whose}, the latest {seconds_ago:.0f} s ago.")
        if self._checked:
            fault = "gets no answer" if self._checked is Ending.LOST else "fails"
            sentences.append(f"A request that starts no work {fault}{' too' if sentences else ''}.")
        return sentences

    # What happens

    def note_probe(self, caller: str, now: float) -> None:
        """A probe lengthens the next gap less if its task was unlikely to succeed anywhere."""
        self._probes = min(self._probes + min(1.0, 2 * self._rates.weight(caller, now)), _FAILURES_KEPT)
        self._probed_at = now

    def note_failed(self, task: SentTask, now: float) -> None:
        self.failures = [*self.failures, FailedTask(task, now)][-_FAILURES_KEPT:]

    def note_done(self, task: SentTask, now: float) -> None:
        """The failures before this task were their callers' own, or bad luck. It says nothing about later ones."""
        self._rates.note(task.caller, now, failed=False)
        self.reliability.note(now, failed=False)
        self._good_checks_needed = 1
        if self.is_clean:
            return
        earlier = [failure for failure in self.failures if failure.task.at <= task.at]
        self._count_against_reliability(earlier, now)
        for failure in earlier:
            self._rates.note(failure.task.caller, now, failed=True)
        self.failures = [failure for failure in self.failures if failure.task.at > task.at]
        if not self.failures:
            self.forget()

    def note_done_elsewhere(self, task: SentTask) -> None:
        """Another agent has done a task that this one could have taken."""
        if any(each.task.caller == task.caller and each.at <= task.at for each in self.failures):
            self._proven.add(task.caller)

    def note_check(self, ending: Ending, now: float) -> None:
        """A harmless request has ended so. One that fares better than the last shows that something was mended."""
        is_bad = CONSEQUENCES[ending].evidence is Evidence.FAILING
        is_better = (self._checked and not is_bad) or (self._checked in _SHUT_OUT and ending not in _SHUT_OUT)
        if not is_better:
            self._checked = ending if is_bad else None
            self._good_checks = 0
            return
        self._good_checks += 1
        if self._good_checks >= self._good_checks_needed:
            self._good_checks_needed = min(4 * self._good_checks_needed, _GOOD_CHECKS_MAX)
            self._count_against_reliability(self.failures, now)
            self.forget()

    def forget(self) -> None:
        self.failures = []
        self._proven = set()
        self._probes = 0.0
        self._checked = None
        self._good_checks = 0

    def _count_against_reliability(self, failures: list[FailedTask], now: float) -> None:
        for failure in failures[:_FAILURES_OF_ONE_EPISODE]:
            if not self._rates.spoils(failure.task.caller, now):
                self.reliability.note(now, failed=True)

    def _are_telling(self, failures: list[FailedTask], caller: str | None, now: float) -> bool:
        doubt = 0.0
        for each, count in Counter(failure.task.caller for failure in failures).items():
            is_believed = each == caller or each in self._proven or self._checked is not None
            doubt += self._rates.weight(each, now) * (count if is_believed else 1)
        return doubt >= tuning.DOUBT_TO_PASS_BY

    def _streak(self, now: float) -> list[FailedTask]:
        """The failures that no accepted task has followed."""
        slowest_seconds = max((each.at - each.task.at for each in self.failures), default=0.0)
        quick_seconds = max(_QUICK_SECONDS_MIN, 1.5 * slowest_seconds)
        accepted_at = max((task.at for task in self.open if now - task.at >= quick_seconds), default=-math.inf)
        return [failure for failure in self.failures if failure.task.at > accepted_at]
