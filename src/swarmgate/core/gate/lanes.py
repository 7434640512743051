"""Who goes next: higher priorities first, a floor for the lower ones, fair shares within each.

Within a lane this is start-time fair queuing. A flow's ticket takes its turn where the flow's last one
ended, or at the lane's virtual time if that is later, so an idle flow saves up nothing. Costs are
estimates: the difference is settled on the flow's later tickets, and those already queued keep their turn.

One exception: a light ticket, such as the next turn of a cached conversation, may slip ahead of heavy ones,
lightest first. The allowance for that comes from heavy tickets that pile up, so a lone one is never
passed, and it is capped, so none is passed for ever.
"""

import heapq
from itertools import count

from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.ticket import ASKED, FIRST_TURN, WAITING, Ticket
from swarmgate.core.priority import PRIORITIES, Priority

FLOWS_MAX = 10_000
LIGHT_SHARE = 0.5  # of the heaviest ticket since the lane was last empty
SLIGHT_SHARE = 0.1
SLIP_SHARE = 2.0
SLIPS_BEFORE_A_TURN = 6.0

_Entry = tuple[float, int, Ticket]


class Lane:
    """The waiting tickets of one priority. A ticket that leaves stays in the heaps until it surfaces or is swept."""

    def __init__(self, priority: Priority, floor: float) -> None:
        self.priority = priority
        self.floor = floor
        self.waiting = 0
        self.queued = NOTHING
        self.credits = [0.0] * priority  # for each higher priority, the weight with which it may be overtaken
        self.asked_weight = 0.0  # of its tickets that are with the store, and so have a claim on that credit
        self._first: list[_Entry] = []
        self._last: list[_Entry] = []
        self._virtual_time = 0.0
        self._ends: dict[str, float] = {}
        self._tickets_by_flow: dict[str, int] = {}
        self._arrivals = count()
        self._slip_allowance = 0.0
        self._passed = 0.0  # allowance given since a ticket was last served in its turn
        self._heaviest = 0.0

    def add(self, ticket: Ticket) -> None:
        flow = ticket.flow
        start = max(self._virtual_time, self._ends.pop(flow, 0.0))
        self._ends[flow] = start + ticket.cost.weight
        if ticket.turn is None:
            ticket.turn = FIRST_TURN / ticket.cost.weight if self._may_slip_ahead(ticket, start) else start
        arrival = next(self._arrivals)
        heapq.heappush(self._first, (ticket.turn, arrival, ticket))
        heapq.heappush(self._last, (-ticket.turn, -arrival, ticket))
        self._tickets_by_flow[flow] = self._tickets_by_flow.get(flow, 0) + 1
        self.waiting += 1
        self.queued = self.queued.plus(ticket.cost)
        if len(self._ends) > FLOWS_MAX:
            self._ends = dict(list(self._ends.items())[FLOWS_MAX // 2 :])

    def _may_slip_ahead(self, ticket: Ticket, start: float) -> bool:
        weight = ticket.cost.weight
        self._heaviest = max(weight, self._heaviest) if self.waiting else weight
        within_share = ticket.flow not in self._tickets_by_flow and start - self._virtual_time < self._heaviest
        if within_share and weight < self._heaviest * LIGHT_SHARE and weight <= self._slip_allowance:
            self._slip_allowance -= weight
            return True
        is_heavy = weight >= self._heaviest * SLIGHT_SHARE
        has_heavy_company = self.queued.tokens > weight * self.waiting * SLIGHT_SHARE
        if is_heavy and has_heavy_company and self._passed < SLIPS_BEFORE_A_TURN * self._heaviest:
            self._slip_allowance += weight * SLIP_SHARE
            self._passed += weight * SLIP_SHARE
        return False

    def head(self) -> Ticket | None:
        heap = self._first
        while heap and heap[0][2].state is not WAITING:
            heapq.heappop(heap)
        return heap[0][2] if heap else None

    def last(self) -> Ticket | None:
        """The ticket that would be served last: the newest one of the flow that is furthest ahead."""
        heap = self._last
        while heap and heap[0][2].state not in (WAITING, ASKED):
            heapq.heappop(heap)
        return heap[0][2] if heap else None

    def tickets(self) -> list[Ticket]:
        return [ticket for _, _, ticket in self._last if ticket.state in (WAITING, ASKED)]

    def take(self) -> _Entry:
        return heapq.heappop(self._first)

    def entry_for(self, ticket: Ticket) -> _Entry:
        return ticket.turn or 0.0, next(self._arrivals), ticket

    def put_back(self, entry: _Entry) -> None:
        heapq.heappush(self._first, entry)

    def rank(self, head: Ticket) -> float:
        """Its priority, or just above the highest one that its floor lets it overtake."""
        for higher, credit in enumerate(self.credits):
            if credit - self.asked_weight >= head.cost.weight:
                return higher - 0.5
        return self.priority

    def advance(self, ticket: Ticket) -> None:
        if self.waiting > 1:
            # A floor is a least share, not an extra one: what a lane gets in its own right counts towards it.
            self.credits = [max(credit, 0.0) - ticket.cost.weight for credit in self.credits]
        if (ticket.turn or 0.0) >= 0:
            self._passed = self._slip_allowance
        # Time must move by more than the served turn: a stream of new flows all start at the
        # present, and would otherwise keep a returning flow waiting for ever.
        share = ticket.cost.weight / len(self._tickets_by_flow)
        self._virtual_time = max(self._virtual_time + share, ticket.turn or 0.0)

    def remove(self, ticket: Ticket) -> None:
        self.waiting -= 1
        self.queued = self.queued.plus(ticket.cost, -1)
        if left := self._tickets_by_flow.pop(ticket.flow) - 1:
            self._tickets_by_flow[ticket.flow] = left
        if not self.waiting:
            self._first.clear()
            self._last.clear()
            self.credits, self._slip_allowance, self._passed = [0.0] * self.priority, 0.0, 0.0
        elif max(len(self._first), len(self._last)) > 2 * self.waiting + 64:
            self._first, self._last = _swept(self._first), _swept(self._last)

    def settle(self, flow: str, weight_more: float) -> None:
        if flow in self._ends:
            self._ends[flow] += weight_more


def _swept(heap: list[_Entry]) -> list[_Entry]:
    live = [entry for entry in heap if entry[2].state in (WAITING, ASKED)]
    heapq.heapify(live)
    return live


class Lanes:
    """The three lanes, and the floors between them.

    A waiting lane earns credit whenever a higher one is served. Once that covers its first ticket, the
    ticket overtakes the priorities against which the credit was earned, and only those: credit from
    standard work never delays a critical call.
    """

    def __init__(self, floors: tuple[float, float, float]) -> None:
        self.all = tuple(Lane(priority, floors[priority]) for priority in PRIORITIES)

    def first(self) -> tuple[Lane, float] | None:
        """The lane to serve next, and its rank."""
        best: tuple[Lane, float] | None = None
        for lane in self.all:
            if lane.waiting and (head := lane.head()):
                rank = lane.rank(head)
                if best is None or rank < best[1]:
                    best = lane, rank
        return best

    def earn(self, served: int, weight: float) -> None:
        below = [lane for lane in self.all[served + 1 :] if lane.waiting and lane.floor]
        if not below:
            return
        whole = weight / (1 - sum(lane.floor for lane in below))
        for lane in below:
            for higher in range(served, lane.priority):
                lane.credits[higher] += whole * lane.floor
