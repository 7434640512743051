"""Quota that is kept back for higher priorities, in step with what they have lately asked for."""

import math

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.limit import Limit
from swarmgate.core.priority import CRITICAL, STANDARD, Priority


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


def holdback(limit: Limit, demand_above: Cost) -> float:
    """How much of a limit must be left after a grant. Stocks hold nothing back: an idle slot helps nobody."""
    if not limit.refill_per_second:
        return 0.0
    demand: float = getattr(demand_above, limit.unit)
    clock_margin = limit.refill_per_second * tuning.CLOCK_MARGIN_SECONDS
    return min(demand + clock_margin, limit.size * tuning.HOLDBACK_SHARE_MAX)
