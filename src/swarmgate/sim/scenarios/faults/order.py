"""The invariant of priority order. It watches only what happens to tickets, and knows nothing of ranks."""

from collections import Counter

from swarmgate.assembly import Node
from swarmgate.core.gate.ticket import REQUESTED, RUNNING, WAITING, Ticket
from swarmgate.core.priority import Priority
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.sim.scenarios.faults.invariants import require


class OrderWatcher:
    """No ticket runs while a more important one waits at its gate, except within a floor, on a loan or as a probe."""

    def __init__(self) -> None:
        self._waiting_before: dict[LiveGate, list[Ticket]] = {}
        self._weight_that_overtook: Counter[tuple[LiveGate, Priority]] = Counter()

    def check(self, nodes: list[Node], exchange_seconds: float) -> None:
        """A ticket that arrives while an exchange is under way cannot stop the grants of that exchange."""
        gates = [gate for node in nodes for gate in node.scheduler.gates.values()]
        for gate, tickets in self._waiting_before.items():
            for granted in tickets if gate.is_enforced else ():
                may_have_borrowed = len(granted.lineage) > 1
                if granted.state is RUNNING and not may_have_borrowed and not granted.granted_out_of_turn:
                    requested_at = granted.granted_at - exchange_seconds
                    passed = [each for each in tickets if _still_waits(each) and each.submitted_at <= requested_at]
                    self._check_grant(gate, granted, passed, gates)
        self._waiting_before = {gate: gate.core.waiting_tickets() for gate in gates if not gate.is_idle}

    def _check_grant(self, gate: LiveGate, granted: Ticket, passed: list[Ticket], gates: list[LiveGate]) -> None:
        if granted.speculative:
            passed_required = any(each.priority is granted.priority and not each.speculative for each in passed)
            require(not passed_required, f"{gate.name}: speculative work ran before required work")
        if any(each.priority < granted.priority for each in passed):
            self._weight_that_overtook[gate, granted.priority] += round(granted.cost.weight)
            require(
                self._weight_that_overtook[gate, granted.priority] <= _floor_earned(gate, granted.priority, gates),
                f"{gate.name}: a {granted.priority!s} call ran out of priority order",
            )


def _still_waits(ticket: Ticket) -> bool:
    return ticket.state in (WAITING, REQUESTED)


def _floor_earned(gate: LiveGate, priority: Priority, all_gates: list[LiveGate]) -> float:
    """The most that a priority's floor can be worth, from all that higher ones have been granted on any node."""
    same_gate = [each.core for each in all_gates if each.name == gate.name]
    served_above = sum(sum(core.totals.served[:priority]) for core in same_gate)
    floors = gate.core.policy.floors
    return served_above * floors[priority] / (1 - sum(floors))
