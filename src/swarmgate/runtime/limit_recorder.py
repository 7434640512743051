"""Writes what each gate has learned to the ledger, so that a replay can use the limits that the config leaves out.

It looks at the gates on a timer, and so adds nothing to a call. A gate forgets an inferred limit soon after the load
has passed, but the service still has that limit. So the ledger keeps each one until a newer figure replaces it.
"""

import asyncio
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from swarmgate.core import tuning
from swarmgate.core.limits.limit import CONCURRENCY, Room
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.store.ledger.learned_limits import LearnedLimit, Source
from swarmgate.store.ledger.tables import LIMITS
from swarmgate.store.ledger.writer import Ledger

LOOK_SECONDS = 2.0


class LimitRecorder:
    """Keeps the ledger's table `limits` up to date."""

    def __init__(self, scheduler: Scheduler, ledger: Ledger) -> None:
        self._scheduler = scheduler
        self._ledger = ledger
        self._written: WeakKeyDictionary[LiveGate, list[LearnedLimit]] = WeakKeyDictionary()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            self.write_changes()

    def write_changes(self) -> None:
        now = self._scheduler.clock.wall()
        for gate in self._scheduler.gates.values():
            limits = list(_learned_by(gate))
            written = self._written.get(gate, ())
            for limit in limits:
                if limit not in written:
                    self._ledger.keep(LIMITS, limit._replace(at=now).row)
            self._written[gate] = limits


def _learned_by(gate: LiveGate) -> Iterator[LearnedLimit]:
    """They have no time yet, so that one which has not changed equals the last."""
    learner = gate.core.learner
    now = gate.used_at

    def learned(
        name: str, source: Source, figure: float | None, burst_seconds: float | None = None, room: Room = Room.USUAL
    ) -> LearnedLimit:
        return LearnedLimit(0.0, gate.kind, gate.name, name, source, figure, burst_seconds, int(room))

    for name, watch in learner.watches.items():
        if watch.is_doubted(now):
            yield learned(name, "headers", None)
        elif limit := learner.learned.get(name):
            yield learned(name, "headers", watch.figure, limit.size / limit.refill_per_second, limit.room)
        elif any(limit.name == name for limit in gate.core.policy.limits):
            # The config's figure is in force, but the config of a replay may leave it out.
            yield learned(name, "headers", watch.figure, gate.core.policy.burst_seconds)
    if slots := learner.server.load.slots:
        yield learned(CONCURRENCY, "server", slots)
    if learner.slot_finder and learner.slot_finder.has_found_capacity:
        yield learned(CONCURRENCY, "latency", learner.slot_finder.slots)
    findings = learner.refusals.findings
    if findings.cap:
        yield learned(CONCURRENCY, "refusals", findings.cap.slots)
    # The pace itself is a search, which passes the provider's rate on purpose.
    if findings.pace and (rate := max(findings.pace.proven_rate, findings.pace.best_rate)):
        yield learned("rpm", "refusals", 60 * rate, tuning.PACE_BURST_SECONDS + 1 / rate, Room.NONE)
