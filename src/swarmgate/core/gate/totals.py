"""A gate's running sums over its own tickets."""

import math

from swarmgate.core import tuning
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.priority import TRIVIAL


class Totals:
    """What the tickets of one gate on this node hold now, and what they have been given so far."""

    def __init__(self, call_seconds_guess: float) -> None:
        self.running = [0, 0, 0]  # By priority.
        self.held = NOTHING  # The cost of the running tickets, less the slots that they have borrowed.
        self.future_calls = NOTHING  # What the conversations of open tickets are likely still to ask for.
        self.future_trivial_calls = NOTHING  # The part of that which is trivial.
        self.critical_came_at = -math.inf
        self.charged = NOTHING  # Over the gate's life. The difference between two moments dates a provider's header.
        self.served = [0.0, 0.0, 0.0]  # By priority: the weight that was granted in its own right, not by a floor.
        self.call_seconds = call_seconds_guess  # How long a call usually keeps its slot.
        self._calls_timed = 0
        self._recent_grants = 0.0  # A count that fades, as of the latest grant.
        self._granted_at = -math.inf

    def recent_grants(self, now: float) -> float:
        return self._recent_grants * math.exp((self._granted_at - now) / tuning.RECENT_CALLS_SECONDS)

    def note_grant(self, ticket: Ticket, held: Cost, now: float) -> None:
        self.held = self.held.plus(held)
        self.running[ticket.priority] += 1
        self.charged = self.charged.plus(ticket.cost)
        ticket.charged_at_grant = self.charged
        self._recent_grants = self.recent_grants(now) + 1
        self._granted_at = now

    def add_future_calls(self, ticket: Ticket, sign: int) -> None:
        self.future_calls = self.future_calls.plus(ticket.cost, sign * ticket.future_calls)
        if ticket.priority is TRIVIAL:
            self.future_trivial_calls = self.future_trivial_calls.plus(ticket.cost, sign * ticket.future_calls)

    def note_duration(self, seconds: float) -> None:
        """The mean of all calls at first, and later of about the last twenty."""
        self._calls_timed += 1
        self.call_seconds += (seconds - self.call_seconds) * max(0.05, 1 / self._calls_timed)

    def note_idle(self) -> None:
        """Rounding errors must not add up over a gate's life."""
        self.held = NOTHING
        self.future_calls = NOTHING
        self.future_trivial_calls = NOTHING
