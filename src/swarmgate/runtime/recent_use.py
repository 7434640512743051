"""What each deployment has served in the last few minutes, on all nodes."""

import math
import secrets

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.core.record import CallRecord
from swarmgate.runtime.gate_use import GateUse
from swarmgate.store.base import Store
from swarmgate.telemetry.deployment_use import UseByModel

MINUTES_KEPT = 5  # The current one, and four whole ones before it.
DEPLOYMENTS_A_MINUTE_MAX = 1_000  # On one node. Some servers answer to any name that a caller makes up.
PUBLISH_SECONDS = 2.0
_TOPIC = "recent-use"


class RecentUse:
    """Counts this node's calls by the minute, and exchanges those counts with the other nodes."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.of_gates = GateUse(store, clock)
        self._store = store
        self._clock = clock
        self._node = secrets.token_hex(4)
        self._minutes: dict[int, dict[str, UseByModel]] = {}  # By minute since the epoch, and then by node.
        self._unpublished: set[int] = set()  # Minutes.
        self._published_at = -math.inf
        store.subscribe(_TOPIC, self._on_counts_elsewhere)

    def observe(self, record: CallRecord) -> None:
        """Count a call that has ended, if it was answered or used tokens. Calls to made-up models are neither."""
        if not record.deployment or not (record.usage.input or record.outcome == "ok"):
            return
        minute = self._current_minute()
        by_node = self._by_node(minute)
        counts = by_node.get(self._node)
        if counts is None:
            counts = by_node[self._node] = UseByModel()
        if counts.size < DEPLOYMENTS_A_MINUTE_MAX or counts.has(record.served_by, record.deployment):
            counts.add_call(record)
            self._unpublished.add(minute)

    def totals(self) -> UseByModel:
        self._forget_old()
        totals = UseByModel()
        for by_node in self._minutes.values():
            for counts in by_node.values():
                totals.add(counts)
        return totals

    def publish(self) -> None:
        """Call this regularly. The store keeps each minute's counts, for nodes that start later."""
        now = self._clock.now()
        if not self._store.shared or now - self._published_at < PUBLISH_SECONDS:
            return
        self._published_at = now
        for minute in self._unpublished:
            counts = msgspec.msgpack.encode(self._minutes[minute][self._node])
            self._store.publish(_TOPIC, f"{minute}/{self._node}", counts, MINUTES_KEPT * 60)
        self._unpublished.clear()

    def _on_counts_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        minute, node = name.split("/")
        self._by_node(int(minute))[node] = msgspec.msgpack.decode(value, type=UseByModel)

    def _by_node(self, minute: int) -> dict[str, UseByModel]:
        if minute not in self._minutes:
            self._forget_old()
            self._minutes[minute] = {}
        return self._minutes[minute]

    def _forget_old(self) -> None:
        oldest = self._current_minute() - MINUTES_KEPT + 1
        self._minutes = {minute: by_node for minute, by_node in self._minutes.items() if minute >= oldest}
        self._unpublished.intersection_update(self._minutes)

    def _current_minute(self) -> int:
        return int(self._clock.wall() // 60)
