"""The tickets that a gate puts to its store in one exchange."""

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.cost import ONE_SLOT
from swarmgate.core.gate.lanes import Lanes, priority_at
from swarmgate.core.gate.lending import Lending
from swarmgate.core.gate.probing import Probing
from swarmgate.core.gate.sync import ANY_LEVEL, OTHER_NODES, GrantRequest, SyncReply, SyncRequest
from swarmgate.core.gate.ticket import REQUESTED, Ticket
from swarmgate.core.health.blame import Suspects
from swarmgate.core.limits.holdback import KeptRoom
from swarmgate.core.limits.limit import CONCURRENCY, PAUSE, Limit, Room

BATCH_SIZE_MIN = 2
BATCH_SIZE_MAX = 256
# These are requested only when the ticket in turn cannot run, so one that waits on another node could not either.
_OUT_OF_TURN_RANK = -1.0


class Candidate(Struct, gc=False):
    """A requested ticket, and the ground on which it was requested."""

    ticket: Ticket
    rank: float
    by_floor: bool = False
    lender: Ticket | None = None
    out_of_turn: bool = False  # For one of the reasons in `probing.py`.

    @property
    def served_as(self) -> int:
        """The priority whose room it may use. A floor outranks kept room."""
        return priority_at(self.rank) if self.by_floor else self.ticket.priority

    def grant_request(self, limits: tuple[Limit, ...], room: KeptRoom) -> GrantRequest:
        ticket = self.ticket
        cost = ticket.cost.minus(ONE_SLOT) if self.lender else ticket.cost
        request = GrantRequest(self.rank, [], [])
        for limit in limits:
            charge = getattr(cost, limit.unit)
            if limit.name == PAUSE:
                charge = 0 if ticket.goes_unheld else 1  # One ticket is one probe, even if it is a batch.
            elif limit.room is Room.LITTLE:
                charge *= 1 + min(tuning.WINDOW_MARGIN, charge / limit.size / 2)  # Half a call in each window.
            request.charges.append(charge)
            if not charge or (ticket.goes_unheld and limit.inferred):
                request.levels_needed.append(ANY_LEVEL)
            else:
                # A call that is larger than its share goes when the bucket is full, and may leave it in debt.
                request.levels_needed.append(min(charge + room.of(limit), limit.size))
        return request


class Batch:
    """The candidates of the exchange under way, and the shape of the next.

    Requesting all waiting tickets would make every exchange as slow as the queue is long. So the size follows
    what the store has been granting.
    """

    def __init__(self, lanes: Lanes, lending: Lending, probing: Probing) -> None:
        self.candidates: list[Candidate] = []
        self._lanes = lanes
        self._lending = lending
        self._probing = probing
        self._size = BATCH_SIZE_MIN
        self._loan_is_due = False  # The last exchange found every slot taken, and a waiting ticket can borrow one.
        self._unheld_are_due = False  # The last exchange was blocked by a limit that some waiting tickets may pass.

    def fill(self, suspects: Suspects, *, is_paused: bool) -> list[Candidate]:
        """Choose the tickets for an exchange, in the order in which they should be granted."""
        if self._unheld_are_due and (unheld := self._probing.first_unheld(self._size)):
            for ticket in unheld:
                self._add(Candidate(ticket, _OUT_OF_TURN_RANK, out_of_turn=True))
        elif self._loan_is_due and (loan := self._lending.best_loan()):
            self._add(Candidate(loan.borrower, _OUT_OF_TURN_RANK, lender=loan.lender))
        elif is_paused and (probe := self._probing.out_of_turn_probe(suspects)):
            self._add(Candidate(probe, probe.priority, out_of_turn=True))
        else:
            self._fill_in_order()
        return self.candidates

    def take(self) -> list[Candidate]:
        candidates = self.candidates
        self.candidates = []
        for lane in self._lanes.by_priority:
            lane.requested_weight = 0.0
        return candidates

    def plan_next(self, request: SyncRequest, reply: SyncReply, first: Candidate | None) -> bool:
        """Take in how an exchange went, with its first candidate. Returns whether another may grant more at once."""
        was_for_unheld = self._unheld_are_due and first is not None and first.out_of_turn
        was_for_loan = first is not None and first.lender is not None
        slots_are_full = reply.blocked_on == CONCURRENCY and not was_for_loan
        self._loan_is_due = slots_are_full and self._lending.best_loan() is not None
        self._unheld_are_due = bool(self._probing.unheld) and not was_for_unheld and _is_passable(request, reply)
        if not self._lanes.waiting:
            return False
        if first and first.out_of_turn and not was_for_unheld and reply.blocked_on not in ("", PAUSE):
            self._probing.skip_turn()  # The least refused call lacks something else, and must not block the rest.
            return True
        if self._loan_is_due or self._unheld_are_due:
            return True
        least = BATCH_SIZE_MIN if reply.blocked_on else self._size
        self._size = min(BATCH_SIZE_MAX, max(least, 2 * reply.granted))
        return not reply.blocked_on

    def _fill_in_order(self) -> None:
        lanes = self._lanes
        while len(self.candidates) < min(self._size, lanes.waiting) and (next_ticket := lanes.next_ticket()):
            ticket, rank = next_ticket
            lanes.by_priority[ticket.priority].requested_weight += ticket.cost.weight
            self._add(Candidate(ticket, rank, by_floor=rank < ticket.priority))

    def _add(self, candidate: Candidate) -> None:
        candidate.ticket.state = REQUESTED
        self._lanes.by_priority[candidate.ticket.priority].request(candidate.ticket)
        self.candidates.append(candidate)


def _is_passable(request: SyncRequest, reply: SyncReply) -> bool:
    """Whether what blocked the ticket in turn may have been a limit that is only a guess."""
    inferred = [limit.name for limit in request.limits if limit.inferred]
    return reply.blocked_on in inferred or (reply.blocked_on == OTHER_NODES and bool(inferred))
