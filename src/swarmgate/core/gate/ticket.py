"""A call's place at a gate.

    NEW --> WAITING <--> REQUESTED --> RUNNING --> CLOSED
               |             |                       ^
               +-------------+-----------------------+

A ticket that is granted from its gate's advance goes from NEW to RUNNING within `submit`.
A REQUESTED ticket is part of an exchange with the store, and goes back to its place if the store says no.
A ticket is closed exactly once. A retry, or a move to another gate, takes a new one.
"""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct, field

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.health.attempts import UNKNOWN, Origin, SentAttempt
from swarmgate.core.priority import CRITICAL, Priority
from swarmgate.core.refusal import Refusal


class TicketState(Enum):
    """The states of the diagram above."""

    NEW = auto()
    WAITING = auto()
    REQUESTED = auto()
    RUNNING = auto()
    CLOSED = auto()


NEW, WAITING, REQUESTED, RUNNING, CLOSED = TicketState
FRONT = -1.0  # The position before all others. Positions that are given in fair order begin at zero.
NO_ORIGIN = Origin()
_NOT_SENT = SentAttempt(0.0, NO_ORIGIN, 0, UNKNOWN)


class Payer(Struct, frozen=True, gc=False, array_like=True):
    """The team and the key whose shares a ticket counts against, with the team's weight. Other nodes read these."""

    team: str = ""
    key: str = ""
    weight: float = 1.0


class Flow(Struct, frozen=True, gc=False):
    """Tickets that count as one party in their key's share: those of an agent, or else of a conversation."""

    name: str = ""
    payer: Payer = Payer()


NO_FLOW = Flow()


class Ticket(Struct, eq=False):
    """What a call asks of a gate, and how far it has got there."""

    priority: Priority
    cost: Cost
    flow: Flow = NO_FLOW
    size_bytes: int = 0
    future_calls: float = 0.0  # How many more calls like this one its conversation is likely to make.
    lineage: tuple[str, ...] = ()  # Its task's ancestors and then its task, where slots may be lent.
    speculative: bool = False
    # Its place among its key's, where lower goes first. It is negative for a ticket that goes ahead of fair order.
    # Its key's queue gives one to a call's first ticket, and the call's later tickets bring it along.
    position: float | None = None
    origin: Origin = NO_ORIGIN
    refusals: int = 0  # How many attempts of its call have failed.
    has_alternative: bool = False  # If the service is down, its call goes to another.
    insists: bool = False  # It is sent even if the service is down.
    # Its call is counted as waiting at another gate. Until it is granted, it is no part of this gate's load.
    is_spare: bool = False
    arrival: int = 0  # It breaks ties between equal positions, and is given and brought along with the position.

    # The gate fills in the rest.
    state: TicketState = NEW
    goes_unheld: bool = False  # No limit that is only a guess may hold it.
    shares_quota: bool = False  # Its gate was short of `tpm` when it came.
    is_in_order: bool = False  # Its key's heap has an entry for it.
    is_requested: bool = False  # Its lane counts it as with the store. That outlasts the state, until it leaves.
    submitted_at: float = 0.0
    granted_at: float = 0.0
    running_at_grant: int = 0  # On all nodes, itself included.
    granted_by_floor: bool = False  # It was granted while more important tickets waited.
    granted_out_of_turn: bool = False  # See `probing.py`.
    is_from_advance: bool = False  # It was granted without a queue. See `advance.py`.
    waited_on: str = ""  # What blocked the gate last before the grant.
    found_it_full: bool = False  # That limit was full by our own count, and only a very large call was blocked.
    charged_at_grant: Cost = NOTHING  # The gate's running total of charges, this ticket's included.
    sent: SentAttempt = field(default_factory=lambda: _NOT_SENT)  # In the gate's log of attempts, from its grant on.
    was_turned_away: bool = False  # The service refused it without doing any of the work.
    refusal: Refusal | None = None  # Set if the gate closed the ticket, and not its caller.
    wake: Callable[[], None] | None = None  # Called when the ticket is granted or refused.

    def __lt__(self, other: "Ticket") -> bool:
        """A key's heap may still hold a call's closed ticket, at the very place that its next one has."""
        return False

    @property
    def order(self) -> tuple[Priority, bool, float, int]:
        """Of two waiting tickets of one key the lower is served first, but for floors."""
        return self.priority, self.speculative, self.position or 0.0, self.arrival

    def share_of(self, cost: Cost) -> float:
        """What this cost of its own counts for, between teams and between keys.

        A provider may count a call's whole cap against its quota. That takes something from others only if the quota
        is what they wait for.
        """
        return cost.weight if self.shares_quota else cost.input + cost.output or cost.weight

    def is_sure_to_follow(self, other: "Ticket") -> bool:
        """Whether `other` is served first, floors apart. Between keys that depends on what is used meanwhile."""
        if other.flow.payer == self.flow.payer:
            return other.order <= self.order
        return (other.priority, other.speculative) < (self.priority, self.speculative)

    @property
    def is_plain(self) -> bool:
        """It is its call's first ticket here, is no spare, and neither lends a slot nor borrows one."""
        return self.position is None and not (self.is_spare or self.lineage)

    @property
    def is_urgent(self) -> bool:
        """A critical call's first attempt is never held on a guess, since with no gateway it might get through."""
        return self.priority is CRITICAL and not self.refusals
