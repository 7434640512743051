"""The order of one key's tickets in a lane: fair shares between its agents.

It is start-time fair queuing. A ticket's position is where the last ticket of its flow ended, or the queue's virtual
time if that is later, so an idle flow saves up nothing. Weights are estimates. The difference is settled on the flow's
later tickets, and those that are already queued keep their positions.
"""

import heapq
import math
from typing import TypeVar

from swarmgate.core.gate.slipping import SlipAllowance
from swarmgate.core.gate.ticket import FRONT, REQUESTED, WAITING, Flow, Ticket

FLOWS_MAX = 10_000

_FrontEntry = tuple[float, int, Ticket]
_BackEntry = tuple[bool, float, int, Ticket]  # Seen from the back, spares come after all other tickets.
_Entry = TypeVar("_Entry", _FrontEntry, _BackEntry)


class FlowEnds:
    """Where the last ticket of each flow ended. A lane's keys have one between them, so that it has one bound."""

    def __init__(self) -> None:
        self.latest_time = 0.0  # Of any key. A key that was forgotten begins here, after all its old positions.
        self._ends: dict[Flow, float] = {}

    def advance(self, flow: Flow, virtual_time: float, weight: float) -> float:
        """Returns where the flow's new ticket starts."""
        start = max(virtual_time, self._ends.pop(flow, 0.0))
        self._ends[flow] = start + weight
        if len(self._ends) > FLOWS_MAX:
            self._ends = dict(list(self._ends.items())[FLOWS_MAX // 2 :])
        return start

    def correct(self, flow: Flow, weight: float) -> None:
        if flow in self._ends:
            self._ends[flow] += weight


class KeyQueue:
    """The waiting tickets of one key.

    Two heaps give the first and the last of them. A ticket that leaves stays in the heaps until it comes to the
    top or is swept out, so that leaving takes constant time.
    """

    def __init__(self, flow_ends: FlowEnds) -> None:
        self.counted = 0  # The tickets that are not spares.
        self._waiting = 0
        self._queued_tokens = 0.0
        self._front_first: list[_FrontEntry] = []
        self._back_first: list[_BackEntry] = []
        self._virtual_time = flow_ends.latest_time
        self._flow_ends = flow_ends
        self._waiting_by_flow: dict[Flow, int] = {}
        self._slip_allowance = SlipAllowance()

    def add(self, ticket: Ticket) -> None:
        start = self._flow_ends.advance(ticket.flow, self._virtual_time, ticket.cost.weight)
        if ticket.position is None:
            ticket.position = self._position_for(ticket, start)
        self.put_back(ticket)
        heapq.heappush(self._back_first, (ticket.is_spare, -ticket.position, -ticket.arrival, ticket))
        self._waiting_by_flow[ticket.flow] = self._waiting_by_flow.get(ticket.flow, 0) + 1
        self._waiting += 1
        self._queued_tokens += ticket.cost.tokens
        self.counted += not ticket.is_spare

    def _position_for(self, ticket: Ticket, start: float) -> float:
        weight = ticket.cost.weight
        if not self._waiting:
            self._slip_allowance.begin(weight)
            return start
        lead = math.inf if ticket.flow in self._waiting_by_flow else start - self._virtual_time
        if self._slip_allowance.admits(weight, lead, self._waiting, self._queued_tokens):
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
        while heap and not _is_queued(heap[0]):
            heapq.heappop(heap)
        return heap[0][-1] if self.counted else None

    def tickets(self) -> list[Ticket]:
        """All of its tickets, in no order."""
        return [entry[-1] for entry in self._back_first if _is_queued(entry)]

    def put_back(self, ticket: Ticket) -> None:
        """`first` drops the entry of a requested ticket when it comes to the top, so it may have to be made again."""
        if not ticket.is_in_order:
            ticket.is_in_order = True
            heapq.heappush(self._front_first, (ticket.position or 0.0, ticket.arrival, ticket))

    def note_grant(self, ticket: Ticket) -> None:
        """Call this before the granted ticket is removed."""
        position = ticket.position or 0.0
        if position >= 0:
            self._slip_allowance.note_served_in_turn()
        # Virtual time must move on with every grant. New flows all start at the present, so a stream of
        # them would otherwise keep a returning flow waiting for ever.
        self._virtual_time = max(self._virtual_time + ticket.cost.weight / len(self._waiting_by_flow), position)
        self._flow_ends.latest_time = max(self._flow_ends.latest_time, self._virtual_time)

    def remove(self, ticket: Ticket) -> None:
        self._waiting -= 1
        self._queued_tokens = self._queued_tokens - ticket.cost.tokens if self._waiting else 0.0
        self.counted -= not ticket.is_spare
        others_of_flow = self._waiting_by_flow.pop(ticket.flow) - 1
        if others_of_flow:
            self._waiting_by_flow[ticket.flow] = others_of_flow
        if not self._waiting:
            self._front_first.clear()
            self._back_first.clear()
        elif max(len(self._front_first), len(self._back_first)) > 2 * self._waiting + 64:
            self._front_first = _swept(self._front_first)
            self._back_first = _swept(self._back_first)


def _is_queued(entry: _Entry) -> bool:
    return entry[-1].state in (WAITING, REQUESTED)


def _swept(heap: list[_Entry]) -> list[_Entry]:
    live = [entry for entry in heap if _is_queued(entry)]
    heapq.heapify(live)
    return live
