"""Quota that is kept back for higher priorities, in step with what they have lately asked for."""

import math

from swarmgate.core import tuning
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.limit import Limit
from swarmgate.core.priority import Priority


class RecentDemand:
    """What critical and standard calls have asked of a gate. A request fades over the time that a bucket lasts."""

    def __init__(self) -> None:
        self._totals = [NOTHING, NOTHING]
        self._updated_at = [0.0, 0.0]

    def add(self, priority: Priority, cost: Cost, now: float, fade_seconds: float) -> None:
        if priority is not Priority.TRIVIAL:
            self._totals[priority] = cost.plus(self._totals[priority], self._remaining(priority, now, fade_seconds))
            self._updated_at[priority] = now

    def above(self, priority: int, now: float, fade_seconds: float) -> Cost:
        """The demand of all priorities that are higher than this one."""
        total = NOTHING
        for higher in range(priority):
            if self._totals[higher] is not NOTHING:
                total = total.plus(self._totals[higher], self._remaining(higher, now, fade_seconds))
        return total

    def _remaining(self, priority: int, now: float, fade_seconds: float) -> float:
        return math.exp(min(0.0, self._updated_at[priority] - now) / fade_seconds)


def holdback(limit: Limit, demand_above: Cost) -> float:
    """How much of a limit must be left after a grant. Stocks hold nothing back: an idle slot helps nobody."""
    if not limit.refill_per_second:
        return 0.0
    demand: float = getattr(demand_above, limit.unit)
    clock_margin = limit.refill_per_second * tuning.CLOCK_MARGIN_SECONDS
    return min(demand + clock_margin, limit.size * tuning.HOLDBACK_SHARE_MAX)
