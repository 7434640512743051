"""The one bound on all that waits at a node, in tickets and in bytes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from swarmgate.config import schema
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.refusal import Reason, Refusal

DROPPED = "The queue is full, and this was its least important call."


class Queue(ABC):
    """Somewhere that tickets wait: a gate, or the queue for room in a budget."""

    name: str

    @property
    @abstractmethod
    def blocked_on(self) -> str:
        """What its first ticket waits for. Empty while that is not known yet."""

    @abstractmethod
    def close(self, ticket: Ticket, used: Cost) -> None:
        """End a ticket that waits or runs."""

    @abstractmethod
    def waiting_count(self, priority: Priority) -> int: ...

    @abstractmethod
    def last_waiting(self, priority: Priority) -> Ticket | None:
        """The ticket of that priority which would be served last."""

    @abstractmethod
    def retry_after_seconds(self, priority: Priority) -> float:
        """The hint for a call that is turned away."""

    @abstractmethod
    def refuse_waiting(self, make_refusal: Callable[[], Refusal]) -> None: ...

    def least_wait_seconds(self, ticket: Ticket) -> float:
        """How much longer a waiting ticket is known to have to wait."""
        return 0.0

    def describe(self, blocked_on: str) -> str:
        """What a call has waited on here, for the message of its refusal."""
        return f"{blocked_on or 'the queue'} of {self.name}"

    def refuse(self, ticket: Ticket, refusal: Refusal) -> None:
        ticket.refusal = refusal
        self.close(ticket, NOTHING)
        if ticket.wake:
            ticket.wake()


class QueuedTicket(NamedTuple):
    """A ticket, and the queue in which it stands."""

    queue: Queue
    ticket: Ticket


class Sleeper(NamedTuple):
    """A call that sleeps on its tickets."""

    tickets: Sequence[QueuedTicket]
    waiting_since: float  # As if it had done all its waiting, in any queue, at one stretch.


class WaitingRoom:
    """Counts the waiting tickets of all queues, and drops the least important when there are too many."""

    def __init__(self, bounds: schema.Queue) -> None:
        self.bounds = bounds
        self.sleepers: dict[object, Sleeper] = {}  # By call.
        self._tickets = [0, 0, 0]  # By priority.
        self._bytes = [0, 0, 0]

    @property
    def tickets(self) -> int:
        return sum(self._tickets)

    @property
    def size_bytes(self) -> int:
        return sum(self._bytes)

    @property
    def is_over_bound(self) -> bool:
        return not self._fits(sum(self._tickets), sum(self._bytes))

    def longest_waits(self, now: float) -> dict[Queue, float]:
        """For each queue in which calls are counted as waiting, the most seconds that one of them has waited."""
        longest: dict[Queue, float] = {}
        for tickets, waiting_since in self.sleepers.values():
            for queue, ticket in tickets:
                if not ticket.is_spare:
                    longest[queue] = max(longest.get(queue, 0.0), now - waiting_since)
        return longest

    def add(self, ticket: Ticket) -> None:
        """A call counts once, at however many gates it waits."""
        if not ticket.is_spare:
            self._tickets[ticket.priority] += 1
            self._bytes[ticket.priority] += ticket.size_bytes

    def remove(self, ticket: Ticket) -> None:
        if not ticket.is_spare:
            self._tickets[ticket.priority] -= 1
            self._bytes[ticket.priority] -= ticket.size_bytes

    def make_room(self, newcomer: Ticket, its_queue: Queue, queues: list[Queue]) -> None:
        """Get back within the bound, for a ticket that has begun to wait. Nobody is dropped if it cannot stay."""
        if not self._can_stay(newcomer, queues):
            cause = "The queue is full, and has no room for this call."
            its_queue.refuse(newcomer, queue_full(cause, its_queue.retry_after_seconds(newcomer.priority)))
            return
        while self.is_over_bound and (last := least_important(queues, newcomer.priority)):
            queue, ticket = last
            queue.refuse(ticket, queue_full(DROPPED, queue.retry_after_seconds(ticket.priority)))

    def _can_stay(self, newcomer: Ticket, queues: list[Queue]) -> bool:
        """It may push out all of the lower priorities, and the one ticket of its own that would be served last."""
        tickets = sum(self._tickets[: newcomer.priority + 1])
        size_bytes = sum(self._bytes[: newcomer.priority + 1])
        if self._fits(tickets, size_bytes):
            return True
        last = _last_waiting(queues, newcomer.priority)
        if last is None or last[1] is newcomer:
            return False
        return self._fits(tickets - 1, size_bytes - last[1].size_bytes)

    def _fits(self, tickets: int, size_bytes: int) -> bool:
        return tickets <= self.bounds.max_tickets and size_bytes <= self.bounds.max_megabytes * 1e6


def least_important(queues: list[Queue], highest: Priority) -> tuple[Queue, Ticket] | None:
    """The waiting ticket that should be dropped first, among those of priority `highest` or lower."""
    for priority in reversed(PRIORITIES[highest:]):
        if last := _last_waiting(queues, priority):
            return last
    return None


def _last_waiting(queues: Iterable[Queue], priority: Priority) -> tuple[Queue, Ticket] | None:
    """In the queue where most tickets of that priority wait."""
    longest = max(queues, key=lambda queue: queue.waiting_count(priority))
    ticket = longest.last_waiting(priority)
    return (longest, ticket) if ticket else None


def queue_full(cause: str, seconds: float) -> Refusal:
    return Refusal(Reason.QUEUE_FULL, f"{cause} Retry in {math.ceil(seconds)} s.", seconds)
