"""A node's own share of a gate, for while the store is silent."""

import math

from msgspec.structs import replace

from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import GrantRequest, SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit

EQUAL_PART = 0.15  # of each limit is split evenly, and the rest by how busy each node was
_RECENT_SECONDS = 2.0


class Share:
    def __init__(self, last: tuple[SyncRequest, SyncReply, float] | None, nodes: int, now: float) -> None:
        """`last` is the gate's last exchange with the store, and when that was."""
        self._levels = SharedLevels()
        self._part = 1 / nodes
        if last:
            ask, answer, at = last
            own = ask.notice.open_tickets if ask.notice else 0
            elsewhere = sum(notice.open_tickets for notice in answer.notices.values())
            if now - at < _RECENT_SECONDS and own + elsewhere:
                self._part = EQUAL_PART / nodes + (1 - EQUAL_PART) * own / (own + elsewhere)
            levels = {limit.name: level for limit, level in zip(ask.limits, answer.levels, strict=True)}
            self.exchange(SyncRequest(ask.limits, [0.0] * len(levels), levels, 0.0, [], None, None), at)

    def exchange(self, ask: SyncRequest, now: float) -> SyncReply:
        part = self._part
        limits = tuple(_part_of_limit(limit, part) for limit in ask.limits)
        wants = [_part_of_want(want, limits, part) for want in ask.wants]
        ceilings = {name: level * part for name, level in ask.ceilings.items()}
        own_ask = SyncRequest(limits, ask.settled, ceilings, ask.pause_seconds, wants, None, None)
        answer = self._levels.exchange("", own_ask, now)
        answer.levels = [level / part for level in answer.levels]
        return answer

    def written_back(self, ask: SyncRequest, now: float) -> dict[str, float]:
        """Ceilings for the store, whose buckets have refilled as if nobody had called meanwhile."""
        levels = self.exchange(SyncRequest(ask.limits, [0.0] * len(ask.limits), {}, 0.0, [], None, None), now).levels
        own = {limit.name: max(0.0, level) for limit, level in zip(ask.limits, levels, strict=True)}
        return {name: min(level, ask.ceilings.get(name, math.inf)) for name, level in own.items()}


def _part_of_limit(limit: Limit, part: float) -> Limit:
    return replace(limit, size=limit.size * part, refill_per_second=limit.refill_per_second * part)


def _part_of_want(want: GrantRequest, limits: tuple[Limit, ...], part: float) -> GrantRequest:
    """Only the holdback shrinks. A share that is smaller than one call still lets one through at a time."""
    figures = zip(limits, want.needs, want.takes, strict=True)
    return replace(want, needs=[min(take + (need - take) * part, limit.size) for limit, need, take in figures])
