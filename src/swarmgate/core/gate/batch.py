"""The tickets that a gate puts to its store in one exchange."""

from msgspec import Struct

from swarmgate.core.cost import Cost
from swarmgate.core.gate.sync import ANY_LEVEL, GrantRequest
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.limits.holdback import KeptRoom
from swarmgate.core.limits.limit import PAUSE, Limit

BATCH_SIZE_MIN = 2
BATCH_SIZE_MAX = 256


class Candidate(Struct, gc=False):
    """A requested ticket, and the ground on which it was requested."""

    ticket: Ticket
    by_floor: bool = False
    lender: Ticket | None = None
    out_of_turn: bool = False  # As a critical first attempt, or as the least refused call of a pause.


class Batch:
    """The candidates of the exchange under way, and the shape of the next.

    Requesting all waiting tickets would make every exchange as slow as the queue is long. So the size follows
    what the store has been granting.
    """

    def __init__(self) -> None:
        self.candidates: list[Candidate] = []
        self.size = BATCH_SIZE_MIN
        self.loan_is_due = False  # The last exchange found every slot taken, and a waiting ticket can borrow one.
        self.unheld_are_due = False  # The last exchange was blocked by a limit that some waiting tickets may pass.

    def take(self) -> list[Candidate]:
        candidates = self.candidates
        self.candidates = []
        return candidates

    def resize(self, granted: int, *, was_blocked: bool) -> None:
        least = BATCH_SIZE_MIN if was_blocked else self.size
        self.size = min(BATCH_SIZE_MAX, max(least, 2 * granted))


def grant_request(limits: tuple[Limit, ...], ticket: Ticket, cost: Cost, room: KeptRoom, rank: float) -> GrantRequest:
    request = GrantRequest(rank, [], [])
    for limit in limits:
        charge = getattr(cost, limit.unit)
        if limit.name == PAUSE:
            charge = 0 if ticket.goes_unheld else 1  # One ticket is one probe, even if it is a batch.
        request.charges.append(charge)
        if not charge or (ticket.goes_unheld and limit.is_uncertain):
            request.levels_needed.append(ANY_LEVEL)
        else:
            # A call that is larger than its share of a bucket goes when the bucket is full, and may leave it in debt.
            request.levels_needed.append(min(charge + room.of(limit), limit.size))
    return request
