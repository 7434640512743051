"""A node's own share of each gate, for while a shared store does not answer."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import GrantRequest, SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit

EQUAL_PART = 0.15  # This much of each limit is split evenly, and the rest by how busy each node was.
_RECENT_SECONDS = 2.0


@dataclass(slots=True)
class _LastExchange:
    """The last exchange of a gate that the store itself answered."""

    request: SyncRequest
    reply: SyncReply
    at: float
    outages: int  # How many the store had had by then.


class LocalShares:
    """Answers gates in the store's place during an outage, and says afterwards what they used meanwhile."""

    def __init__(self) -> None:
        self._last_exchanges: dict[str, _LastExchange] = {}
        self._shares: dict[str, _Share] = {}

    def note_reply(self, gate: str, request: SyncRequest, reply: SyncReply, outages: int, now: float) -> None:
        """The store has answered, so a share would now begin from here."""
        self._last_exchanges[gate] = _LastExchange(request, reply, now, outages)
        self._shares.pop(gate, None)

    def exchange(self, gate: str, request: SyncRequest, nodes: int, now: float) -> SyncReply:
        return self._share(gate, nodes, now).exchange(request, now)

    def ceilings(self, gate: str, request: SyncRequest, outages: int, nodes: int, now: float) -> dict[str, float]:
        """The request's own ceilings, and lower ones after an outage, when the store's buckets have refilled unused."""
        last = self._last_exchanges.get(gate)
        if outages == (last.outages if last else 0):
            return request.ceilings
        levels = self.exchange(gate, _only_levels(request.limits, {}), nodes, now).levels
        return {
            limit.name: min(max(0.0, level), request.ceilings.get(limit.name, math.inf))
            for limit, level in zip(request.limits, levels, strict=True)
        }

    def forget(self, gate: str) -> None:
        self._last_exchanges.pop(gate, None)
        self._shares.pop(gate, None)

    def _share(self, gate: str, nodes: int, now: float) -> "_Share":
        if gate not in self._shares:
            self._shares[gate] = _Share(self._last_exchanges.get(gate), nodes, now)
        return self._shares[gate]


class _Share:
    """One gate's levels, scaled down to this node's part. Its replies are scaled up again, as if from the store."""

    def __init__(self, last: _LastExchange | None, nodes: int, now: float) -> None:
        self._levels = SharedLevels()
        self._part = _part_for(last, nodes, now)
        if last:
            limits = last.request.limits
            levels = {limit.name: level for limit, level in zip(limits, last.reply.levels, strict=True)}
            self.exchange(_only_levels(limits, levels), last.at)

    def exchange(self, request: SyncRequest, now: float) -> SyncReply:
        part = self._part
        limits = tuple(_part_of_limit(limit, part) for limit in request.limits)
        grant_requests = [_within_part(each, limits, part) for each in request.grant_requests]
        ceilings = {name: level * part for name, level in request.ceilings.items()}
        scaled = SyncRequest(limits, request.settled, ceilings, request.pause_seconds, grant_requests, None, None)
        reply = self._levels.exchange("", scaled, now)
        reply.levels = [level / part for level in reply.levels]
        return reply


def _part_for(last: _LastExchange | None, nodes: int, now: float) -> float:
    if last is None or now - last.at >= _RECENT_SECONDS:
        return 1 / nodes
    own_state = last.request.own_state
    peers = last.reply.peers
    own_tickets = own_state.open_tickets if own_state else 0
    all_tickets = own_tickets + sum(peer.open_tickets for peer in peers.values())
    if not all_tickets:
        return 1 / nodes
    return EQUAL_PART / nodes + (1 - EQUAL_PART) * own_tickets / all_tickets


def _only_levels(limits: tuple[Limit, ...], ceilings: dict[str, float]) -> SyncRequest:
    """A request that settles nothing and asks for no grant."""
    return SyncRequest(limits, [0.0] * len(limits), ceilings, 0.0, [], None, None)


def _part_of_limit(limit: Limit, part: float) -> Limit:
    return replace(limit, size=limit.size * part, refill_per_second=limit.refill_per_second * part)


def _within_part(request: GrantRequest, limits: tuple[Limit, ...], part: float) -> GrantRequest:
    """Only the holdback shrinks. A share that is smaller than one call still lets one call through at a time."""
    levels_needed = []
    for limit, needed, charge in zip(limits, request.levels_needed, request.charges, strict=True):
        holdback = needed - charge
        levels_needed.append(min(charge + holdback * part, limit.size))
    return replace(request, levels_needed=levels_needed)
