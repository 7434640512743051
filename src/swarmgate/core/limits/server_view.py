"""What one gate knows of the self-hosted server behind it, and what calls from outside take from its slots.

Outside calls count in full in what is expected of the gate, so that a call with a choice goes to another replica.
They count only in part against what it grants. A server serves in order of arrival, so a gate that gave way entirely
would hand the server to those who do not queue. Critical calls are never held for them.

The limit itself does not change, so nothing here passes between nodes. Each reads the server for itself.
"""

import math

from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.limits.holdback import KeptRoom
from swarmgate.core.limits.limit import CONCURRENCY, Limit
from swarmgate.core.limits.server_watch import NO_LOAD
from swarmgate.core.priority import CRITICAL

BATCH_MEMORY_SECONDS = 60.0
PRIORITY_REFUSAL_SECONDS = 600.0  # After this long the server is asked again, since it may have been restarted.

Levels = tuple[tuple[Limit, float], ...]


class ServerView:
    """Every gate has one. It changes nothing until it is given a `load`."""

    def __init__(self) -> None:
        self.load = NO_LOAD
        self.batch_seen_at = -math.inf  # Of the last call that the server may count as several.
        self.priority_refused_at = -math.inf
        self._most_running = 0

    def note_running(self, running: int) -> None:
        """`running` counts the gate's calls on all nodes."""
        self._most_running = max(self._most_running, running)

    def take_most_running(self, running: int) -> int:
        """The most calls that have run at once since this was last asked."""
        most_running = max(self._most_running, running)
        self._most_running = running
        return most_running

    def has_seen_batch(self, now: float) -> bool:
        return now - self.batch_seen_at < BATCH_MEMORY_SECONDS

    def refuses_priority(self, now: float) -> bool:
        return now - self.priority_refused_at < PRIORITY_REFUSAL_SECONDS

    def less_outside(self, levels: Levels) -> Levels:
        """The levels as a new call would find them at the server."""
        if not self.load.outside:
            return levels
        return tuple([(limit, self._level_left(limit, level)) for limit, level in levels])

    def with_outside(self, room: KeptRoom, limits: tuple[Limit, ...]) -> KeptRoom:
        """What a grant must leave free, with the slots that outside calls have taken."""
        if not self.load.outside or room.priority <= CRITICAL:
            return room
        return replace(room, slots_taken=self.slots_taken(limits))

    def slots_taken(self, limits: tuple[Limit, ...]) -> int:
        for limit in limits:
            if limit.name == CONCURRENCY:
                # Slots that were found from latency are what outside calls have left. Only a queue says more.
                calls = self.load.outside_waiting if limit.is_from_latency else self.load.outside
                return min(calls, math.floor(limit.size * tuning.OUTSIDE_SLOTS_SHARE_MAX))
        return 0

    def _level_left(self, limit: Limit, level: float) -> float:
        if limit.name != CONCURRENCY:
            return level
        if not limit.is_from_latency:
            level -= self.load.outside
        # A server with a queue has no free slot, whatever our limit is.
        return min(level, -self.load.outside_waiting) if self.load.outside_waiting else level
