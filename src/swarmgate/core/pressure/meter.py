"""The Cognitive Pressure Index of one gate: 0.0 is idle, and 1.0 is saturated.

Pressure is the worst of three parts. The quota part is the share of a bucket that is spent or spoken for. The strain
is the expected wait, latency and the service's own reports. The third part is its errors.

Each part rises at once and falls smoothly. For that the meter remembers where it stood just before the gate last
changed. Reading it remembers nothing, so pressure does not depend on who looks at it, or how often.
"""

import math

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.advice import LoadReport
from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.gate.sync import Strain
from swarmgate.core.limits.holdback import NO_ROOM
from swarmgate.core.limits.limit import PER_MINUTE, Limit
from swarmgate.core.pressure.signals import ServiceSignals
from swarmgate.core.priority import STANDARD, TRIVIAL, Priority


class _Measurement(Struct, frozen=True, gc=False):
    """The parts of pressure at one moment."""

    quota: float
    strain: float  # Smoothed, and over all nodes.
    own_strain: float  # As it is at this moment, on this node.
    errors: float
    at: float


class PressureMeter:
    """Turns a gate's snapshot, and the signals from its service, into pressure.

    It keeps two views. One counts everything. The other leaves out trivial work, which more important calls pass.
    """

    def __init__(self) -> None:
        self._signals = ServiceSignals()
        self._remembered = dict.fromkeys((STANDARD, TRIVIAL), _Measurement(0.0, 0.0, 0.0, 0.0, -math.inf))
        self.remembered_at = -math.inf

    @property
    def own_strain(self) -> Strain:
        """What this node tells the others, as of `remembered_at`."""
        overall = self._remembered[TRIVIAL]
        return Strain(max(overall.own_strain, overall.errors), self._remembered[STANDARD].own_strain)

    def read(self, gate: GateSnapshot, now: float, *, is_down: bool = False) -> float:
        measurement = self._measure(gate, TRIVIAL, now, is_down)
        return max(measurement.quota, measurement.strain, measurement.errors)

    def read_load(self, gate: GateSnapshot, priority: Priority, now: float) -> float:
        """The pressure that a call of this priority would meet: no backlog that it passes, and nobody's errors."""
        measurement = self._measure(gate, max(STANDARD, priority), now, is_down=False)
        return max(measurement.quota, measurement.strain)

    def remember(self, gate: GateSnapshot, now: float, *, is_down: bool = False) -> None:
        """Call this before a change that may lower pressure. Later readings fall smoothly from here."""
        self._remembered = {lowest: self._measure(gate, lowest, now, is_down) for lowest in self._remembered}
        self.remembered_at = now

    def normal_latency(self, path: str) -> float | None:
        return self._signals.normal_latency(path)

    def note_answer(self, path: str, seconds: float, unit_latency: float, now: float) -> None:
        self._signals.note_answer(path, seconds, unit_latency, now)

    def note_failure(self, now: float) -> None:
        self._signals.note_failure(now)

    def note_report(self, report: LoadReport, now: float) -> None:
        self._signals.note_report(report, now)

    def _measure(self, gate: GateSnapshot, lowest: Priority, now: float, is_down: bool) -> _Measurement:
        waiting = sum(gate.waiting[: lowest + 1])
        queued = gate.queued_down_to(lowest) if waiting else NOTHING
        quota = 0.0
        busy = 0.0
        for limit, level in gate.levels:
            if not limit.refill_per_second:
                busy = max(busy, 1 - level / limit.size)
            elif limit.name in PER_MINUTE:
                spoken_for = _spent(gate, lowest, limit, level) + getattr(queued, limit.unit)
                quota = max(quota, (spoken_for + _future_shortfall(gate, lowest, limit)) / limit.size)

        wait_seconds = gate.seconds_to_serve(queued, NO_ROOM) if waiting else 0.0
        own_strain = self._signals.strain(gate.policy.scale, waiting, wait_seconds, min(1.0, busy), now)
        errors = 1.0 if is_down else self._signals.error_rate(now)

        before = self._remembered[lowest]
        seconds = now - before.at
        strain = max(own_strain, gate.peer_strain if lowest is TRIVIAL else gate.peer_strain_above_trivial)
        if quota < before.quota:
            quota += (before.quota - quota) * math.exp(-seconds / _quota_fall_seconds(gate))
        if strain < before.strain:
            strain += (before.strain - strain) * math.exp(-seconds / tuning.STRAIN_FALL_SECONDS)
        if errors < before.errors:
            errors += (before.errors - errors) * math.exp(-seconds / tuning.STRAIN_FALL_SECONDS)
        return _Measurement(min(1.0, quota), min(1.0, strain), own_strain, errors, now)


def _spent(gate: GateSnapshot, lowest: Priority, bucket: Limit, level: float) -> float:
    """Higher priorities have the first claim on the refill, so what trivial work has spent is no load on them."""
    spent = bucket.size - level
    if lowest is TRIVIAL:
        return spent + gate.withheld(bucket)
    own_demand: float = getattr(gate.demand_above(TRIVIAL), bucket.unit)
    return min(spent, own_demand)


def _quota_fall_seconds(gate: GateSnapshot) -> float:
    refill_seconds = gate.policy.burst_seconds
    for limit, _ in gate.levels:
        if limit.name in PER_MINUTE:
            refill_seconds = min(refill_seconds, limit.size / limit.refill_per_second)
    return refill_seconds * tuning.QUOTA_FALL_SHARE


def _future_shortfall(gate: GateSnapshot, lowest: Priority, bucket: Limit) -> float:
    """The look-ahead: what open conversations will still ask for, unless the bucket refills about as fast.

    A bucket is there to absorb bursts, so conversations may outrun its refill a little without raising pressure.
    Past that their future calls soon count in full, because a signed conversation that starts here can never leave.
    """
    future_calls = gate.future_calls if lowest is TRIVIAL else gate.future_calls.minus(gate.future_trivial_calls)
    wanted: float = getattr(future_calls, bucket.unit)
    if wanted <= bucket.refill_per_second * gate.call_seconds:
        return 0.0
    open_tickets = sum(gate.waiting[: lowest + 1]) + sum(gate.running[: lowest + 1])
    seconds_of_calls = future_calls.calls / max(1, open_tickets) * gate.call_seconds
    excess = wanted - bucket.refill_per_second * seconds_of_calls * tuning.LOOK_AHEAD_TOLERANCE
    return min(wanted, tuning.LOOK_AHEAD_GAIN * max(0.0, excess))
