"""How many calls a service takes at a time, found from its latency.

Past its capacity a service only queues, and its latency grows in step with the number of calls inside it. So the
limit is steered to where calls take a little longer than they do unloaded. The service is then full, with a short
queue of its own.

The unloaded time can change, and it cannot be seen under load. So every few rounds there is a trial, in which the
limit is halved. If latency halves too, the service was still queueing, and the limit is halved again. If it does
not, that latency is the new unloaded time.
"""

import math
from dataclasses import dataclass

from msgspec import Struct

from swarmgate.core import tuning

SLOTS_MIN = 2  # Only outright overload takes the limit lower.
SLOTS_MAX = 1024
_SPARE_SLOT = 1.0  # It keeps a small service busy while a slot changes hands.


class Sample(Struct, frozen=True, gc=False):
    """One call that has just ended."""

    path: str
    granted_at: float
    work: float  # The size of its answer, where one without tokens has 1.
    running_at_grant: int  # Both count the calls of all nodes, this one included.
    running_at_end: int


@dataclass(slots=True)
class _Round:
    """The latencies that were measured under one value of the limit."""

    began_at: float
    samples: int = 0
    latency_sum: float = 0.0
    square_sum: float = 0.0
    reached_limit: bool = False

    def add(self, latency: float) -> None:
        self.samples += 1
        self.latency_sum += latency
        self.square_sum += latency * latency

    def has_steady_mean(self) -> bool:
        """Calls that differ a lot take more samples, or chance would pass for a change in load."""
        relative_variance = self.square_sum * self.samples / max(1e-12, self.latency_sum**2) - 1
        return self.samples >= min(tuning.LATENCY_SAMPLES_MAX, relative_variance / tuning.LATENCY_MEAN_ERROR**2)


@dataclass(frozen=True, slots=True)
class _Trial:
    """The limit and the latency just before the limit was halved."""

    limit_before: float
    latency_before: float


class SlotFinder:
    """The search for one service's slot limit. `slots` is the limit to use now."""

    def __init__(self) -> None:
        self._limit = float(tuning.SLOTS_AT_START)
        self._unloaded_latency = math.inf
        self._trial: _Trial | None = None
        self._rounds_until_trial = tuning.ROUNDS_BEFORE_FIRST_TRIAL
        self._round = _Round(-math.inf)

    @property
    def slots(self) -> int:
        return round(self._limit)

    def adopt(self, slots: int, now: float) -> None:
        """Go on from the limit that another node has set."""
        if slots != self.slots:
            self._jump_to(float(slots), now)

    def describe(self) -> str:
        """The limit and the evidence for it, as a sentence for status."""
        return f"It is sent {self.slots} calls at a time, going by its latency."

    def note_answer(self, sample: Sample, now: float) -> None:
        this_round = self._round
        if sample.granted_at < this_round.began_at:
            return  # The call ran under another limit.
        this_round.add((now - sample.granted_at) / sample.work)
        if sample.running_at_end >= self.slots:
            this_round.reached_limit = True
        if this_round.samples >= max(tuning.LATENCY_SAMPLES_MIN, 2 * self.slots) and this_round.has_steady_mean():
            self._end_round(max(1e-6, this_round.latency_sum / this_round.samples))
            self._limit = min(max(self._limit, SLOTS_MIN), SLOTS_MAX)
            self._round = _Round(now)

    def note_overload(self, sample: Sample, now: float) -> None:
        if sample.granted_at >= self._round.began_at:
            self._jump_to(max(1.0, self._limit * tuning.OVERLOAD_CUT), now)

    def _jump_to(self, limit: float, now: float) -> None:
        self._limit = limit
        self._trial = None
        self._round = _Round(now)

    def _end_round(self, latency: float) -> None:
        self._unloaded_latency = min(self._unloaded_latency, latency)
        if self._trial:
            self._judge_trial(self._trial, latency)
        elif self._round.reached_limit:  # A limit that is not reached is not being tested.
            self._steer(latency)

    def _steer(self, latency: float) -> None:
        self._rounds_until_trial -= 1
        factor = tuning.LATENCY_TOLERANCE * self._unloaded_latency / latency
        is_far_too_slow = factor < tuning.TRIAL_AT_ONCE_BELOW
        is_time_for_trial = self._rounds_until_trial <= 0 and factor < tuning.TRIAL_PUT_OFF_ABOVE
        if not (is_far_too_slow or is_time_for_trial):
            self._limit = self._limit * factor + _SPARE_SLOT
        elif self._limit > SLOTS_MIN * tuning.LATENCY_TOLERANCE:
            self._begin_trial(latency)
        else:  # The limit is too low to halve, so what we see is the unloaded time.
            self._unloaded_latency = latency
            self._limit = 2.0 * SLOTS_MIN

    def _begin_trial(self, latency: float) -> None:
        self._trial = _Trial(self._limit, latency)
        self._limit /= 2

    def _judge_trial(self, trial: _Trial, latency: float) -> None:
        was_still_queueing = latency < trial.latency_before * tuning.STILL_QUEUEING_SHARE
        if was_still_queueing and self.slots > SLOTS_MIN * tuning.LATENCY_TOLERANCE:
            self._begin_trial(latency)
            return
        self._unloaded_latency = latency
        self._trial = None
        self._rounds_until_trial = tuning.ROUNDS_BETWEEN_TRIALS
        factor = min(1.0, tuning.LATENCY_TOLERANCE * latency / trial.latency_before)
        self._limit = trial.limit_before * factor + _SPARE_SLOT
