"""The same gate on the other nodes, as the store last described it."""

import math
from operator import add
from typing import NamedTuple

from msgspec.structs import replace

from swarmgate.core.cost import Cost
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.gate.sync import PeerState


class Progress(NamedTuple):
    """What the other nodes have done between two updates."""

    served: list[float]  # The weight that each priority was granted.
    accepted: int
    refused: int


class Peers:
    """The other nodes' latest states, by node. With a single node it is always empty."""

    def __init__(self) -> None:
        self.states: dict[str, PeerState] = {}
        self.critical_came_at = -math.inf  # It is kept after the node that saw it has fallen silent.

    def update(self, states: dict[str, PeerState], now: float) -> Progress:
        newly_served = [0.0, 0.0, 0.0]
        newly_accepted = 0
        newly_refused = 0
        for node, state in states.items():
            before = self.states.get(node, state)
            for priority, weight in enumerate(state.served):
                newly_served[priority] += max(0.0, weight - before.served[priority])
            newly_accepted += state.accepted - before.accepted
            newly_refused += state.refused - before.refused
            self.critical_came_at = max(self.critical_came_at, now - state.seconds_since_critical)
        self.states = states
        return Progress(newly_served, newly_accepted, newly_refused)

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
                future_trivial_calls=total.future_trivial_calls.plus(state.future_trivial_calls),
                peer_strain_above_trivial=max(total.peer_strain_above_trivial, state.strain_above_trivial),
            )
        return total
