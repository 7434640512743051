"""Quota kept back for higher priorities, in step with what they have lately asked for."""

import math

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.limit import Limit
from swarmgate.core.priority import Priority

BUCKET_SHARE_MAX = 0.5
CLOCK_MARGIN_SECONDS = 0.1  # refill left unspent, because the provider's clock is not ours


class Demand:
    """What critical and standard calls asked for, fading over the length of the bucket."""

    def __init__(self) -> None:
        self._asked = [(NOTHING, 0.0), (NOTHING, 0.0)]

    def add(self, priority: Priority, cost: Cost, now: float, burst_seconds: float) -> None:
        if priority is not Priority.TRIVIAL:
            asked, at = self._asked[priority]
            self._asked[priority] = cost.plus(asked, math.exp(min(0.0, at - now) / burst_seconds)), now

    def above(self, priority: int, now: float, burst_seconds: float) -> Cost:
        total = NOTHING
        for asked, at in self._asked[:priority]:
            if asked is not NOTHING:
                total = total.plus(asked, math.exp((at - now) / burst_seconds))
        return total


def holdback(limit: Limit, demand_above: Cost) -> float:
    """How much of a limit must be left after a grant. Stocks hold nothing back: an idle slot helps nobody."""
    if not limit.refill_per_second:
        return 0.0
    asked: float = getattr(demand_above, limit.unit)
    return min(asked + limit.refill_per_second * CLOCK_MARGIN_SECONDS, limit.size * BUCKET_SHARE_MAX)
