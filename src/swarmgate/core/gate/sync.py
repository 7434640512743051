"""What a gate and its store say to each other.

A gate has at most one exchange under way. It reports what it settled and what it wants, and hears what
it got, when to ask again, and what the same gate on other nodes has to say. All lists of amounts follow
the order of `SyncRequest.limits`. The store knows nothing of priorities or tokens: policy stays in the gate.
"""

from msgspec import Struct

from swarmgate.core.cost import Cost
from swarmgate.core.limits.limit import Limit

# What can hold a gate besides its limits.
PAUSE = "pause"
OTHER_NODES = "other_nodes"


class GrantRequest(Struct, gc=False, array_like=True):
    rank: float  # it yields to a smaller rank that waits on another node
    needs: list[float]  # the levels that must be there: the charge and the holdback
    takes: list[float]


class PeerState(Struct, frozen=True, array_like=True):
    """A node's word to the other nodes about one gate. The store passes it on unread."""

    waiting: tuple[int, ...]
    running: tuple[int, ...]
    queued: tuple[Cost, ...]
    demand_above: tuple[Cost, ...]
    served: tuple[float, ...]  # weight granted so far, against which floors are earned
    ahead: Cost
    strain: float  # the pressure signals that only this node can see
    learned: tuple[Limit, ...]
    learned_version: int
    lenders: tuple[str, ...]
    tokens_in_flight: float

    @property
    def open_tickets(self) -> int:
        return sum(self.waiting) + sum(self.running)


class SyncRequest(Struct):
    limits: tuple[Limit, ...]
    settled: list[float]  # of a bucket, what is given back; of a stock, all that this node now holds
    ceilings: dict[str, float]  # levels that the provider says are lower than ours
    pause_seconds: float
    wants: list[GrantRequest]  # granted in order, up to the first that does not fit
    rank_behind: float | None  # of the first ticket that waits behind these
    notice: PeerState | None


class SyncReply(Struct):
    granted: int
    levels: list[float]
    blocked_on: str = ""
    retry_in_seconds: float | None = None  # None where only a closing ticket can help
    notices: dict[str, PeerState] = {}
