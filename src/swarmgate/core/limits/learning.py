"""The limits in force at a gate: those that are configured, and those that are learned from what comes back."""

from collections.abc import Sequence

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.cost import Cost
from swarmgate.core.limits.limit import CONCURRENCY, PER_MINUTE, Limit, per_minute, slots
from swarmgate.core.limits.pace import PaceMeter
from swarmgate.core.limits.slot_finder import Sample, SlotFinder

PACE = "pace"
_PACE_BURST_SECONDS = 0.25
_BURST_SECONDS_MIN = 0.25
_SAME_SIZE_SHARE = 0.2  # Reset times are rounded, so a bucket whose size differs by less than this is the same one.


class LimitReading(Struct, frozen=True, gc=False):
    """What a provider said about one of its per-minute limits, as of the moment when it admitted the call."""

    name: str
    per_minute: float
    remaining: float
    full_in_seconds: float | None = None


class LimitLearner:
    """Keeps `limits` up to date for one gate. A configured limit always wins over a learned one of the same name.

    It learns in three ways: buckets from rate-limit headers, a pace from bare 429s, and slots from latency.
    Once a provider has sent headers, the other two are dropped.
    """

    def __init__(self, configured: tuple[Limit, ...], *, from_latency: bool) -> None:
        self.limits: tuple[Limit, ...] = ()
        self.learned: dict[str, Limit] = {}
        self.version = 0  # It grows with each change. Where nodes differ, the highest version wins.
        self._configured: dict[str, Limit] = {}
        self._slot_finder: SlotFinder | None = None
        self._pace_meter = PaceMeter()
        self._pace_set_at = 0.0
        self._provider_sends_headers = False
        self.configure(configured, from_latency=from_latency)

    def configure(self, configured: tuple[Limit, ...], *, from_latency: bool) -> None:
        self._configured = {limit.name: limit for limit in configured}
        if not from_latency or configured or self._provider_sends_headers:
            self._slot_finder = None
            self.learned.pop(CONCURRENCY, None)
        elif self._slot_finder is None:
            self._slot_finder = SlotFinder()
            self.learned[CONCURRENCY] = slots(self._slot_finder.slots, learned=True)
        self._combine()

    def adopt(self, learned: Sequence[Limit], version: int, now: float) -> None:
        """Take over what another node has learned."""
        self.learned = {limit.name: limit for limit in learned}
        self.version = version
        self._pace_set_at = now
        if self._slot_finder and CONCURRENCY in self.learned:
            self._slot_finder.adopt(int(self.learned[CONCURRENCY].size), now)
        self._combine()

    def note_reading(self, reading: LimitReading, seconds_since: float, charged_since: Cost) -> float:
        """Learn a limit from a header, and return the most that its level can be now."""
        if not self._provider_sends_headers:
            self._provider_sends_headers = True
            self._slot_finder = None
            self._forget(CONCURRENCY)
            self._forget(PACE)
        refill_per_second = reading.per_minute / 60
        if reading.name not in self._configured:
            self._learn_bucket(reading, refill_per_second)
        charged: float = getattr(charged_since, PER_MINUTE[reading.name])
        return reading.remaining + refill_per_second * seconds_since - charged

    def note_grant(self, now: float) -> None:
        self._pace_meter.note_sent()
        seconds_since_set = now - self._pace_set_at
        if PACE not in self.learned or seconds_since_set < 1:
            return
        if now - self._pace_meter.last_burst_at > tuning.PACE_LIFETIME_SECONDS:
            self._forget(PACE)
        else:
            growth = 1 + tuning.PACE_GROWTH_PER_SECOND * seconds_since_set
            self._set_pace(self.learned[PACE].refill_per_second * growth, now)

    def note_throttled(self, granted_at: float, now: float) -> bool:
        """Take in a 429, and return whether it begins a burst of them.

        A call that was already on its way when the first 429 came back belongs to the same burst.
        """
        begins_burst = granted_at > self._pace_meter.last_burst_at
        if begins_burst:
            self._pace_meter.begin_burst(now)
        self._pace_meter.note_refused()
        calls_per_second = self._pace_meter.calls_per_second()
        if calls_per_second and not self._provider_sends_headers:
            self._set_pace(calls_per_second * tuning.PACE_MARGIN, now)
        return begins_burst

    def note_answer(self, sample: Sample, now: float) -> None:
        if self._slot_finder:
            self._slot_finder.note_answer(sample, now)
            self._learn(slots(self._slot_finder.slots, learned=True))

    def note_overload(self, sample: Sample, now: float) -> None:
        if self._slot_finder:
            self._slot_finder.note_overload(sample, now)
            self._learn(slots(self._slot_finder.slots, learned=True))

    def _learn_bucket(self, reading: LimitReading, refill_per_second: float) -> None:
        # Some providers enforce a minute's limit over a few seconds. What is left, plus the refill
        # until the bucket is full, is its real size.
        burst_seconds = 60.0
        if reading.full_in_seconds is not None:
            burst_seconds = reading.remaining / refill_per_second + reading.full_in_seconds
            burst_seconds = min(60.0, max(_BURST_SECONDS_MIN, burst_seconds))
        known = self.learned.get(reading.name)
        if known and known.refill_per_second == refill_per_second:
            size_difference = abs(burst_seconds * refill_per_second - known.size)
            if size_difference < _SAME_SIZE_SHARE * known.size:
                return
        self._learn(per_minute(reading.name, reading.per_minute, burst_seconds, learned=True))

    def _set_pace(self, calls_per_second: float, now: float) -> None:
        self._pace_set_at = now
        size = max(1.0, calls_per_second * _PACE_BURST_SECONDS)
        self._learn(Limit(PACE, "calls", size, calls_per_second, learned=True))

    def _learn(self, limit: Limit) -> None:
        if self.learned.get(limit.name) != limit:
            self.learned[limit.name] = limit
            self.version += 1
            self._combine()

    def _forget(self, name: str) -> None:
        if self.learned.pop(name, None):
            self.version += 1
            self._combine()

    def _combine(self) -> None:
        self.limits = tuple((self.learned | self._configured).values())
