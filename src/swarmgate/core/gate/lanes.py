"""Who goes next: higher priorities first, a floor for the lower ones, and fair shares within each.

Each priority has a lane. In a lane, required tickets go before speculative ones, and among those the order is
start-time fair queuing. A ticket's position is where the last ticket of its flow ended, or the lane's virtual time
if that is later, so an idle flow saves up nothing. Weights are estimates. The difference is settled on the flow's
later tickets, and those that are already queued keep their positions.
"""

import heapq
import math
from itertools import count

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.slipping import SlipAllowance
from swarmgate.core.gate.ticket import FRONT, REQUESTED, WAITING, Ticket
from swarmgate.core.priority import PRIORITIES, Priority

FLOWS_MAX = 10_000
OVERRUN_TOKENS_MAX = 1_000_000  # One absurd report of usage must not send its flow to the back for good.

# A rank orders the first tickets of all lanes, on all nodes. It is the ticket's priority, with these changes.
_BY_FLOOR = -0.5  # Added to the highest priority that the lane's floor lets it overtake.
_SPECULATIVE = 0.25

_SPARE = 1  # Seen from the back of a lane, spares come after all other tickets.
_HeapEntry = tuple[int, float, int, Ticket]


def priority_at(rank: float) -> int:
    """The priority at which a ticket of this rank is served."""
    return math.floor(rank - _BY_FLOOR)


class Lane:
    """The waiting tickets of one priority.

    Two heaps give the first and the last of them. A ticket that leaves stays in the heaps until it comes to the
    top or is swept out, so that leaving takes constant time.
    """

    def __init__(self, priority: Priority, floor: float) -> None:
        self.priority = priority
        self.floor = floor
        self.waiting = 0
        self.counted = 0  # Of those, the ones that are not spares.
        self.queued = NOTHING  # The cost of the counted ones together.
        self._queued_tokens = 0.0  # Of all.
        self.credits = [0.0] * priority  # For each higher priority, the weight with which this lane may overtake it.
        self.requested_weight = 0.0  # Of its tickets that are with the store, and so have a claim on those credits.
        self._front_first: list[_HeapEntry] = []
        self._back_first: list[_HeapEntry] = []
        self._virtual_time = 0.0
        self._flow_ends: dict[str, float] = {}
        self._waiting_by_flow: dict[str, int] = {}
        self._arrivals = count(1)
        self._slip_allowance = SlipAllowance()

    def add(self, ticket: Ticket) -> None:
        start = max(self._virtual_time, self._flow_ends.pop(ticket.flow, 0.0))
        self._flow_ends[ticket.flow] = start + ticket.cost.weight
        if ticket.position is None:
            ticket.position = self._position_for(ticket, start)
        ticket.arrival = ticket.arrival or next(self._arrivals)
        self.put_back(ticket)
        kind = _SPARE if ticket.is_spare else -ticket.speculative
        heapq.heappush(self._back_first, (kind, -ticket.position, -ticket.arrival, ticket))
        self._waiting_by_flow[ticket.flow] = self._waiting_by_flow.get(ticket.flow, 0) + 1
        self.waiting += 1
        self._queued_tokens += ticket.cost.tokens
        if not ticket.is_spare:
            self.counted += 1
            self.queued = self.queued.plus(ticket.cost) if self.counted > 1 else ticket.cost
        if len(self._flow_ends) > FLOWS_MAX:
            self._flow_ends = dict(list(self._flow_ends.items())[FLOWS_MAX // 2 :])

    def _position_for(self, ticket: Ticket, start: float) -> float:
        weight = ticket.cost.weight
        if not self.waiting:
            self._slip_allowance.begin(weight)
            return start
        lead = math.inf if ticket.flow in self._waiting_by_flow else start - self._virtual_time
        if self._slip_allowance.admits(weight, lead, self.waiting, self._queued_tokens):
            return FRONT / weight  # Between the front and zero, lightest first.
        return start

    def first(self) -> Ticket | None:
        """The next ticket to be served, of those that are not with the store."""
        heap = self._front_first
        while heap and heap[0][-1].state is not WAITING:
            heapq.heappop(heap)[-1].is_in_order = False
        return heap[0][-1] if heap else None

    def last(self) -> Ticket | None:
        """The counted ticket that would be served last: the newest one of the flow that is furthest ahead."""
        heap = self._back_first
        while heap and not _is_in_lane(heap[0]):
            heapq.heappop(heap)
        return heap[0][-1] if self.counted else None

    def tickets(self) -> list[Ticket]:
        """All of its tickets, in no order."""
        return [entry[-1] for entry in self._back_first if _is_in_lane(entry)]

    def put_back(self, ticket: Ticket) -> None:
        """`first` drops the entry of a requested ticket when it comes to the top, so it may have to be made again."""
        if not ticket.is_in_order:
            ticket.is_in_order = True
            heapq.heappush(self._front_first, (ticket.speculative, ticket.position or 0.0, ticket.arrival, ticket))

    def rank(self, first: Ticket) -> float:
        """The rank of the lane's first ticket. A smaller rank goes first."""
        for higher, credit in enumerate(self.credits):
            if credit - self.requested_weight >= first.cost.weight:
                return higher + _BY_FLOOR
        return self.priority + _SPECULATIVE if first.speculative else self.priority

    def note_grant(self, ticket: Ticket) -> None:
        """Call this before the granted ticket is removed."""
        weight = ticket.cost.weight
        position = ticket.position or 0.0
        if self.waiting > 1:
            # A floor is a least share and not an extra one, so what a lane gets in its own right counts towards it.
            self.credits = [max(credit, 0.0) - weight for credit in self.credits]
        if position >= 0:
            self._slip_allowance.note_served_in_turn()
        # Virtual time must move on with every grant. New flows all start at the present, so a stream of
        # them would otherwise keep a returning flow waiting for ever.
        self._virtual_time = max(self._virtual_time + weight / len(self._waiting_by_flow), position)

    def remove(self, ticket: Ticket) -> None:
        self.waiting -= 1
        self._queued_tokens = self._queued_tokens - ticket.cost.tokens if self.waiting else 0.0
        if not ticket.is_spare:
            self.counted -= 1
            self.queued = self.queued.minus(ticket.cost) if self.counted else NOTHING
        others_of_flow = self._waiting_by_flow.pop(ticket.flow) - 1
        if others_of_flow:
            self._waiting_by_flow[ticket.flow] = others_of_flow
        if not self.waiting:
            self._front_first.clear()
            self._back_first.clear()
            self.credits = [0.0] * self.priority
        elif max(len(self._front_first), len(self._back_first)) > 2 * self.waiting + 64:
            self._front_first = _swept(self._front_first)
            self._back_first = _swept(self._back_first)

    def correct_flow(self, flow: str, overrun: float) -> None:
        """A flow has used this much more weight than its ticket was estimated at; or less, if it is negative."""
        if flow in self._flow_ends:
            self._flow_ends[flow] += min(overrun, OVERRUN_TOKENS_MAX)


def _is_in_lane(entry: _HeapEntry) -> bool:
    return entry[-1].state in (WAITING, REQUESTED)


def _swept(heap: list[_HeapEntry]) -> list[_HeapEntry]:
    live = [entry for entry in heap if _is_in_lane(entry)]
    heapq.heapify(live)
    return live


class Lanes:
    """The three lanes of a gate, and the floors between them.

    A waiting lane earns credit whenever a higher one is served. Once the credit covers its first ticket, that
    ticket overtakes the priorities against which the credit was earned, and only those. So credit that was earned
    from standard work never delays a critical call.
    """

    def __init__(self, floors: tuple[float, float, float]) -> None:
        self.by_priority = tuple(Lane(priority, floors[priority]) for priority in PRIORITIES)
        self.waiting = 0

    def set_floors(self, floors: tuple[float, float, float]) -> None:
        for lane in self.by_priority:
            lane.floor = floors[lane.priority]

    def add(self, ticket: Ticket) -> None:
        self.by_priority[ticket.priority].add(ticket)
        self.waiting += 1

    def remove(self, ticket: Ticket) -> None:
        self.by_priority[ticket.priority].remove(ticket)
        self.waiting -= 1

    def tickets(self) -> list[Ticket]:
        return [ticket for lane in self.by_priority for ticket in lane.tickets()]

    def waiting_by_priority(self) -> tuple[int, ...]:
        critical, standard, trivial = self.by_priority
        return critical.counted, standard.counted, trivial.counted

    def queued_by_priority(self) -> tuple[Cost, ...]:
        critical, standard, trivial = self.by_priority
        return critical.queued, standard.queued, trivial.queued

    def next_ticket(self) -> tuple[Ticket, float] | None:
        """The ticket to serve next, and its rank."""
        best: tuple[Ticket, float] | None = None
        for lane in self.by_priority:
            if lane.waiting and (first := lane.first()):
                rank = lane.rank(first)
                if best is None or rank < best[1]:
                    best = first, rank
        return best

    def earn_floors(self, served_priority: int, weight: float) -> None:
        """Give the waiting lanes below a priority their credit for this much of its work."""
        if not self.waiting:
            return
        below = [lane for lane in self.by_priority[served_priority + 1 :] if lane.waiting and lane.floor]
        if not below:
            return
        weight_with_floors = weight / (1 - sum(lane.floor for lane in below))
        for lane in below:
            for higher in range(served_priority, lane.priority):
                lane.credits[higher] += weight_with_floors * lane.floor
