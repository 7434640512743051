"""The store's side of the exchange, for one gate. store/lua/exchange.lua is its twin, and the two must agree."""

import math
from dataclasses import dataclass
from operator import sub
from typing import NamedTuple

from swarmgate.core.gate.sync import OTHER_NODES, GrantRequest, PeerState, SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit, settled_level

NODE_TTL_SECONDS = 6.0  # After this much silence, a node's slots are free again.
WAITER_TTL_SECONDS = 0.5  # After this much silence, nobody yields to a node's waiting tickets.
NODE_TURN_SECONDS = 0.25  # How long one node may be served while another waits at the same rank.
_EPSILON = 1e-6


@dataclass(slots=True)
class _NodeEntry:
    """What the store remembers of a node's last exchange."""

    seen_at: float
    held: dict[str, float]  # By stock.
    waiting_rank: float | None
    unserved_since: float
    state: PeerState


class _Obstacle(NamedTuple):
    """What keeps a ticket from being granted, and for how long."""

    name: str
    seconds: float | None  # None where time alone will not remove it.


class SharedLevels:
    """The levels of one gate's buckets, and what each node holds of its stocks."""

    def __init__(self) -> None:
        self._buckets: dict[str, float] = {}
        self._filled_at = 0.0
        self._nodes: dict[str, _NodeEntry] = {}

    def exchange(self, node: str, request: SyncRequest, now: float) -> SyncReply:
        # The node's own entry is taken out meanwhile, so that `_nodes` has only the others.
        before = self._nodes.pop(node, None)
        if self._nodes:
            self._nodes = {name: each for name, each in self._nodes.items() if now - each.seen_at < NODE_TTL_SECONDS}
        unserved_since = now if before is None or before.waiting_rank is None else before.unserved_since

        reply = SyncReply(0, self._settled_levels(request, now))
        waiting_rank = request.next_rank
        for wanted in request.grant_requests:
            if obstacle := self._obstacle(wanted, request.limits, reply.levels, unserved_since, now):
                reply.blocked_on = obstacle.name
                reply.retry_in_seconds = obstacle.seconds
                waiting_rank = wanted.rank
                break
            reply.levels = list(map(sub, reply.levels, wanted.charges))
            reply.granted += 1

        levels = zip(request.limits, reply.levels, strict=True)
        buckets = {limit.name: level for limit, level in levels if limit.refill_per_second}
        # Nodes may differ in their config or their release. One that knows of no buckets leaves the others' alone.
        if buckets:
            self._buckets = buckets
            self._filled_at = now
        if request.own_state is not None:
            reply.peers = {name: other.state for name, other in self._nodes.items()}
            if reply.granted:
                unserved_since = now
            held = _held_after(request, reply.granted)
            self._nodes[node] = _NodeEntry(now, held, waiting_rank, unserved_since, request.own_state)
        return reply

    def held_by_other_nodes(self, stock: Limit) -> float:
        held = 0.0
        for other in self._nodes.values():
            held += other.held.get(stock.name, 0)
        return held

    def _settled_levels(self, request: SyncRequest, now: float) -> list[float]:
        levels = []
        for index, limit in enumerate(request.limits):
            settled = request.settled[index]
            if limit.refill_per_second:
                refill = (now - self._filled_at) * limit.refill_per_second
                refilled = min(limit.size, self._buckets.get(limit.name, math.inf) + refill)
                levels.append(settled_level(limit, refilled, settled, request.ceilings.get(limit.name, math.inf)))
            else:
                levels.append(limit.size - settled - self.held_by_other_nodes(limit))
        return levels

    def _obstacle(
        self, wanted: GrantRequest, limits: tuple[Limit, ...], levels: list[float], unserved_since: float, now: float
    ) -> _Obstacle | None:
        """A stock that is short; else the bucket that takes longest; else another node's turn."""
        slowest_bucket = ""
        longest_seconds = 0.0
        for index, needed in enumerate(wanted.levels_needed):
            shortfall = needed - levels[index]
            if shortfall <= _EPSILON:
                continue
            limit = limits[index]
            if not limit.refill_per_second:
                return _Obstacle(limit.name, None)
            seconds = shortfall / limit.refill_per_second
            if seconds > longest_seconds:
                slowest_bucket = limit.name
                longest_seconds = seconds
        if slowest_bucket:
            return _Obstacle(slowest_bucket, longest_seconds)
        for other in self._nodes.values():
            if _goes_first(other, wanted.rank, unserved_since, now):
                return _Obstacle(OTHER_NODES, None)
        return None


def _goes_first(other: _NodeEntry, rank: float, unserved_since: float, now: float) -> bool:
    if other.waiting_rank is None or now - other.seen_at >= WAITER_TTL_SECONDS:
        return False
    if other.waiting_rank == rank:
        return other.unserved_since + NODE_TURN_SECONDS < unserved_since
    return other.waiting_rank < rank


def _held_after(request: SyncRequest, granted: int) -> dict[str, float]:
    return {
        limit.name: request.settled[index] + sum(each.charges[index] for each in request.grant_requests[:granted])
        for index, limit in enumerate(request.limits)
        if not limit.refill_per_second
    }
