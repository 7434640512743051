"""How many calls a service takes at a time, found from its latency and its errors.

Past its capacity a service only queues, and its latency grows in step with the number of calls inside it. So the
limit is kept a little above the capacity. The service is then full, with a short queue of its own.

    latency_meter.py    sums up answers in rounds: how slow the service was, and under what load
    capacity_fit.py     says how likely each capacity is, given those rounds
    error_ceiling.py    caps the limit where errors rise with load

This module chooses the limit after each round. It starts low, and doubles until latency rises. After that it follows
the likely capacity. A queue that is always there cannot be seen, so when a much smaller capacity would fit the rounds
too, there is a trial: a round below the capacity, which shows whether latency falls with the load. A service whose
latency is noisy has one every few rounds.

A gate that only observes cannot choose the load. Its limit follows the callers' own load, unless their rises and falls
have shown a capacity below that.

Every node has a finder of its own, and the latest change to the limit holds for all. A round is judged by the load
that its calls met, so it counts no matter who set the limit, or why.
"""

from enum import Enum

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.limits.capacity_fit import CapacityFit
from swarmgate.core.limits.error_ceiling import ErrorCeiling
from swarmgate.core.limits.latency_meter import LatencyMeter

SLOTS_MIN = 2  # Only errors take the limit lower.
SLOTS_MAX = 1024
_SPARE_SLOT = 1  # It keeps a small service busy while a slot changes hands.


class Sample(Struct, frozen=True, gc=False):
    """One call that has just ended."""

    path: str
    granted_at: float
    work: float  # The size of its answer, where one without tokens has 1.
    running_at_grant: int  # Both count the calls of all nodes, this one included.
    running_at_end: int


class _Evidence(Enum):
    """Why the limit is what it is, as the end of a sentence."""

    NONE = "which is where the search for its capacity begins"
    NO_QUEUE = "and its latency has shown no queue with about {load} running"
    CAPACITY = "since its latency shows that it serves about {capacity} at once"
    TRIAL = "for now, to see whether its latency falls with the load"
    OTHER_NODE = "as another node has found"
    ERRORS = "since more of its calls failed when it was sent more"
    ERROR_TRIAL = "for now, to see whether its errors fall with the load"


class SlotFinder:
    """The search for one service's slot limit. `slots` is the limit to use now."""

    def __init__(self) -> None:
        self._limit = float(tuning.SLOTS_AT_START)  # By latency alone.
        self._meter = LatencyMeter()
        self._fit = CapacityFit()
        self._ceiling = ErrorCeiling()
        self._is_starting = True
        self._reached_limit = False  # In this round.
        self._most_running_at_grant = 0  # Among this round's answers.
        self._evidence = _Evidence.NONE
        self._load = 0.0  # Of the last round.
        self._capacity = 0
        self._steady_rounds = 0  # Since the limit last made a large move.

    @property
    def slots(self) -> int:
        return round(min(self._limit, self._ceiling.slots))

    @property
    def has_found_capacity(self) -> bool:
        """Whether the limit rests on a queue or on errors that were seen, and is no mere stage of the search."""
        if self._ceiling.slots < self._limit:
            return not self._ceiling.is_in_trial
        return self._evidence is _Evidence.CAPACITY

    def describe(self) -> str:
        """The limit and the evidence for it, as a sentence for status."""
        evidence = self._evidence
        if self._ceiling.slots < self._limit:
            evidence = _Evidence.ERROR_TRIAL if self._ceiling.is_in_trial else _Evidence.ERRORS
        reason = evidence.value.format(load=round(self._load), capacity=self._capacity)
        return f"It is sent {self.slots} {'call' if self.slots == 1 else 'calls'} at a time, {reason}."

    def adopt(self, slots: int, now: float) -> None:
        """Go on from the limit that another node has set."""
        before = self.slots
        if slots == before:
            return
        self._limit = slots
        self._ceiling.slots = max(self._ceiling.slots, slots)
        self._evidence = _Evidence.OTHER_NODE
        if slots < before:
            self._is_starting = False
        if _is_large_move(before, slots):
            # A round that is cut short still counts, or a node with little traffic would never learn anything.
            if self._meter.answers >= tuning.ROUND_ANSWERS_MIN_AT_START:
                self._end_round()
            self._begin_round(before, now)

    def note_answer(self, sample: Sample, now: float) -> None:
        self._ceiling.note_call(sample.granted_at, sample.running_at_grant, self.slots, now, failed=False)
        slots = self.slots
        self._measure(sample, now)
        # On several nodes, a freed slot may stay empty until a node that waits asks again.
        if max(sample.running_at_grant, sample.running_at_end) >= slots:
            self._reached_limit = True
        if self._meter.has_enough(self._answers_min(slots), slots, now):
            self._end_round()
            self._move_limit()
            self._begin_round(slots, now)

    def note_observed_answer(self, sample: Sample, now: float) -> None:
        """Take in the answer to a call that the limit did not hold."""
        self._measure(sample, now)
        if self._meter.has_enough(tuning.ROUND_ANSWERS_MIN, self._most_running_at_grant, now):
            self._end_round()
            self._follow_load()
            self._begin_round(self.slots, now)

    def note_overload(self, sample: Sample, now: float) -> None:
        """Take in a 503, a time-out or the like."""
        self._ceiling.note_call(sample.granted_at, sample.running_at_grant, self.slots, now, failed=True)

    def _answers_min(self, slots: int) -> int:
        if not self._is_starting:
            return tuning.ROUND_ANSWERS_MIN
        # The first answers after a doubling met the old load. Going by them, the limit would run ahead of the evidence.
        if self._most_running_at_grant < tuning.NEARLY_FULL_SHARE * slots:
            return 2 * slots
        return tuning.ROUND_ANSWERS_MIN_AT_START

    def _begin_round(self, slots_before: int, now: float) -> None:
        self._steady_rounds = 0 if _is_large_move(slots_before, self.slots) else self._steady_rounds + 1
        self._reached_limit = False
        self._most_running_at_grant = 0
        # Settling halves the speed of the start, so it is left out while one doubling too many is only a few calls.
        hurries = self._is_starting and self.slots <= tuning.HURRY_UP_TO_SLOTS
        self._meter.begin_round(now, settles_first=_is_large_move(slots_before, self.slots) and not hurries)

    def _end_round(self) -> None:
        measured = self._meter.end_round()
        self._fit.add(measured)
        self._load = measured.load

    def _move_limit(self) -> None:
        slots = self.slots
        if self._reached_limit:
            limit = self._limit_at_start(slots) or self._limit_for_capacity(slots)
        elif self._is_crowded():
            limit = self._limit_for_capacity(min(slots, self._load))
        else:
            return  # A limit that is not reached is not being tested.
        if limit >= slots:
            limit = max(limit, self._limit)  # While errors hold the load down, latency says nothing against more.
        self._limit = min(max(limit, SLOTS_MIN), SLOTS_MAX)

    def _measure(self, sample: Sample, now: float) -> None:
        running = (sample.running_at_grant, sample.running_at_end)
        self._meter.add(sample.path, now - sample.granted_at, sample.work, running, now)
        self._most_running_at_grant = max(self._most_running_at_grant, sample.running_at_grant)

    def _follow_load(self) -> None:
        if self._fit.quantile(1 - tuning.UNLIKELY_QUANTILE, near=self._load) < tuning.NEARLY_FULL_SHARE * self._load:
            self._is_starting = False
            self._evidence = _Evidence.CAPACITY
            self._capacity = self._fit.quantile(tuning.CAPACITY_QUANTILE, near=self._load)
            self._limit = min(SLOTS_MAX, tuning.SLOTS_PER_CAPACITY * self._capacity + _SPARE_SLOT)
            return
        # Under one load the evidence for a capacity fades, so it stands until there is some against it.
        is_disproved = self._fit.quantile(tuning.UNLIKELY_QUANTILE, near=self._load) > self._limit
        if self._most_running_at_grant > self._limit and (self._is_starting or is_disproved):
            self._evidence = _Evidence.NO_QUEUE
            self._limit = min(SLOTS_MAX, self._most_running_at_grant)

    def _is_crowded(self) -> bool:
        """Whether the callers, though fewer than the limit, are likely far more than the service has room for."""
        capacity = self._fit.quantile(tuning.CAPACITY_QUANTILE, near=self._load)
        return self._load > 2 * capacity + _SPARE_SLOT

    def _limit_at_start(self, slots: int) -> float | None:
        """None once latency has risen."""
        if not self._is_starting:
            return None
        self._evidence = _Evidence.NO_QUEUE
        capacity_at_least = self._fit.quantile(tuning.UNLIKELY_QUANTILE, near=slots)
        # The first limit has nothing to be compared with.
        if slots <= tuning.SLOTS_AT_START or capacity_at_least >= tuning.DOUBLING_LOAD_SHARE * self._load:
            return 2 * slots
        if self._fit.quantile(0.5, near=slots) >= self._load:
            return tuning.ROUND_RISE_MAX * slots
        return None

    def _limit_for_capacity(self, slots: float) -> float:
        self._is_starting = False
        self._capacity = self._fit.quantile(tuning.CAPACITY_QUANTILE, near=slots)
        capacity_at_least = self._fit.quantile(tuning.UNLIKELY_QUANTILE, near=slots)
        limit = tuning.SLOTS_PER_CAPACITY * self._capacity
        may_be_smaller = limit > tuning.TRIAL_ABOVE * capacity_at_least
        # Under one load, rounds say nothing new. A noisy service's first few may have misled us, and would for good.
        is_stale = self._steady_rounds >= tuning.STEADY_ROUNDS_MAX and self._meter.noise >= tuning.MISLEADING_NOISE
        if is_stale and slots <= SLOTS_MIN:  # There is no lower load to try.
            self._evidence = _Evidence.NO_QUEUE
            limit = tuning.SLOTS_AT_START
        elif slots > self._capacity and (may_be_smaller or is_stale):
            self._evidence = _Evidence.TRIAL
            limit = tuning.TRIAL_SHARE * self._capacity
        else:
            self._evidence = _Evidence.CAPACITY if self._capacity < self._load else _Evidence.NO_QUEUE
            limit = min(limit, tuning.ROUND_RISE_MAX * slots) + _SPARE_SLOT
        return max(limit, tuning.ROUND_FALL_MAX * slots)


def _is_large_move(before: int, after: int) -> bool:
    return max(before, after) > tuning.SETTLE_AFTER_FACTOR * min(before, after)
