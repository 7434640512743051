"""The messages of the exchange between a gate and its store. `gate.py` explains the exchange.

Every list of amounts follows the order of `SyncRequest.limits`. Nodes of different versions read each other's
`PeerState`, so the order of its fields is part of the store's format.
"""

import math

from msgspec import Struct

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.ticket import Payer
from swarmgate.core.limits.findings import Findings
from swarmgate.core.limits.limit import Limit

OTHER_NODES = "other_nodes"  # What can block a gate besides its limits.
ANY_LEVEL = -1e15  # In place of the level that a ticket needs, for a limit that cannot hold it.


class GrantRequest(Struct, gc=False, array_like=True):
    """What one ticket needs in order to run."""

    rank: float  # It yields to a ticket of a smaller rank that waits on another node.
    levels_needed: list[float]  # Its charge, and the holdback that must be left afterwards.
    charges: list[float]


class Strain(Struct, frozen=True, gc=False):
    """The pressure from the signals that only one node can see: with its whole backlog, and without the trivial one."""

    overall: float = 0.0
    above_trivial: float = 0.0


class Served(Struct, frozen=True, gc=False, array_like=True):
    """What one node has served one key at one priority. The node numbers each change to any such total."""

    priority: int
    payer: Payer
    since: int  # The change with which this total began.
    number: int  # Its latest.
    tokens: float


class Waiter(Struct, frozen=True, gc=False, array_like=True):
    """A key that has tickets waiting on one node, and for how long that node has served none of them."""

    payer: Payer
    unserved_seconds: float


class Shares(Struct, frozen=True, array_like=True):
    """One node's part in the fair shares of a gate. See `share_news.py`."""

    is_blocked: bool
    waiters: tuple[list[Waiter], ...]  # By priority.
    served: tuple[Served, ...]  # The least lately changed first.


class PeerState(Struct, frozen=True, array_like=True):
    """What one node tells the others about a gate. The store passes it on unread. Tuples go by priority."""

    waiting: tuple[int, ...]
    running: tuple[int, ...]
    queued: tuple[Cost, ...]
    demand_above: tuple[Cost, ...]
    served: tuple[float, ...]  # The weight that has been granted so far, from which floors are earned.
    future_calls: Cost  # What the conversations of its open tickets are likely still to ask for.
    strain: float  # The pressure from signals that only this node can see.
    learned: tuple[Limit, ...]
    learned_version: int
    lenders: tuple[str, ...]  # The tasks that hold a slot here.
    tokens_in_flight: float
    # Nodes of the first release send none of the rest.
    findings: Findings | None = None  # With its times counted from when it was sent.
    accepted: int = 0  # How many of its attempts the service has accepted so far, and how many it has refused.
    refused: int = 0
    refusals_lead: int = 0  # By how many its latest 429s outnumber its acceptances.
    seconds_since_critical: float = math.inf
    future_trivial_calls: Cost = NOTHING
    strain_above_trivial: float = 0.0
    shares: Shares | None = None

    @property
    def open_tickets(self) -> int:
        return sum(self.waiting) + sum(self.running)


class SyncRequest(Struct):
    """From a gate to its store: what has happened since the last exchange, and which tickets should run next."""

    limits: tuple[Limit, ...]
    settled: list[float]  # For a bucket, the refund. For a stock, all that this node now holds.
    ceilings: dict[str, float]  # Levels that the provider says are lower than ours.
    grant_requests: list[GrantRequest]  # They are granted in order, up to the first that does not fit.
    next_rank: float | None  # The rank of the first ticket that waits behind these.
    own_state: PeerState | None  # None where there are no other nodes to tell.


class SyncReply(Struct):
    """From the store to a gate: how many of the requested tickets may run, and what stopped the next one."""

    granted: int
    levels: list[float]
    blocked_on: str = ""
    retry_in_seconds: float | None = None  # None where time alone will not help.
    peers: dict[str, PeerState] = {}
