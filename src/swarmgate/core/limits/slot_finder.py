"""How many calls a service takes at a time, found from its latency.

Past its capacity a service only queues, and latency grows in step with the number of calls inside it.
So the limit is steered to where calls take `TOLERANCE` times their unloaded time: the service is then
full, with a short queue of its own. The unloaded time itself can change, and cannot be seen under load.
Every few rounds the limit is halved to look: if latency halves too we were still queueing and look
further down, and if not, that latency is the new baseline.
"""

import math

SLOTS_AT_START = 4
SLOTS_MIN = 2  # only outright overload takes it lower
SLOTS_MAX = 1024
TOLERANCE = 1.5
ROUNDS_BETWEEN_LOOKS = 10
SAMPLES_MIN = 8
_STILL_QUEUEING = 0.62  # half the calls took less than this share of the time
_NOISY_SAMPLES = 64
_MEAN_ERROR = 0.1
_SPARE_SLOT = 1.0  # keeps a small service busy while a slot changes hands
_OVERLOAD_CUT = 0.7


class SlotFinder:
    def __init__(self) -> None:
        self._limit = float(SLOTS_AT_START)
        self._baseline = math.inf
        self._looking_from: tuple[float, float] | None = None  # the limit and the latency before it was halved
        self._rounds_to_look = 3
        self._filled = False  # the limit was reached in this round
        self._begin_round(-math.inf)

    @property
    def slots(self) -> int:
        return round(self._limit)

    def adopt(self, slots: int, now: float) -> None:
        """Go on from the limit that another node has set."""
        if slots != self.slots:
            self._limit, self._looking_from = float(slots), None
            self._begin_round(now)

    def sample(self, latency: float, granted_at: float, running: int, now: float) -> None:
        if granted_at < self._round_began_at:
            return  # it ran under another limit
        self._samples += 1
        self._latency_sum += latency
        self._filled = self._filled or running >= self.slots
        self._square_sum += latency * latency
        if self._samples >= max(SAMPLES_MIN, 2 * self.slots) and self._mean_is_steady():
            self._steer(max(1e-6, self._latency_sum / self._samples))
            self._limit = min(max(self._limit, SLOTS_MIN), SLOTS_MAX)
            self._begin_round(now)

    def overloaded(self, granted_at: float, now: float) -> None:
        if granted_at >= self._round_began_at:
            self._limit, self._looking_from = max(1.0, self._limit * _OVERLOAD_CUT), None
            self._begin_round(now)

    def _mean_is_steady(self) -> bool:
        """Calls that differ a lot take more samples, or chance would pass for a change in load."""
        relative_variance = self._square_sum * self._samples / max(1e-12, self._latency_sum**2) - 1
        return self._samples >= min(_NOISY_SAMPLES, relative_variance / _MEAN_ERROR**2)

    def _steer(self, latency: float) -> None:
        self._baseline = min(self._baseline, latency)
        if self._looking_from:
            self._end_look(latency, *self._looking_from)
        elif self._filled:  # a limit that is not reached is not being tested
            self._rounds_to_look -= 1
            factor = TOLERANCE * self._baseline / latency
            is_due = factor < 0.6 or (self._rounds_to_look <= 0 and factor < 1.3)
            if is_due and self._limit <= SLOTS_MIN * TOLERANCE:  # too low to halve, so what we see is the baseline
                self._baseline, self._limit = latency, 2.0 * SLOTS_MIN
            elif is_due:
                self._look(latency)
            else:
                self._limit = self._limit * factor + _SPARE_SLOT

    def _look(self, latency: float) -> None:
        self._looking_from = self._limit, latency
        self._limit /= 2

    def _end_look(self, latency: float, limit_before: float, latency_before: float) -> None:
        if latency < latency_before * _STILL_QUEUEING and self.slots > SLOTS_MIN * TOLERANCE:
            self._look(latency)
            return
        self._baseline, self._looking_from, self._rounds_to_look = latency, None, ROUNDS_BETWEEN_LOOKS
        self._limit = limit_before * min(1.0, TOLERANCE * latency / latency_before) + _SPARE_SLOT

    def _begin_round(self, now: float) -> None:
        self._round_began_at = now
        self._samples = 0
        self._latency_sum = self._square_sum = 0.0
        self._filled = False
