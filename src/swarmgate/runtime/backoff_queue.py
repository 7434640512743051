"""Where a call waits between two attempts, for a reason of its own and without holding up anybody else."""

from collections.abc import Callable

from swarmgate.core.cost import Cost
from swarmgate.core.gate.ticket import CLOSED, WAITING, Ticket
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.waiting_room import Queue, WaitingRoom

BACKOFF = "backoff"


class BackoffQueue(Queue):
    """Its tickets are never granted: each call leaves when its time is up.

    It is a queue so that those calls count towards the node's bound, and are told when the node shuts down.
    """

    def __init__(self, gate_name: str, room: WaitingRoom) -> None:
        self.name = gate_name
        self._room = room
        self._tickets: list[dict[Ticket, None]] = [{} for _ in PRIORITIES]  # Sets that keep the order of arrival.

    @property
    def blocked_on(self) -> str:
        return BACKOFF

    @property
    def is_empty(self) -> bool:
        return not any(self._tickets)

    def tickets(self) -> list[Ticket]:
        return [ticket for tickets in self._tickets for ticket in tickets]

    def submit(self, ticket: Ticket) -> None:
        ticket.state = WAITING
        self._tickets[ticket.priority][ticket] = None
        self._room.add(ticket)

    def close(self, ticket: Ticket, used: Cost) -> None:
        ticket.state = CLOSED
        del self._tickets[ticket.priority][ticket]
        self._room.remove(ticket)

    def waiting_count(self, priority: Priority) -> int:
        return len(self._tickets[priority])

    def last_waiting(self, priority: Priority) -> Ticket | None:
        return next(reversed(self._tickets[priority]), None)

    def retry_after_seconds(self, priority: Priority) -> float:
        return 1.0

    def refuse_waiting(self, make_refusal: Callable[[], Refusal]) -> None:
        for ticket in self.tickets():
            self.refuse(ticket, make_refusal())

    def describe(self, blocked_on: str) -> str:
        return f"its retry at {self.name}"
