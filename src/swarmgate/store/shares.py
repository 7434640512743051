"""A node's own share of each gate, for while a shared store does not answer.

Nodes cannot hear each other then, and critical work may come to any of them. So each has an even share of every
limit, whatever it was doing before. A node that was busier than the others comes down to that over a few seconds,
so that a short outage costs little.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import GrantRequest, SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit

EVEN_AFTER_SECONDS = 5.0  # From this far into an outage, no node has more than an even share.
# Other nodes may have emptied a bucket that this node has not seen lately. It counts on this much being left.
UNSEEN_BUCKET_LEFT = 0.1
_RECENT_SECONDS = 2.0  # A gate with open tickets exchanges more often than this.


class StoreOutage(NamedTuple):
    """The store's latest outage, which may be over."""

    number: int  # 0 if there has been none.
    began_at: float
    nodes: int  # How many share the store.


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
        self._shares.pop(gate, None)
        self._last_exchanges[gate] = _LastExchange(request, reply, now, outages)

    def exchange(self, gate: str, request: SyncRequest, outage: StoreOutage, now: float) -> SyncReply:
        if gate not in self._shares:
            last = self._last_exchanges.get(gate)
            if last and last.at > outage.began_at:  # The store has answered since, so this is no part of that outage.
                outage = outage._replace(began_at=now)
            self._shares[gate] = _Share(last, outage)
            if outage.nodes > 1 and not _was_in_use(last, outage):
                self._shares[gate].assume_others_used_buckets(request)
        return self._shares[gate].exchange(request, now)

    def for_store(self, gate: str, request: SyncRequest, outage: StoreOutage, now: float) -> SyncRequest:
        """The request as it should be sent. The first after an outage adds what the store has missed.

        That is a ceiling for each bucket, which has refilled in the store as if nobody had used it.
        """
        last = self._last_exchanges.get(gate)
        if outage.number == (last.outages if last else 0):
            return request
        share = self._shares.get(gate) or _Share(last, outage)
        ceilings = {
            name: min(max(0.0, level), request.ceilings.get(name, math.inf))
            for name, level in share.known_levels(request.limits, now).items()
        }
        return replace(request, ceilings=ceilings)

    def forget(self, gate: str) -> None:
        self._last_exchanges.pop(gate, None)
        self._shares.pop(gate, None)


class _Share:
    """One gate's levels, scaled down to this node's part. Its replies are scaled up again, as if from the store."""

    def __init__(self, last: _LastExchange | None, outage: StoreOutage) -> None:
        self._levels = SharedLevels()
        self._began_at = outage.began_at
        self._even_part = 1 / outage.nodes
        self._extra_part = 0.0  # What it has beyond the even part as the outage begins.
        self._assumed_used: dict[str, float] = {}  # By bucket.
        if last is None:
            return
        if _was_in_use(last, outage):
            self._extra_part = max(0.0, _part_of_open_tickets(last) - self._even_part)
        limits = last.request.limits
        levels = {limit.name: level for limit, level in zip(limits, last.reply.levels, strict=True)}
        self.exchange(_only_levels(limits, levels), last.at)

    def assume_others_used_buckets(self, first_request: SyncRequest) -> None:
        """Lower the buckets as of the outage's beginning. Enough is left for the first ticket."""
        limits = first_request.limits
        known = self.known_levels(limits, self._began_at)
        ceilings = {limit.name: UNSEEN_BUCKET_LEFT * limit.size for limit in limits}
        if first_request.grant_requests:
            ticket = first_request.grant_requests[0]
            for limit, needed, charge in zip(limits, ticket.levels_needed, ticket.charges, strict=True):
                holdback = needed - charge
                ceilings[limit.name] = max(ceilings[limit.name], charge / self._even_part + holdback)
        self.exchange(_only_levels(limits, ceilings), self._began_at)
        self._assumed_used = {name: max(0.0, known[name] - ceiling) for name, ceiling in ceilings.items()}

    def known_levels(self, limits: tuple[Limit, ...], now: float) -> dict[str, float]:
        """Without what was only assumed to be used, since the nodes that did use it report that themselves."""
        levels = self.exchange(_only_levels(limits, {}), now).levels
        return {
            limit.name: level + self._assumed_used.get(limit.name, 0.0)
            for limit, level in zip(limits, levels, strict=True)
        }

    def exchange(self, request: SyncRequest, now: float) -> SyncReply:
        part = self._part_at(now)
        # What a bucket holds is always split evenly, since every node could spend its part of that at once.
        size_parts = [self._even_part if limit.refill_per_second else part for limit in request.limits]
        limits = tuple(
            replace(limit, size=limit.size * size_part, refill_per_second=limit.refill_per_second * part)
            for limit, size_part in zip(request.limits, size_parts, strict=True)
        )
        scaled = replace(
            request,
            limits=limits,
            ceilings={name: level * self._even_part for name, level in request.ceilings.items()},
            grant_requests=[_within_parts(each, limits, size_parts) for each in request.grant_requests],
            next_rank=None,
            own_state=None,
        )
        reply = self._levels.exchange("", scaled, now)
        reply.levels = [level / size_part for level, size_part in zip(reply.levels, size_parts, strict=True)]
        return reply

    def _part_at(self, now: float) -> float:
        seconds_out = max(0.0, now - self._began_at)
        return self._even_part + self._extra_part * max(0.0, 1 - seconds_out / EVEN_AFTER_SECONDS)


def _was_in_use(last: _LastExchange | None, outage: StoreOutage) -> bool:
    """Whether this node was using the gate as the outage began, and so knows its levels and the other nodes' load."""
    return last is not None and outage.began_at - last.at < _RECENT_SECONDS


def _part_of_open_tickets(last: _LastExchange) -> float:
    own_state = last.request.own_state
    own_tickets = own_state.open_tickets if own_state else 0
    all_tickets = own_tickets + sum(peer.open_tickets for peer in last.reply.peers.values())
    return own_tickets / all_tickets if all_tickets else 0.0


def _only_levels(limits: tuple[Limit, ...], ceilings: dict[str, float]) -> SyncRequest:
    """A request that settles nothing and asks for no grant."""
    return SyncRequest(limits, [0.0] * len(limits), ceilings, [], None, None)


def _within_parts(request: GrantRequest, limits: tuple[Limit, ...], parts: list[float]) -> GrantRequest:
    """Only the holdback shrinks. A share that is smaller than one call still lets one call through at a time."""
    levels_needed = []
    for limit, part, needed, charge in zip(limits, parts, request.levels_needed, request.charges, strict=True):
        holdback = needed - charge
        levels_needed.append(min(charge + holdback * part, limit.size))
    return replace(request, levels_needed=levels_needed)
