"""A call's place at a gate.

    NEW -> WAITING <-> ASKED -> RUNNING -> CLOSED
              \\__________\\__________________/

ASKED means that the ticket is in an exchange with the store, and goes back to its place if the store
says no. A ticket is closed exactly once, from any state. A retry, or a move to another gate, takes a new one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Refusal


class State(Enum):
    NEW = auto()
    WAITING = auto()
    ASKED = auto()
    RUNNING = auto()
    CLOSED = auto()


NEW, WAITING, ASKED, RUNNING, CLOSED = State
FIRST_TURN = -1.0


@dataclass(slots=True, eq=False)
class Ticket:
    priority: Priority
    cost: Cost
    flow: str = ""  # who shares fairly within the priority
    size_bytes: int = 0
    calls_ahead: float = 0.0  # like calls that its conversation is likely still to make
    lineage: tuple[str, ...] = ()  # its task's ancestors, then the task, where slots may be lent
    turn: float | None = None  # its place in its lane, which a retry keeps

    state: State = NEW
    submitted_at: float = 0.0
    granted_at: float = 0.0
    waited_on: str = ""  # the limit that held the gate last before the grant
    charged_at_grant: Cost = NOTHING  # the gate's running total, this ticket included
    refusal: Refusal | None = None  # set when the gate, not the caller, closed it
    wake: Callable[[], None] | None = None
