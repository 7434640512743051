"""The bound on calls that hold a caller's connection, whether they wait or run. It comes from the descriptor limit.

The waiting room's bound is not enough. A hosted model with no known limit grants every call at once, and nothing
that runs is interrupted. So a part of this bound is closed to lower priorities, and is free when a critical call
comes. Once its own part is full, a call gets in only in the place of one that waits and is no more important.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from swarmgate.core.gate.ticket import CLOSED, RUNNING, Ticket
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.waiting_room import DROPPED, Queue, least_important, queue_full

# Trivial calls leave this much of the bound to standard ones, and both leave as much again to critical ones.
_KEPT_PART = 0.2
_KEPT_CALLS_MAX = 256
_NO_ROOM = "The queue is full: the gateway has as many calls open as its file descriptors allow."

# The server gives each request a task of its own, so a gate can tell here whose ticket it has been given.
_current_request: ContextVar["OpenRequest | None"] = ContextVar("current_request", default=None)


class OpenRequest:
    """One HTTP request, for as long as its `with` block lasts. It counts once, however many tickets it has."""

    __slots__ = ("_calls", "has_ended", "tickets", "was_refused")

    def __init__(self, calls: "OpenCalls") -> None:
        self.has_ended = False
        self.was_refused = False
        self.tickets: list[tuple[Queue, Ticket]] = []
        self._calls = calls

    def __enter__(self) -> Self:
        _current_request.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.has_ended = True  # Tasks that it has started may outlive it, and they still see it as current.
        self._calls.release(self)


class OpenCalls:
    """Counts the requests that have reached a gate or another server. Calls that came by no connection are free."""

    def __init__(self, queues: Callable[[], list[Queue]]) -> None:
        self.keeps_room = True  # For higher priorities. Without that, only the descriptors themselves bound a call.
        self._queues = queues
        self._counted: set[OpenRequest] = set()
        self._requests_by_ticket: dict[Ticket, OpenRequest] = {}
        self._bounds: dict[Priority, int] = {}

    def __len__(self) -> int:
        return len(self._counted)

    def set_bound(self, calls_max: int) -> None:
        """Call this before the first request."""
        kept = max(1, min(int(calls_max * _KEPT_PART), _KEPT_CALLS_MAX))
        self._bounds = {priority: calls_max - priority * kept for priority in Priority}

    def bound_for(self, priority: Priority) -> int:
        return self._bounds[priority]

    def admit(self, ticket: Ticket, queue: Queue, submit: Callable[[Ticket], None]) -> None:
        """Submit a ticket to its queue, if there is room. Raises Refusal. The ticket may also be refused there."""
        request = _current_request.get()
        if request is None or request.has_ended:
            submit(ticket)
            return
        needs_room = self._needs_room(request, ticket.priority)
        if needs_room and least_important(self._queues(), ticket.priority) is None:
            raise self._refuse(request, _NO_ROOM, queue.retry_after_seconds(ticket.priority))
        submit(ticket)
        self._counted.add(request)
        request.tickets.append((queue, ticket))
        self._requests_by_ticket[ticket] = request
        # The one to drop is chosen only now, because by the fair order of its gate it may be the newcomer.
        if needs_room and (last := least_important(self._queues(), ticket.priority)):
            self._drop(*last)

    def admit_ungated(self) -> None:
        """Call this before any sending. A request that has passed no gate counts as standard. Raises Refusal."""
        request = _current_request.get()
        if request is None or request.has_ended:
            return
        if self._needs_room(request, Priority.STANDARD):
            last = least_important(self._queues(), Priority.STANDARD)
            if last is None:
                raise self._refuse(request, _NO_ROOM, 1.0)
            self._drop(*last)
        self._counted.add(request)

    def release(self, request: OpenRequest) -> None:
        self._counted.discard(request)
        for _, ticket in request.tickets:
            del self._requests_by_ticket[ticket]
        request.tickets = []

    def _needs_room(self, request: OpenRequest, priority: Priority) -> bool:
        bound = self._bounds[priority if self.keeps_room else Priority.CRITICAL]
        return len(self._counted) >= bound and request not in self._counted

    def _drop(self, queue: Queue, ticket: Ticket) -> None:
        """A call may wait at several gates, and it ends only when it has been refused at them all."""
        seconds = queue.retry_after_seconds(ticket.priority)
        request = self._requests_by_ticket.get(ticket)
        if request is None:  # It waits for a budget, or it came by no connection.
            queue.refuse(ticket, queue_full(DROPPED, seconds))
            return
        tickets = request.tickets
        self.release(request)
        for each_queue, each_ticket in tickets:
            if each_ticket.state not in (RUNNING, CLOSED):
                each_queue.refuse(each_ticket, self._refuse(request, DROPPED, seconds))

    def _refuse(self, request: OpenRequest, cause: str, seconds: float) -> Refusal:
        request.was_refused = True
        return queue_full(cause, seconds)
