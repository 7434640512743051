"""The same gate on the other nodes, as the store last described it."""

from operator import add

from msgspec.structs import replace

from swarmgate.core.cost import Cost
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.gate.sync import PeerState


class Peers:
    """The other nodes' latest states, by node. With a single node it is always empty."""

    def __init__(self) -> None:
        self.states: dict[str, PeerState] = {}

    def update(self, states: dict[str, PeerState]) -> list[float]:
        """Returns the weight that each priority has been granted elsewhere since the last update."""
        newly_served = [0.0, 0.0, 0.0]
        for node, state in states.items():
            before = self.states.get(node, state)
            for priority, weight in enumerate(state.served):
                newly_served[priority] += max(0.0, weight - before.served[priority])
        self.states = states
        return newly_served

    def any_waiting(self) -> bool:
        return bool(self.states) and any(any(state.waiting) for state in self.states.values())

    def running(self) -> int:
        return sum([sum(state.running) for state in self.states.values()])

    def open_tickets(self) -> int:
        return sum([state.open_tickets for state in self.states.values()])

    def lenders(self) -> set[str]:
        return {task for state in self.states.values() for task in state.lenders}

    def added_to_demand(self, own_demand: Cost, above_priority: int) -> Cost:
        total = own_demand
        for state in self.states.values():
            total = total.plus(state.demand_above[above_priority])
        return total

    def added_to_snapshot(self, own: GateSnapshot) -> GateSnapshot:
        total = own
        for state in self.states.values():
            total = replace(
                total,
                waiting=tuple(map(add, total.waiting, state.waiting)),
                running=tuple(map(add, total.running, state.running)),
                queued=tuple(map(Cost.plus, total.queued, state.queued)),
                peer_demand_above=tuple(map(Cost.plus, total.peer_demand_above, state.demand_above)),
                future_calls=total.future_calls.plus(state.future_calls),
                tokens_in_flight=total.tokens_in_flight + state.tokens_in_flight,
                peer_strain=max(total.peer_strain, state.strain),
            )
        return total
