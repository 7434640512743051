"""What must hold of a node between any two events, and once all its calls have ended."""

from swarmgate.assembly import Node
from swarmgate.core.cost import NOTHING
from swarmgate.core.ticket import WAITING
from swarmgate.runtime.live_gate import LiveGate


class Broken(AssertionError):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def check_node(node: Node) -> None:
    scheduler = node.scheduler
    for gate in scheduler.gates.values():
        if not gate.idle:
            _check_gate(gate)
    waiting = sum(gate.core.waiting for gate in scheduler.gates.values())
    require(scheduler.occupancy.tickets == waiting, "the queue's count differs from its gates'")
    require(waiting <= scheduler.config.queue.max_tickets, "the queue is over its bound")


def _check_gate(gate: LiveGate) -> None:
    core = gate.core
    for lane in core.lanes.all:
        tickets = lane.tickets()
        require(lane.waiting == len(tickets), f"{gate.name}: a lane's count differs from its tickets")
        require(
            lane.queued.tokens == sum(ticket.cost.tokens for ticket in tickets), f"{gate.name}: queued tokens are off"
        )
        require(
            lane.head() or not any(ticket.state is WAITING for ticket in tickets),
            f"{gate.name}: a ticket lost its place",
        )
    require(min(core.running) >= 0, f"{gate.name}: a ticket was closed twice")
    require(
        core.holding.slots == sum(core.running) - core.lending.loans, f"{gate.name}: slots differ from running tickets"
    )
    for limit in core.learner.limits:
        if not limit.refill_per_second and not limit.learned:
            require(getattr(core.holding, limit.unit) <= limit.size, f"{gate.name}: {limit.name} is exceeded")
    require(
        not core.waiting or any(core.running) or gate.will_ask_again,
        f"{gate.name}: tickets wait with no wake-up coming",
    )


def check_drained(node: Node) -> None:
    for gate in node.scheduler.gates.values():
        require(gate.idle and gate.core.holding == NOTHING, f"{gate.name} still holds something")
        require(not gate.core.lending.loans and not gate.core.lending.offer(), f"{gate.name} still lends a slot")
    require(node.scheduler.occupancy.size_bytes == 0, "the queue still counts bytes")
    require(not node.scheduler.trees.tasks.open(), "a task is still open")
    require(
        all(abs(account.reserved) < 1e-9 for account in node.store.accounts.current(0)), "a budget is still reserved"
    )
