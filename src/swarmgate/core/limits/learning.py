"""The limits in force at a gate: those configured, and those learned from what comes back."""

from collections.abc import Sequence

from msgspec import Struct

from swarmgate.core.cost import Cost
from swarmgate.core.limits import limit as limits
from swarmgate.core.limits.limit import CONCURRENCY, PER_MINUTE, Limit
from swarmgate.core.limits.slot_finder import SlotFinder

PACE = "pace"
PACE_TTL_SECONDS = 120.0
_PACE_MARGIN = 0.95
_PACE_GROWTH_PER_SECOND = 0.01
_BURST_SECONDS_MIN = 0.25


class LimitReading(Struct, frozen=True, gc=False):
    """What a provider said about one of its per-minute limits, as of the moment it admitted the call."""

    name: str
    per_minute: float
    remaining: float
    full_in_seconds: float | None = None


class LimitLearner:
    def __init__(self, configured: tuple[Limit, ...], *, from_latency: bool) -> None:
        self.version = 0  # grows with each lesson; among nodes, the highest wins
        self.learned: dict[str, Limit] = {}
        self._capacity: SlotFinder | None = None
        self._pace = _Pace()
        self._pace_set_at = 0.0
        self._provider_reports = False
        self.configure(configured, from_latency=from_latency)

    def configure(self, configured: tuple[Limit, ...], *, from_latency: bool) -> None:
        self._configured = {limit.name: limit for limit in configured}
        if not from_latency or configured or self._provider_reports:
            self._capacity = None
            self.learned.pop(CONCURRENCY, None)
        elif self._capacity is None:
            self._capacity = SlotFinder()
            self.learned[CONCURRENCY] = limits.slots(self._capacity.slots, learned=True)
        self._publish()

    def adopt(self, learned: Sequence[Limit], version: int, now: float) -> None:
        self.learned, self.version, self._pace_set_at = {limit.name: limit for limit in learned}, version, now
        if self._capacity and CONCURRENCY in self.learned:
            self._capacity.adopt(int(self.learned[CONCURRENCY].size), now)
        self._publish()

    def read(self, reading: LimitReading, seconds_since: float, charged_since: Cost) -> float:
        """Learn a limit from a header, and return the most that its level can be now."""
        if not self._provider_reports:
            self._provider_reports, self._capacity = True, None
            self._forget(CONCURRENCY)
            self._forget(PACE)
        refill_per_second = reading.per_minute / 60
        if reading.name not in self._configured:
            self._learn_bucket(reading, refill_per_second)
        charged: float = getattr(charged_since, PER_MINUTE[reading.name])
        return reading.remaining + refill_per_second * seconds_since - charged

    def granted(self, now: float) -> None:
        self._pace.sent += 1
        if PACE in self.learned and now - self._pace_set_at >= 1:
            if now - self._pace.throttled_at > PACE_TTL_SECONDS:
                self._forget(PACE)
            else:
                growth = 1 + _PACE_GROWTH_PER_SECOND * (now - self._pace_set_at)
                self._set_pace(self.learned[PACE].refill_per_second * growth, now)

    def throttled(self, now: float, *, first_of_burst: bool) -> None:
        """A 429 with no figures in it. The calls accepted between two bursts of them show the provider's rate."""
        if first_of_burst:
            self._pace.begin_burst(now)
        if not self._provider_reports and (calls_per_second := self._pace.refused_one()):
            self._set_pace(calls_per_second * _PACE_MARGIN, now)

    def timed(self, latency: float, granted_at: float, running: int, now: float) -> None:
        if self._capacity:
            self._capacity.sample(latency, granted_at, running, now)
            self._learn(limits.slots(self._capacity.slots, learned=True))

    def overloaded(self, granted_at: float, now: float) -> None:
        if self._capacity:
            self._capacity.overloaded(granted_at, now)
            self._learn(limits.slots(self._capacity.slots, learned=True))

    def _learn_bucket(self, reading: LimitReading, refill_per_second: float) -> None:
        # Some providers enforce a minute's limit over a few seconds. What is left, plus the refill
        # until the bucket is full, is its real size.
        burst_seconds = 60.0
        if reading.full_in_seconds is not None:
            burst_seconds = reading.remaining / refill_per_second + reading.full_in_seconds
            burst_seconds = min(60.0, max(_BURST_SECONDS_MIN, burst_seconds))
        known = self.learned.get(reading.name)
        same_rate = known is not None and known.refill_per_second == refill_per_second
        if not (known and same_rate and abs(burst_seconds * refill_per_second - known.size) < 0.2 * known.size):
            self._learn(limits.per_minute(reading.name, reading.per_minute, burst_seconds, learned=True))

    def _set_pace(self, calls_per_second: float, now: float) -> None:
        self._pace_set_at = now
        self._learn(Limit(PACE, "calls", max(1.0, calls_per_second / 4), calls_per_second, learned=True))

    def _learn(self, limit: Limit) -> None:
        if self.learned.get(limit.name) != limit:
            self.learned[limit.name] = limit
            self.version += 1
            self._publish()

    def _forget(self, name: str) -> None:
        if self.learned.pop(name, None):
            self.version += 1
            self._publish()

    def _publish(self) -> None:
        self.limits = tuple((self.learned | self._configured).values())


class _Pace:
    def __init__(self) -> None:
        self.sent = 0
        self.throttled_at = -PACE_TTL_SECONDS
        self._accepted = 0
        self._seconds = 0.0

    def begin_burst(self, now: float) -> None:
        self._accepted, self._seconds = self.sent, now - self.throttled_at
        self.sent, self.throttled_at = 0, now

    def refused_one(self) -> float | None:
        self._accepted -= 1
        is_a_sample = self._accepted >= 2 and 0.5 <= self._seconds < PACE_TTL_SECONDS
        return self._accepted / self._seconds if is_a_sample else None
