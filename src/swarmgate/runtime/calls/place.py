"""An attempt's tickets for one destination.

Nearly every destination has one gate. A self-hosted server whose callers bring their own keys has two:

    the key's gate     every configured limit, the pause and the breaker, as at any provider
    the shared gate    the server's slots once more, counted over all keys

A call that has passed the first waits at the second only while other keys fill the server. The key's own slots bound
how many calls can stand in between with their quota paid, and one that is in the way there goes back.
"""

from msgspec.structs import replace

from swarmgate.core.budgets import UNCAPPED_OUTPUT_TOKENS, Claim, Pot
from swarmgate.core.cost import NOTHING, Usage
from swarmgate.core.endings import Ending
from swarmgate.core.gate.ticket import CLOSED, FRONT, RUNNING, Ticket
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination
from swarmgate.runtime.calls.flows import flow_of
from swarmgate.runtime.calls.waiting import check_not_pruned
from swarmgate.runtime.waiting_room import QueuedTicket


class Place:
    """Takes a call through the gates of one destination, one after the other."""

    __slots__ = (
        "_call",
        "_passed_in_a_pause",
        "claims",
        "destination",
        "first_gate",
        "gates",
        "is_spare",
        "pots",
        "tickets",
    )

    def __init__(self, call: Call, destination: Destination, *, is_spare: bool) -> None:
        self.destination = destination
        self.is_spare = is_spare  # The call is counted as waiting at another place.
        self.gates = destination.gates
        self.first_gate = destination.gates[0]  # It keeps the service's health.
        self.pots: list[Pot] = []  # Those that the attempt draws on, if it goes here.
        self.claims: list[Claim] = []  # What it then reserves of them.
        self.tickets: list[Ticket] = []  # One for each gate that it has reached.
        self._call = call
        # It was a probe, or passed unheld. Going back would only be granted again, for ever.
        self._passed_in_a_pause = False

    @property
    def latest_ticket(self) -> QueuedTicket:
        return QueuedTicket(self.gates[len(self.tickets) - 1], self.tickets[-1])

    @property
    def has_reached_shared_gate(self) -> bool:
        return len(self.tickets) > 1

    @property
    def was_paused_meanwhile(self) -> bool:
        """Whether its key's gate has been paused while it waited for a shared slot."""
        return self.has_reached_shared_gate and self.first_gate.seconds_paused > 0 and not self._passed_in_a_pause

    @property
    def is_in_the_way(self) -> bool:
        """Whether it waits for a shared slot, and meanwhile holds what a more important call of its key needs."""
        if not self.has_reached_shared_gate:
            return False
        ticket = self.tickets[0]
        waiting_above = self.first_gate.snapshot().waiting[: ticket.priority]
        return any(waiting_above) and not ticket.granted_by_floor

    def enter(self) -> bool:
        """Returns whether all the gates are passed at once. Raises Refusal."""
        self.pots = self._call.pots_at(self.destination.name)
        if self.pots:
            estimate = self.destination.estimate
            if self._call.caller.has_nominal_cap and (estimate.cap or 0) > UNCAPPED_OUTPUT_TOKENS:
                # Such a cap alone can cost $5, so a run with a budget of that much could not even begin.
                estimate = replace(estimate, cap=UNCAPPED_OUTPUT_TOKENS)
            spending = self._call.scheduler.spending
            self.claims = spending.claims(self.pots, estimate, self.destination.name, self._call.caller)
        check_not_pruned(self._call)
        return self.advance()

    def advance(self) -> bool:
        """Go as far as grants allow, and return whether all the gates are passed. Raises Refusal."""
        while not self.tickets or self.tickets[-1].state is RUNNING:
            if len(self.tickets) == len(self.gates):
                return True
            self._enter_next_gate()
        refusal: Refusal | None = self.tickets[-1].refusal
        if refusal:
            raise refusal
        return False

    def close(
        self, ending: Ending = Ending.NOT_SENT, usage: Usage | None = None, *, went_elsewhere: bool = False
    ) -> None:
        """We can be cancelled between a grant and our next step, so only the gate knows what a ticket holds."""
        estimate = self.destination.estimate
        for index, ticket in enumerate(self.tickets):
            gate = self.gates[index]
            # The front is only lent. If the cache expires after all, the whole prompt goes back to its own turn.
            if ticket.position is not None and not self.destination.goes_first:
                self._call.positions[gate.name] = ticket.position, ticket.arrival
            if ticket.state is RUNNING:
                gate.close(ticket, estimate.quota_charge(ending, ticket.cost, usage))
            elif ticket.state is not CLOSED:
                gate.close(ticket, ticket.cost if went_elsewhere else NOTHING)
        self.tickets = []

    def _enter_next_gate(self) -> None:
        call = self._call
        destination = self.destination
        gate = self.gates[len(self.tickets)]
        call.record.gate = self.gates[-1].name
        call.scheduler.check_open()
        if self.tickets:
            self._passed_in_a_pause = self.first_gate.seconds_paused > 0
        position, arrival = (FRONT, 0) if destination.goes_first else call.positions.get(gate.name, (None, 0))
        ticket = Ticket(
            call.record.priority,
            gate.cost_of(destination.estimate),
            flow_of(call.record, call.scheduler.config),
            call.size_bytes,
            destination.future_calls,
            call.task.lineage if call.task and destination.lends_slots else (),
            call.caller.speculative,
            position,
            call.origin(destination.path),
            call.failed_attempts.get(self.first_gate.name, 0),
            destination.has_alternative,
            call.insists,
            self.is_spare,
            arrival,
        )
        call.scheduler.open_calls.admit(ticket, gate, gate.submit)
        self.tickets.append(ticket)
        if ticket.state is not RUNNING:
            call.scheduler.make_room(ticket, gate)
