"""A gate at one moment, for whoever needs to know how it is doing: pressure, the planner, the mesh and status."""

from msgspec import Struct

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.limits.holdback import KeptRoom, RecentDemand
from swarmgate.core.limits.limit import PER_MINUTE, Limit
from swarmgate.core.priority import Priority

NO_DEMAND = (NOTHING, NOTHING, NOTHING)


class GateSnapshot(Struct, frozen=True, gc=False):
    """Its figures cover all nodes. Tuples of three go by priority."""

    name: str
    at: float
    policy: GatePolicy
    levels: tuple[tuple[Limit, float], ...]  # Each limit in force, with what is left of it.
    waiting: tuple[int, ...]
    running: tuple[int, ...]
    queued: tuple[Cost, ...]
    own_demand: RecentDemand
    peer_demand_above: tuple[Cost, ...]
    future_calls: Cost
    tokens_in_flight: float
    call_seconds: float
    pause_seconds_left: float  # A guess: a pause is taken to last as long again as it has so far.
    blocked_on: str  # What the first waiting ticket waits for. Empty if none waits.
    peer_strain: float  # The highest pressure that other nodes report from signals of their own.
    peer_strain_above_trivial: float = 0.0
    future_trivial_calls: Cost = NOTHING
    has_seen_critical: bool = False

    @property
    def limits(self) -> list[Limit]:
        return [limit for limit, _ in self.levels]

    @property
    def queue_length(self) -> int:
        return sum(self.waiting)

    @property
    def open_tickets(self) -> int:
        return sum(self.waiting) + sum(self.running)

    @property
    def utilization(self) -> float:
        """The share in use of the fullest quota or stock. Limits that only space calls out do not count."""
        shares = [
            1 - (level - self.withheld(limit)) / limit.size
            for limit, level in self.levels
            if limit.name in PER_MINUTE or not limit.refill_per_second
        ]
        return min(1.0, max(shares, default=0.0))

    def withheld(self, limit: Limit) -> float:
        """Room that is kept for calls which may never come is as good as used, for the trivial ones that wait on it."""
        if self.blocked_on != limit.name or not self.waiting[Priority.TRIVIAL]:
            return 0.0
        return self.room_left_by(Priority.TRIVIAL).of(limit)

    def queued_down_to(self, priority: Priority) -> Cost:
        """The cost of all that waits at this priority and above."""
        total = NOTHING
        for each in range(priority + 1):
            if self.waiting[each]:
                total = total.plus(self.queued[each])
        return total

    def expected_wait_seconds(self, priority: Priority, joining: Cost = NOTHING) -> float:
        """Until the last waiting ticket of this priority runs, or a ticket of the cost `joining` behind it."""
        return self.seconds_to_serve(self.queued_down_to(priority).plus(joining), self.room_left_by(priority))

    def demand_above(self, priority: int) -> Cost:
        own_demand = self.own_demand.above(priority, self.at, self.policy.burst_seconds)
        return own_demand.plus(self.peer_demand_above[priority])

    def room_left_by(self, priority: int) -> KeptRoom:
        return self.policy.room_left_by(priority, self.demand_above(priority), has_seen_critical=self.has_seen_critical)

    def seconds_to_refill(self, cost: Cost) -> float:
        """Until the buckets can have let this much through. A slot may come free at any moment."""
        buckets = [(limit, level) for limit, level in self.levels if limit.refill_per_second]
        # A call that is larger than a bucket goes as soon as that is full.
        shortfalls = [(getattr(cost, limit.unit) - max(level, 0) - limit.size, limit) for limit, level in buckets]
        return max([0.0, *(shortfall / limit.refill_per_second for shortfall, limit in shortfalls)])

    def seconds_to_serve(self, cost: Cost, room: KeptRoom) -> float:
        """Until the slowest of the limits has let this much through."""
        seconds = self.pause_seconds_left
        for limit, level in self.levels:
            shortfall = getattr(cost, limit.unit) + room.of(limit) - level
            freed_per_second = limit.refill_per_second or limit.size / max(1e-3, self.call_seconds)
            seconds = max(seconds, shortfall / freed_per_second)
        return seconds
