"""The store's side of the exchange, for one gate."""

import math
from dataclasses import dataclass
from operator import sub

from swarmgate.core.gate.sync import OTHER_NODES, PAUSE, GrantRequest, PeerState, SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit

NODE_TTL_SECONDS = 6.0  # of silence, after which a node's slots are free again
WAITER_TTL_SECONDS = 0.5  # of silence, after which nobody yields to its waiting tickets
TURN_SECONDS = 0.25  # how long one node may be served while another waits at the same rank
_EPSILON = 1e-6


@dataclass(slots=True)
class _Node:
    seen_at: float
    holding: dict[str, float]
    rank: float | None
    unserved_since: float
    notice: PeerState | None


class SharedLevels:
    def __init__(self) -> None:
        self._buckets: dict[str, float] = {}
        self._filled_at = 0.0
        self._paused_until = -math.inf
        self._nodes: dict[str, _Node] = {}

    def exchange(self, node: str, ask: SyncRequest, now: float) -> SyncReply:
        before = self._nodes.pop(node, None)
        if self._nodes:
            self._nodes = {name: o for name, o in self._nodes.items() if now - o.seen_at < NODE_TTL_SECONDS}
        if ask.pause_seconds:
            self._paused_until = max(self._paused_until, now + ask.pause_seconds)
        unserved_since = now if before is None or before.rank is None else before.unserved_since

        answer = SyncReply(0, self._levels(ask, now))
        rank = ask.rank_behind
        for want in ask.wants:
            if obstacle := self._obstacle(want, ask.limits, answer.levels, unserved_since, now):
                answer.blocked_on, answer.retry_in_seconds = obstacle
                rank = want.rank
                break
            answer.levels = list(map(sub, answer.levels, want.takes))
            answer.granted += 1

        self._buckets = {limit.name: answer.levels[index] for index, limit in enumerate(ask.limits)}
        self._filled_at = now
        if ask.notice is not None:
            answer.notices = {name: other.notice for name, other in self._nodes.items() if other.notice}
            since = now if answer.granted else unserved_since
            self._nodes[node] = _Node(now, _holding(ask, answer.granted), rank, since, ask.notice)
        return answer

    def _levels(self, ask: SyncRequest, now: float) -> list[float]:
        levels, seconds = [], now - self._filled_at
        for index, limit in enumerate(ask.limits):
            if limit.refill_per_second:
                refilled = self._buckets.get(limit.name, math.inf) + seconds * limit.refill_per_second
                level = (refilled if refilled < limit.size else limit.size) + ask.settled[index]
                level = min(level, limit.size, ask.ceilings.get(limit.name, level))
            else:
                level = limit.size - ask.settled[index]
                for other in self._nodes.values():
                    level -= other.holding.get(limit.name, 0)
            levels.append(level)
        return levels

    def _obstacle(
        self, want: GrantRequest, limits: tuple[Limit, ...], levels: list[float], unserved_since: float, now: float
    ) -> tuple[str, float | None] | None:
        if now < self._paused_until:
            return PAUSE, self._paused_until - now
        name, seconds = "", 0.0
        for index, need in enumerate(want.needs):
            if need > 0 and need - (level := levels[index]) > _EPSILON:
                limit = limits[index]
                if not limit.refill_per_second:
                    return limit.name, None
                if (delay := (need - level) / limit.refill_per_second) > seconds:
                    name, seconds = limit.name, delay
        if name:
            return name, seconds
        for other in self._nodes.values():
            waits = other.rank is not None and now - other.seen_at < WAITER_TTL_SECONDS
            if waits and (other.rank, other.unserved_since + TURN_SECONDS) < (want.rank, unserved_since):
                return OTHER_NODES, None
        return None


def _holding(ask: SyncRequest, granted: int) -> dict[str, float]:
    return {
        limit.name: ask.settled[index] + sum(want.takes[index] for want in ask.wants[:granted])
        for index, limit in enumerate(ask.limits)
        if not limit.refill_per_second
    }
