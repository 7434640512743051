"""Corrections to a gate's buckets, on their way to the store.

A ticket is charged an estimate at its grant. What it really used, and what the provider's headers say, are known
only later. A gate gathers these corrections in one settlement, which rides on its next exchange.

    EMPTY --> OWED --> SENT --> APPLIED
      |                 ^
      +-----------------+

Until a settlement is APPLIED, the levels that the store last reported do not include it.
"""

import math
from enum import Enum, auto

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.limit import PAUSE, PER_MINUTE, Limit, settled_level


class SettlementState(Enum):
    """How far a settlement has got."""

    EMPTY = auto()  # There is nothing to tell the store.
    OWED = auto()  # It has corrections, and may gather more.
    SENT = auto()  # It is part of the exchange that is under way. New corrections go to the next settlement.
    APPLIED = auto()  # The store has answered.


EMPTY, OWED, SENT, APPLIED = SettlementState


class QuotaSettlement:
    """The corrections that go to the store in one exchange."""

    __slots__ = ("ceilings", "refund", "state", "turned_away")

    def __init__(self) -> None:
        self.state = EMPTY
        self.refund = NOTHING  # Negative where calls used more than their estimates.
        self.turned_away = NOTHING  # What refused calls were charged. Only configured limits count it.
        self.ceilings: dict[str, float] = {}  # By limit: the most that its level can be, going by the provider.

    def add_refund(self, unused: Cost) -> None:
        self._become_owed()
        self.refund = self.refund.plus(unused)
        # The headers behind these ceilings were written before this call overran its estimate.
        for name in self.ceilings:
            if name in PER_MINUTE and (amount := getattr(unused, PER_MINUTE[name])) < 0:
                self.ceilings[name] += amount

    def add_turned_away(self, charged: Cost) -> None:
        """A pace counts accepted calls, and headers will say whether the provider has counted this one."""
        self._become_owed()
        self.turned_away = self.turned_away.plus(charged)

    def refund_of(self, bucket: Limit) -> float:
        refund: float = getattr(self.refund, bucket.unit)
        if not bucket.learned:
            return refund
        return 0.0 if bucket.name == PAUSE else refund + float(getattr(self.turned_away, bucket.unit))

    def add_ceiling(self, limit_name: str, level: float) -> None:
        self._become_owed()
        self.ceilings[limit_name] = min(level, self.ceilings.get(limit_name, level))

    def note_sent(self) -> None:
        self.state = SENT

    def note_applied(self) -> None:
        self.state = APPLIED

    def correct(self, bucket: Limit, level: float) -> float:
        """A level that the store reported, as it will be once the store has this settlement."""
        return settled_level(bucket, level, self.refund_of(bucket), self.ceilings.get(bucket.name, math.inf))

    def _become_owed(self) -> None:
        assert self.state in (EMPTY, OWED), "a correction would be lost"
        self.state = OWED
