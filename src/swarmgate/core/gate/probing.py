"""The tickets that go out of turn because a limit is only inferred.

They are a pause's probes, critical first attempts, and the first attempts of callers that have not been refused yet.
"""

import heapq
from itertools import islice

from swarmgate.core.gate.lanes import Lanes
from swarmgate.core.gate.ticket import WAITING, Ticket
from swarmgate.core.health.blame import Suspects

_UNHELD_COMPARED_MAX = 256


class Probing:
    """Knows the waiting tickets that no inferred limit may hold, and chooses each probe of a pause."""

    def __init__(self, lanes: Lanes) -> None:
        self.unheld: dict[Ticket, None] = {}  # A set that keeps the order of arrival.
        self._lanes = lanes
        self._is_turn_of_least_refused = False
        self._least_refused: Ticket | None = None

    def note_waiting(self, ticket: Ticket) -> None:
        if ticket.goes_unheld:
            self.unheld[ticket] = None

    def note_no_longer_waiting(self, ticket: Ticket) -> None:
        self.unheld.pop(ticket, None)
        if ticket is self._least_refused:
            self._least_refused = None

    def first_unheld(self, count: int) -> list[Ticket]:
        return heapq.nsmallest(count, islice(self.unheld, _UNHELD_COMPARED_MAX), key=lambda ticket: ticket.priority)

    def note_probe_granted(self) -> None:
        self._is_turn_of_least_refused = not self._is_turn_of_least_refused

    def skip_turn(self) -> None:
        self._is_turn_of_least_refused = False

    def out_of_turn_probe(self, suspects: Suspects) -> Ticket | None:
        """Every other probe is the least refused call, since the most important one may be the cause of the pause."""
        if not self._is_turn_of_least_refused:
            return None
        if self._least_refused is None:  # The search takes as long as the queue is long, so it is made once.

            def suspicion(ticket: Ticket) -> tuple[int, int, int, int]:
                return ticket.refusals, suspects.refusals(ticket.origin), ticket.priority, ticket.arrival

            waiting = (ticket for ticket in self._lanes.tickets() if ticket.state is WAITING)
            self._least_refused = min(waiting, key=suspicion, default=None)
        return self._least_refused
