"""Who goes next: higher priorities first, a floor for the lower ones, and fair shares within each.

Each priority has a lane. In a lane, required tickets go before speculative ones, and `fair_queue.py` orders each kind.
"""

import math
from itertools import count

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.fair_queue import FairQueue
from swarmgate.core.gate.share_news import ShareNews
from swarmgate.core.gate.sync import OTHER_NODES
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.limits.limit import PAUSE
from swarmgate.core.priority import PRIORITIES, Priority

# A rank orders the first tickets of all lanes, on all nodes. It is the ticket's priority, with these changes.
_BY_FLOOR = -0.5  # Added to the highest priority that the lane's floor lets it overtake.
_SPECULATIVE = 0.25
_OUT_OF_TURN = 0.125  # A team or a key that waits on another node is owed more.


def priority_at(rank: float) -> int:
    """The priority at which a ticket of this rank is served."""
    return math.floor(rank - _BY_FLOOR)


class Lane:
    """The waiting tickets of one priority."""

    def __init__(self, priority: Priority, floor: float) -> None:
        self.priority = priority
        self.floor = floor
        self.waiting = 0
        self.counted = 0  # Of those, the ones that are not spares.
        self.queued = NOTHING  # The cost of the counted ones together.
        self.credits = [0.0] * priority  # For each higher priority, the weight with which this lane may overtake it.
        self.requested_weight = 0.0  # Of its tickets that are with the store, and so have a claim on those credits.
        self.required = FairQueue()
        self._speculative = FairQueue()
        self.arrivals = count(1)

    def queue_of(self, ticket: Ticket) -> FairQueue:
        return self._speculative if ticket.speculative else self.required

    def add(self, ticket: Ticket) -> None:
        ticket.arrival = ticket.arrival or next(self.arrivals)
        self.queue_of(ticket).add(ticket)
        self.waiting += 1
        if not ticket.is_spare:
            self.counted += 1
            self.queued = self.queued.plus(ticket.cost) if self.counted > 1 else ticket.cost

    def first(self) -> Ticket | None:
        """The next ticket to be served, of those that are not with the store."""
        return self.required.first() or self._speculative.first()

    def last(self) -> Ticket | None:
        """The counted ticket that should be dropped first."""
        return self._speculative.last() or self.required.last()

    def tickets(self) -> list[Ticket]:
        """All of its tickets, in no order."""
        return self.required.tickets() + self._speculative.tickets()

    def request(self, ticket: Ticket) -> None:
        self.queue_of(ticket).request(ticket)

    def put_back(self, ticket: Ticket) -> None:
        self.queue_of(ticket).put_back(ticket)

    def rank(self, first: Ticket) -> float:
        """The rank of the lane's first ticket. A smaller rank goes first."""
        for higher, credit in enumerate(self.credits):
            if credit - self.requested_weight >= first.cost.weight:
                return higher + _BY_FLOOR
        if first.speculative:
            return self.priority + _SPECULATIVE
        if self.required.is_ahead_of_other_nodes(first):
            return self.priority + _OUT_OF_TURN
        return self.priority

    def note_grant(self, ticket: Ticket) -> None:
        """Call this before the granted ticket is removed."""
        if self.waiting > 1:
            # A floor is a least share and not an extra one, so what a lane gets in its own right counts towards it.
            self.credits = [max(credit, 0.0) - ticket.cost.weight for credit in self.credits]
        self.queue_of(ticket).note_grant(ticket)

    def remove(self, ticket: Ticket, *, is_served: bool) -> None:
        self.queue_of(ticket).remove(ticket, is_served=is_served)
        self.waiting -= 1
        if not ticket.is_spare:
            self.counted -= 1
            self.queued = self.queued.minus(ticket.cost) if self.counted else NOTHING
        if not self.waiting:
            self.credits = [0.0] * self.priority


class Lanes:
    """The three lanes of a gate, and the floors between them.

    A waiting lane earns credit whenever a higher one is served. Once the credit covers its first ticket, that
    ticket overtakes the priorities against which the credit was earned, and only those. So credit that was earned
    from standard work never delays a critical call.
    """

    def __init__(self, floors: tuple[float, float, float]) -> None:
        self.by_priority = tuple(Lane(priority, floors[priority]) for priority in PRIORITIES)
        self.waiting = 0
        self.news = ShareNews([lane.required for lane in self.by_priority])
        self._is_short_of_quota = False

    def set_floors(self, floors: tuple[float, float, float]) -> None:
        for lane in self.by_priority:
            lane.floor = floors[lane.priority]

    def add(self, ticket: Ticket) -> None:
        ticket.shares_quota = self._is_short_of_quota
        self.by_priority[ticket.priority].add(ticket)
        self.waiting += 1

    def pass_through(self, ticket: Ticket) -> None:
        """For a ticket that is granted from the advance. Should its call come back, it is ahead of all that wait."""
        ticket.is_from_advance = True
        ticket.position = 0.0
        ticket.arrival = next(self.by_priority[ticket.priority].arrivals)

    def remove(self, ticket: Ticket, *, is_served: bool) -> None:
        """A ticket that is served counts against the shares of its team, its key and its flow."""
        self.by_priority[ticket.priority].remove(ticket, is_served=is_served)
        self.waiting -= 1
        if is_served:
            self.news.note_served(ticket, ticket.share_of(ticket.cost))

    def settle(self, ticket: Ticket, used: Cost) -> None:
        if overrun := self.by_priority[ticket.priority].queue_of(ticket).settle(ticket, used):
            self.news.note_served(ticket, overrun)

    def note_blocked(self, blocked_on: str, now: float) -> None:
        self.news.blocked_at = now
        if blocked_on not in (OTHER_NODES, PAUSE):  # Neither says what is short.
            self._is_short_of_quota = blocked_on == "tpm"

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
