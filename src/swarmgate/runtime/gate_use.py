"""What each gate has let through in the last minute, and how long its calls have been waiting, on all nodes."""

import heapq
from collections import deque

import msgspec
from msgspec import Struct

from swarmgate.core.clock import Clock
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.peer_reports import PeerReports
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.store.base import Store

GATES_PUBLISHED_MAX = 200
_MINUTE_SECONDS = 60
_REPORT_TTL_SECONDS = 5
_TOPIC = "gate-use"


class GateFigures(Struct, frozen=True, array_like=True, gc=False):
    """Of one gate. Nodes exchange these, so the order of the fields is part of the store's format."""

    last_minute: Cost = NOTHING  # As the gate's limits count it.
    longest_wait_seconds: float = 0.0

    def joined_with(self, other: "GateFigures") -> "GateFigures":
        longest_wait_seconds = max(self.longest_wait_seconds, other.longest_wait_seconds)
        return GateFigures(self.last_minute.plus(other.last_minute), longest_wait_seconds)


IDLE = GateFigures()
FiguresByGate = dict[tuple[str, str], GateFigures]  # By kind and name.


class GateUse:
    """Reads each gate's running total of charges at intervals, so that a call costs it nothing.

    A bucket's level cannot tell what a minute has used: under a steady load below the limit, the bucket stays full.
    """

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._totals: dict[LiveGate, deque[tuple[float, Cost]]] = {}  # Each with the time at which it was first seen.
        decode = msgspec.msgpack.Decoder(FiguresByGate).decode
        self._reports = PeerReports(store, clock, _TOPIC, decode=decode, ttl_seconds=_REPORT_TTL_SECONDS)

    def sample(self, scheduler: Scheduler) -> None:
        """Call this about once a second."""
        now = self._now()
        self._totals = {gate: self._totals.get(gate) or deque() for gate in scheduler.gates.values()}
        for gate, totals in self._totals.items():
            charged = gate.core.totals.charged
            if not totals or totals[-1][1] != charged:
                totals.append((now, charged))
            while len(totals) > 1 and totals[1][0] <= now - _MINUTE_SECONDS:
                totals.popleft()
        if self._store.nodes > 1:
            self._publish(self._own_figures(scheduler))

    def figures(self, scheduler: Scheduler) -> FiguresByGate:
        """A gate that has been idle on all nodes for a minute is left out."""
        figures = self._own_figures(scheduler)
        for of_peer in self._reports.by_node().values():
            for key, theirs in of_peer.items():
                figures[key] = figures.get(key, IDLE).joined_with(theirs)
        return figures

    def _own_figures(self, scheduler: Scheduler) -> FiguresByGate:
        now = self._now()
        waits = scheduler.waiting_room.longest_waits(now)
        figures: FiguresByGate = {}
        for key, gate in scheduler.gates.items():
            used = gate.core.totals.charged.minus(self._total_at(gate, now - _MINUTE_SECONDS))
            of_gate = GateFigures(used, max(waits.get(gate, 0.0), waits.get(gate.backing_off, 0.0)))
            if of_gate != IDLE:
                figures[key] = of_gate
        return figures

    def _total_at(self, gate: LiveGate, moment: float) -> Cost:
        total = NOTHING
        for seen_at, charged in self._totals.get(gate, ()):
            if seen_at > moment:
                break
            total = charged
        return total

    def _publish(self, figures: FiguresByGate) -> None:
        def importance(key: tuple[str, str]) -> tuple[float, float]:
            return figures[key].longest_wait_seconds, figures[key].last_minute.calls

        busiest = {key: figures[key] for key in heapq.nlargest(GATES_PUBLISHED_MAX, figures, key=importance)}
        self._reports.publish(msgspec.msgpack.encode(busiest))
