"""An attempt's tickets for one destination."""

from swarmgate.core.budgets import Claim
from swarmgate.core.cost import NOTHING, Usage
from swarmgate.core.endings import Ending
from swarmgate.core.gate.ticket import CLOSED, FRONT, RUNNING, Ticket
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination
from swarmgate.runtime.calls.waiting import QueuedTicket


class Place:
    """Takes a call through the gates of one destination, one after the other. Nearly always there is just one."""

    __slots__ = ("_call", "claims", "destination", "gate", "gates", "last_gate", "tickets")

    def __init__(self, call: Call, destination: Destination, claims: list[Claim]) -> None:
        self.destination = destination
        self.gates = destination.gates
        self.gate = destination.gates[0]  # It keeps the service's health.
        self.last_gate = destination.gates[-1]
        self.claims = claims  # What the attempt reserves of its budgets, if it goes here.
        self.tickets: list[Ticket] = []  # One for each gate that it has reached.
        self._call = call

    @property
    def current(self) -> QueuedTicket:
        """Its ticket at the last gate that it has reached."""
        return QueuedTicket(self.gates[len(self.tickets) - 1], self.tickets[-1])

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

    def close(self, ending: Ending = Ending.NOT_SENT, usage: Usage | None = None) -> None:
        """We can be cancelled between a grant and our next step, so only the gate knows what a ticket holds."""
        estimate = self.destination.estimate
        for index, ticket in enumerate(self.tickets):
            gate = self.gates[index]
            if ticket.position is not None:
                self._call.positions[gate.name] = ticket.position
            if ticket.state is RUNNING:
                gate.close(ticket, estimate.quota_charge(ending, ticket.cost, usage))
            elif ticket.state is not CLOSED:
                gate.close(ticket, NOTHING)
        self.tickets = []

    def _enter_next_gate(self) -> None:
        call = self._call
        destination = self.destination
        gate = self.gates[len(self.tickets)]
        call.record.gate = gate.name
        call.scheduler.check_open()
        ticket = Ticket(
            call.record.priority,
            gate.cost_of(destination.estimate),
            call.flow,
            call.size_bytes,
            destination.future_calls,
            call.task.lineage if call.task and destination.lends_slots else (),
            call.caller.speculative,
            FRONT if destination.goes_first else call.positions.get(gate.name),
        )
        gate.submit(ticket)
        self.tickets.append(ticket)
        if ticket.state is not RUNNING:
            call.scheduler.make_room(ticket, gate)
