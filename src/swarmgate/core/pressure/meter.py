"""How a gate is doing: its pressure, how much of it is in use, and how long a call would wait."""

from swarmgate.core.advice import Smoothed, Symptoms
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.gate import Gate
from swarmgate.core.limits.holdback import holdback
from swarmgate.core.limits.limit import PER_MINUTE, Limit
from swarmgate.core.priority import Priority

# A bucket is there to absorb bursts, so conversations may outrun its refill by this much without pressure.
# Past that their calls soon count in full: a signed one that starts here can never leave.
AHEAD_TOLERANCE = 1.8
AHEAD_GAIN = 40.0


class Gauge:
    def __init__(self, gate: Gate, call_seconds_guess: float) -> None:
        self.symptoms = Symptoms()
        self.call_seconds = call_seconds_guess  # how long a call keeps its slot
        self.own_strain = 0.0
        self._gate = gate
        self._calls_timed = 0
        self._quota = Smoothed()
        self._strain = Smoothed()

    def timed(self, seconds: float, pace: float, now: float) -> None:
        self._calls_timed += 1
        self.call_seconds += (seconds - self.call_seconds) * max(0.05, 1 / self._calls_timed)
        self.symptoms.timed(seconds, pace, now)

    def pressure(self, now: float, *, down: bool = False) -> float:
        """The worst of the signals. A quota's falls over a quarter of its bucket, the others in seconds."""
        gate = self._gate
        queued = self._queued(Priority.TRIVIAL)
        quota = busy = 0.0
        quota_fall_seconds = gate.policy.burst_seconds / 4
        for limit, level in gate.levels(now):
            if not limit.refill_per_second:
                busy = max(busy, 1 - level / limit.size)
            elif limit.name in PER_MINUTE:
                spent = limit.size - level
                quota = max(quota, (spent + getattr(queued, limit.unit) + self._shortfall_ahead(limit)) / limit.size)
                quota_fall_seconds = min(quota_fall_seconds, limit.size / limit.refill_per_second / 4)
        wait_seconds = self._seconds_to_serve(queued, NOTHING, now) if queued.calls else 0.0
        strain = self.symptoms.strain(gate.policy.scale, int(queued.calls), wait_seconds, min(1.0, busy), now)
        self.own_strain = 1.0 if down else strain
        strain = max(self.own_strain, gate.peers.strain()) if gate.peers.notices else self.own_strain
        return max(self._quota.follow(quota, now, quota_fall_seconds), self._strain.follow(strain, now))

    def utilization(self, now: float) -> float:
        """The share in use of the fullest limit."""
        shares = (
            1 - level / limit.size
            for limit, level in self._gate.levels(now)
            if limit.name in PER_MINUTE or not limit.refill_per_second
        )
        return min(1.0, max(shares, default=0.0))

    def queue_length(self) -> int:
        return int(self._queued(Priority.TRIVIAL).calls)

    def expected_wait_seconds(self, priority: Priority, now: float, joining: Cost = NOTHING) -> float:
        """Until the last waiting ticket of this priority runs, with one more if it is `joining`."""
        queued = self._queued(priority).plus(joining)
        return self._seconds_to_serve(queued, self._gate.demand_above(priority, now), now)

    def _queued(self, down_to_priority: int) -> Cost:
        gate, total = self._gate, NOTHING
        if gate.waiting:
            for lane in gate.lanes.all[: down_to_priority + 1]:
                total = total.plus(lane.queued)
        return gate.peers.plus_queued(total, down_to_priority) if gate.peers.notices else total

    def _seconds_to_serve(self, queued: Cost, demand_above: Cost, now: float) -> float:
        seconds = max(0.0, self._gate.paused_until - now)
        for limit, level in self._gate.levels(now):
            short = getattr(queued, limit.unit) + holdback(limit, demand_above) - level
            seconds = max(seconds, short / (limit.refill_per_second or limit.size / max(1e-3, self.call_seconds)))
        return seconds

    def _shortfall_ahead(self, limit: Limit) -> float:
        """What running conversations will still ask for, unless the bucket refills about as fast as they do."""
        gate = self._gate
        ahead = gate.ahead.plus(gate.peers.ahead()) if gate.peers.notices else gate.ahead
        wanted: float = getattr(ahead, limit.unit)
        if wanted <= limit.refill_per_second * self.call_seconds:
            return 0.0
        seconds = ahead.calls / max(1, gate.open_tickets()) * self.call_seconds
        return min(wanted, AHEAD_GAIN * max(0.0, wanted - limit.refill_per_second * seconds * AHEAD_TOLERANCE))
