"""What must hold of a node between any two events, and once all its calls have ended."""

from swarmgate.assembly import Node
from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.lanes import Lane
from swarmgate.core.gate.ticket import WAITING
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
    core, name = gate.core, gate.name
    for lane in core.lanes.all:
        _check_lane(lane, name)
    require(min(core.running) >= 0, f"{name}: a ticket was closed twice")
    require(core.holding.slots == sum(core.running) - core.lending.loans, f"{name}: slots differ from running tickets")
    for limit in core.learner.limits:
        if not limit.refill_per_second and not limit.learned:
            require(getattr(core.holding, limit.unit) <= limit.size, f"{name}: {limit.name} is exceeded")
    will_wake = any(core.running) or gate.will_ask_again
    require(will_wake or not core.waiting, f"{name}: tickets wait with no wake-up coming")


def _check_lane(lane: Lane, name: str) -> None:
    tickets = lane.tickets()
    require(lane.waiting == len(tickets), f"{name}: a lane's count differs from its tickets")
    require(lane.queued.tokens == sum(ticket.cost.tokens for ticket in tickets), f"{name}: queued tokens are off")
    require(lane.head() or all(ticket.state is not WAITING for ticket in tickets), f"{name}: a ticket lost its place")


def check_drained(node: Node) -> None:
    for gate in node.scheduler.gates.values():
        require(gate.idle and gate.core.holding == NOTHING, f"{gate.name} still holds something")
        require(not gate.core.lending.loans and not gate.core.lending.offer(), f"{gate.name} still lends a slot")
    require(node.scheduler.occupancy.size_bytes == 0, "the queue still counts bytes")
    require(not node.scheduler.task_tracker.tasks.open(), "a task is still open")
    reserved = sum(abs(account.reserved) for account in node.store.accounts.current(0))
    require(reserved < 1e-9, "a budget is still reserved")
