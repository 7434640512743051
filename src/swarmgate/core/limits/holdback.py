"""Room that is kept for higher priorities: what they have lately asked for, and some for calls that may yet come."""

import math

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.limit import CONCURRENCY, Limit, Room
from swarmgate.core.priority import CRITICAL, STANDARD, TRIVIAL, Priority

SLOTS_TO_KEEP_ONE = 4
CRITICAL_MEMORY_SECONDS = 600.0


class RecentDemand(Struct, frozen=True, gc=False):
    """What critical and standard calls had asked of a gate at `at`. It fades over the time that a bucket lasts."""

    critical: Cost = NOTHING
    standard: Cost = NOTHING
    at: float = 0.0

    def with_call(self, priority: Priority, cost: Cost, now: float, fade_seconds: float) -> "RecentDemand":
        if priority > STANDARD:
            return self
        remaining = self._remaining(now, fade_seconds)
        if priority is CRITICAL:
            return RecentDemand(cost.plus(self.critical, remaining), _scaled(self.standard, remaining), now)
        return RecentDemand(_scaled(self.critical, remaining), cost.plus(self.standard, remaining), now)

    def above(self, priority: int, now: float, fade_seconds: float) -> Cost:
        """The demand of all the priorities that are higher than this one."""
        if priority <= CRITICAL:
            return NOTHING
        total = self.critical if priority == STANDARD else self.critical.plus(self.standard)
        return total if total is NOTHING else _scaled(total, self._remaining(now, fade_seconds))

    def _remaining(self, now: float, fade_seconds: float) -> float:
        return math.exp((self.at - now) / fade_seconds) if now > self.at else 1.0


def _scaled(cost: Cost, factor: float) -> Cost:
    return cost if cost is NOTHING else NOTHING.plus(cost, factor)


class KeptRoom(Struct, frozen=True, gc=False):
    """What a call of one priority must leave of a gate's limits."""

    priority: int
    demand_above: Cost
    demand_seconds: float  # The time over which that demand came.
    reserve: float | None  # The share that the config tells it to leave. It replaces the defaults.
    has_seen_critical: bool  # In the last ten minutes.
    slots_taken: int = 0  # By calls that reached the server from outside the gateway.

    def of(self, limit: Limit) -> float:
        """What must be left after a grant. It is negative where the call may go past the limit."""
        if limit.room is Room.NONE:
            return 0.0
        if limit.refill_per_second:
            return self._of_bucket(limit)
        return self._of_stock(limit) + (self.slots_taken if limit.name == CONCURRENCY else 0)

    def _of_bucket(self, limit: Limit) -> float:
        demand: float = getattr(self.demand_above, limit.unit)
        reserved = limit.size * (self.reserve or 0.0)
        if limit.room is Room.LITTLE:
            seconds = tuning.WINDOW_ROOM_TIME_SHARE * limit.size / limit.refill_per_second
            return max(
                reserved,
                limit.size * tuning.WINDOW_ROOM_SHARE,
                demand * seconds / self.demand_seconds,
            )
        if self.reserve is None and self.priority == TRIVIAL:
            # A bucket refills as fast when it is half full as when it is empty, so this costs no throughput.
            reserved = limit.size * tuning.TRIVIAL_LEAVES_SHARE
        clock_margin = limit.refill_per_second * tuning.CLOCK_MARGIN_SECONDS
        return max(reserved, min(demand + clock_margin, limit.size * tuning.HOLDBACK_SHARE_MAX))

    def _of_stock(self, limit: Limit) -> float:
        """An idle slot is lost throughput, so few are kept."""
        if limit.is_from_latency:
            # That limit is above the service's capacity already, and keeping room under it would only raise it.
            share = max(tuning.CRITICAL_OVERSHOOT_SHARE, self.reserve or 0.0)
            return -max(tuning.CRITICAL_OVERSHOOT_SLOTS, limit.size * share) if self.priority <= CRITICAL else 0.0
        if self.priority <= CRITICAL:
            return 0.0
        if limit.unit != "slots":
            return limit.size * (self.reserve or 0.0)
        for_demand = math.floor(min(self.demand_above.slots, limit.size * tuning.SLOTS_FOR_DEMAND_SHARE))
        if self.reserve is not None:
            return max(for_demand, math.ceil(limit.size * self.reserve - 1e-9))
        keeps_one = self.has_seen_critical and limit.size >= SLOTS_TO_KEEP_ONE
        return max(for_demand, int(keeps_one))


NO_ROOM = KeptRoom(STANDARD, NOTHING, 1.0, 0.0, has_seen_critical=False)
