"""The choice among several places that can do the same work: a model's deployments, or the agents that fit a task.

A call takes a ticket at every place that it would accept, and the first grant wins. Each gate serves by priority and
fair share, so together they act as one queue, and the place is chosen when one frees. Only one of a call's tickets
counts as load. The others are spares.

Some places may be warm: they have the call's context in a cache. The call accepts a cold one only once waiting for
a warm one would cost more than the cold start does.
"""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination, GateChoice

Candidate = TypeVar("Candidate")

BUSY_PLACES_MAX = 8  # A call waits at no more places than this, besides any where it would be the first in line.
_SECOND_LOOK_SECONDS = 0.02  # A place that seemed to have room has granted by then, unless another node took it.
# A call that has waited long loses little by a late review, and there are many such calls when the node is busiest.
_REVIEW_SHARE_OF_WAIT = 0.05
_REVIEW_SECONDS_MAX = 2.0


class WarmFirstChoice(GateChoice, Generic[Candidate]):
    """A subclass says which candidates there are, in what order it likes them, and what a cold start costs."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._destinations: dict[Candidate, Destination] = {}
        self._warm_due_at: float | None = None
        self._expects_grant = False

    @abstractmethod
    def _new_destination(self, candidate: Candidate) -> Destination: ...

    @abstractmethod
    def _cold_start_seconds(self, candidate: Candidate) -> float:
        """As much waiting for a warm place is as bad as starting cold at this one."""

    def candidate_at(self, destination: Destination) -> Candidate:
        return next(candidate for candidate, each in self._destinations.items() if each is destination)

    def seconds_until_review(self) -> float:
        if self._expects_grant:
            return _SECOND_LOOK_SECONDS
        seconds = _REVIEW_SHARE_OF_WAIT * (self._call.now() - self._call.arrived_at)
        return max(REVIEW_SECONDS, min(seconds, _REVIEW_SECONDS_MAX, self._call.wait_seconds_left / 2))

    def _shortlist(
        self, warm: Sequence[Candidate], cold: Sequence[Candidate], waiting_at: Collection[Destination]
    ) -> list[Destination]:
        """Where to wait. Both lists have the best first."""
        self._expects_grant = False
        if not self._call.scheduler.enforces:
            return [self._destination(self._soonest(warm, cold))]
        if self._call.wait_seconds_left < 2 * REVIEW_SECONDS:
            return self._not_too_many([*warm, *cold], waiting_at)
        best = warm or cold
        if not waiting_at:
            waits = {}
            for candidate in best:
                waits[candidate] = self._wait_seconds(candidate)
                if not waits[candidate]:
                    self._expects_grant = True
                    return [self._destination(candidate)]
            best = sorted(best, key=waits.__getitem__)
        return self._not_too_many([*best, *self._worth_a_cold_start(warm, cold)], waiting_at)

    def _soonest(self, warm: Sequence[Candidate], cold: Sequence[Candidate]) -> Candidate:
        """Where gates only observe, any would grant at once. This one would have been the first to do so otherwise."""
        return min([*(warm or cold), *self._worth_a_cold_start(warm, cold)], key=self._wait_seconds)

    def _destination(self, candidate: Candidate) -> Destination:
        destination = self._destinations.get(candidate)
        if destination is None:
            destination = self._destinations[candidate] = self._new_destination(candidate)
        return destination

    def _worth_a_cold_start(self, warm: Sequence[Candidate], cold: Sequence[Candidate]) -> list[Candidate]:
        if not warm:
            return []
        seconds_until_warm = self._seconds_until_warm(warm)
        seconds_to_spare = {each: seconds_until_warm - self._cold_start_seconds(each) for each in cold}
        return [
            each for each, seconds in seconds_to_spare.items() if seconds > 0 and self._wait_seconds(each) < seconds
        ]

    def _seconds_until_warm(self, warm: Sequence[Candidate]) -> float:
        """Once a wait is overdue, it is likely to last as long again as it has been overdue."""
        now = self._call.now()
        if self._warm_due_at is None:
            self._warm_due_at = now + min(map(self._wait_seconds, warm))
        return abs(self._warm_due_at - now)

    def _not_too_many(self, acceptable: list[Candidate], waiting_at: Collection[Destination]) -> list[Destination]:
        destinations = [self._destination(each) for each in acceptable]
        chosen = [each for each in destinations if each in waiting_at]
        priority = self._call.record.priority
        for each in destinations:
            if each not in waiting_at and (len(chosen) < BUSY_PLACES_MAX or each.gates[0].would_be_first(priority)):
                chosen.append(each)
        return chosen

    def _wait_seconds(self, candidate: Candidate) -> float:
        destination = self._destination(candidate)
        priority = self._call.record.priority
        cost = destination.estimate.cost
        return max([gate.snapshot().expected_wait_seconds(priority, cost) for gate in destination.gates])
