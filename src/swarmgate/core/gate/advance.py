"""A small share of each limit that a busy gate may hand out by itself, while it is far from all of them.

Order matters only when somebody has to wait. So a ticket that is granted from the advance passes no queue, needs
no exchange, and counts against nobody's fair share. That saves a third of a call's CPU time where calls come fastest.

The store counts the advance's slots as held, so a stock is never overdrawn. Buckets are charged with the next
exchange. They run into debt that way only if other nodes use up half of one within the advance's life.
"""

import math
from operator import le, sub

from msgspec.structs import astuple

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.limits.holdback import KeptRoom
from swarmgate.core.limits.limit import Limit, Room

SHARE = 1 / 32
LIFE_SECONDS = 0.05
# A gate is busy once its calls have followed each other within LIFE_SECONDS for this long. One burst is not enough,
# since it may be the start of an overload, in which shares count from the first call.
BUSY_AFTER_SECONDS = 0.1
PLENTY_SHARE = 0.5


class Advance:
    """What one node may grant at one gate without asking. Each exchange renews it, or ends it."""

    def __init__(self) -> None:
        self.amount = NOTHING  # As the store was last told. It is infinite in the units that no limit counts.
        self._limits: tuple[Limit, ...] = ()  # Those of which it is a share.
        self._ends_at = -math.inf
        self._allowed: tuple[float, ...] = ()  # By unit: the most that `_drawn` may come to.
        self._drawn = NOTHING  # Since the latest exchange began.
        self._had_plenty = False  # In the latest reply.
        self._call_came_at = -math.inf
        self._run_began_at = 0.0  # Of calls that have followed each other closely.

    def is_open(self, limits: tuple[Limit, ...], now: float) -> bool:
        return now < self._ends_at and limits is self._limits

    def is_wanted(self, now: float) -> bool:
        is_long_run = self._call_came_at - self._run_began_at >= BUSY_AFTER_SECONDS
        return is_long_run and now - self._call_came_at < LIFE_SECONDS

    def draw(self, cost: Cost, limits: tuple[Limit, ...], now: float) -> bool:
        """Call this for each ticket that finds nobody waiting. Returns whether it may run."""
        if now - self._call_came_at >= LIFE_SECONDS:
            self._run_began_at = now
        self._call_came_at = now
        if not self.is_open(limits, now):
            return False
        drawn = self._drawn.plus(cost)
        if not all(map(le, astuple(drawn), self._allowed)):
            return False
        self._drawn = drawn
        return True

    def close(self) -> None:
        """Something has happened that the latest reply did not know of."""
        self._ends_at = -math.inf
        self._had_plenty = False

    def ask(self, limits: tuple[Limit, ...], now: float) -> None:
        """An exchange begins. Until its reply, only the rest of the old advance may be drawn."""
        if not (self._had_plenty and self.is_wanted(now)):
            self.amount = NOTHING
            self.close()
            return
        if self.amount is NOTHING or limits is not self._limits:
            self.amount = _share_of(limits)
            self._limits = limits
            self._ends_at = -math.inf
        self._allowed = tuple(map(sub, self._allowed, astuple(self._drawn)))
        self._drawn = NOTHING

    def note_plenty(self, now: float) -> None:
        """The reply has shown that every limit has plenty left."""
        if self._had_plenty and self.amount is not NOTHING:
            self._allowed = astuple(self.amount)
            self._ends_at = now + LIFE_SECONDS
        self._had_plenty = True


def has_plenty(limit: Limit, level: float, room: KeptRoom) -> bool:
    """Whether a whole advance would leave half of the limit, and all the room that is kept for higher priorities."""
    if limit.inferred or limit.is_from_latency or limit.room is not Room.USUAL:
        return False  # Such a limit is a guess, and every call is evidence for or against it.
    return level - SHARE * limit.size >= max(PLENTY_SHARE * limit.size, room.of(limit))


def _share_of(limits: tuple[Limit, ...]) -> Cost:
    shares = dict.fromkeys(Cost.__struct_fields__, math.inf)
    for limit in limits:
        shares[limit.unit] = min(shares[limit.unit], SHARE * limit.size)
    return Cost(**shares)
