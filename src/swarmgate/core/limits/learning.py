"""The limits in force at a gate: those that are configured, and those that are learned from what comes back."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from swarmgate.core.health.attempts import AttemptLog
from swarmgate.core.limits.headers import HeaderWatch, LimitReading
from swarmgate.core.limits.inference import RefusalLearner
from swarmgate.core.limits.limit import CONCURRENCY, PACE, Limit, Room, slots
from swarmgate.core.limits.server_view import ServerView
from swarmgate.core.limits.server_watch import ServerLoad
from swarmgate.core.limits.slot_finder import Sample, SlotFinder


class LimitLearner:
    """Keeps `limits` up to date for one gate. A configured limit always wins over a learned one of the same name.

    It learns in three ways: buckets from rate-limit headers, slots from latency, and a pause, a pace and a cap from
    429s. The last goes on whatever else is known, since the limit that binds may be one that nobody has stated.
    Slots that a self-hosted server states itself count as configured, unless the config has a figure of its own.
    """

    def __init__(self, configured: tuple[Limit, ...], attempts: AttemptLog, *, from_latency: bool) -> None:
        self.refusals = RefusalLearner(attempts)
        self.learned: dict[str, Limit] = {}  # From headers and latency.
        self.version = 0  # It grows with each change to those. Where nodes differ, the highest version wins.
        self.slot_finder: SlotFinder | None = None
        self.watches: dict[str, HeaderWatch] = {}  # By limit.
        self.server = ServerView()
        self._configured: dict[str, Limit] = {}
        self._from_latency = False
        self._limits: tuple[Limit, ...] = ()
        self._inferred: tuple[Limit, ...] = ()  # As they were when `_limits` was made.
        self.configure(configured, from_latency=from_latency)

    @property
    def limits(self) -> tuple[Limit, ...]:
        if self._inferred is not self.refusals.limits:
            self._combine()
        return self._limits

    def configure(self, configured: tuple[Limit, ...], *, from_latency: bool) -> None:
        self._configured = {limit.name: limit for limit in configured}
        self._from_latency = from_latency
        # A service that states limits can defend itself.
        if not from_latency or configured or self.watches or self.server.load.slots:
            self.slot_finder = None
            self.learned.pop(CONCURRENCY, None)
        elif self.slot_finder is None:
            self.slot_finder = SlotFinder()
            self.learned[CONCURRENCY] = slots(self.slot_finder.slots, learned=True)
        self._combine()

    def note_server_load(self, load: ServerLoad) -> None:
        slots_before = self.server.load.slots
        self.server.load = load
        if load.slots != slots_before:
            self.configure(tuple(self._configured.values()), from_latency=self._from_latency)

    @property
    def uses_servers_slots(self) -> bool:
        return bool(self.server.load.slots) and CONCURRENCY not in self._configured

    def is_outdated_by(self, learned: Sequence[Limit], version: int) -> bool:
        """Two nodes may learn at the same moment, and must still come to agree.

        Else the one with the smaller bucket would keep the shared level below what the other's next call needs.
        """
        if version != self.version:
            return version > self.version
        return _tie_breaker(learned) > _tie_breaker(self.learned.values())

    def adopt(self, learned: Sequence[Limit], version: int, now: float) -> None:
        """Take over what another node has learned. Nodes of the first release list their pace among it."""
        self.learned = {limit.name: limit for limit in learned if limit.name != PACE}
        self.version = version
        if self.slot_finder and CONCURRENCY in self.learned:
            self.slot_finder.adopt(int(self.learned[CONCURRENCY].size), now)
        for name, watch in self.watches.items():
            if name in self.learned:
                watch.adopt(self.learned[name], now)
        self._combine()

    def forget(self, now: float) -> None:
        """Begin again from the config alone."""
        self.refusals.forget(now)
        self.learned = {}
        self.watches = {}
        self.slot_finder = None
        self.server.priority_refused_at = -math.inf
        self.version += 1
        self.configure(tuple(self._configured.values()), from_latency=self._from_latency)

    def watch_for(self, reading: LimitReading, sent_at: float) -> HeaderWatch | None:
        """None for a reading that says nothing: it is about another period, or about a limit that has changed since."""
        if reading.is_for_longer_period:
            self._unlearn(reading.name)
            return None
        if reading.name not in self.watches:
            self.watches[reading.name] = HeaderWatch()
            self.slot_finder = None
            self._unlearn(CONCURRENCY)
        watch = self.watches[reading.name]
        return watch if watch.takes(reading, sent_at) else None

    def note_reading(self, reading: LimitReading, watch: HeaderWatch, now: float) -> None:
        """Call this once the watch has taken the reading in."""
        if configured := self._configured.get(reading.name):
            room = Room.USUAL if watch.is_steady(now) else Room.LITTLE
            if configured.room is not room:
                self._configured[reading.name] = replace(configured, room=room)
                self._combine()
        elif watch.is_doubted(now):
            self._unlearn(reading.name)
        else:
            self._learn(watch.limit(reading, self.learned.get(reading.name), now))

    def note_answer(self, sample: Sample, now: float, *, is_enforced: bool) -> None:
        if self.slot_finder:
            if is_enforced:
                self.slot_finder.note_answer(sample, now)
            else:
                self.slot_finder.note_observed_answer(sample, now)
            self._learn(slots(self.slot_finder.slots, learned=True))

    def note_overload(self, sample: Sample, now: float) -> None:
        if self.slot_finder:
            self.slot_finder.note_overload(sample, now)
            self._learn(slots(self.slot_finder.slots, learned=True))

    def _learn(self, limit: Limit) -> None:
        if self.learned.get(limit.name) != limit:
            self.learned[limit.name] = limit
            self.version += 1
            self._combine()

    def _unlearn(self, name: str) -> None:
        if self.learned.pop(name, None):
            self.version += 1
            self._combine()

    def _combine(self) -> None:
        self._inferred = self.refusals.limits
        stated = {CONCURRENCY: slots(count)} if (count := self.server.load.slots) else {}
        self._limits = (*(self.learned | stated | self._configured).values(), *self._inferred)


def _tie_breaker(learned: Iterable[Limit]) -> list[tuple[str, float]]:
    return sorted([(limit.name, limit.size) for limit in learned if limit.name != PACE])
