"""What must hold of a node between any two events, and once all its calls have ended."""

from swarmgate.assembly import Node
from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.lanes import Lane
from swarmgate.core.gate.ticket import WAITING
from swarmgate.core.priority import PRIORITIES
from swarmgate.runtime.live_gate import LiveGate


class Broken(AssertionError):
    """An invariant does not hold."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def check_node(node: Node, tickets_max: int, *, limits_have_held: bool) -> None:
    """`limits_have_held` is false once a reload or an outage may have left more running than the limits allow."""
    scheduler = node.scheduler
    for gate in scheduler.gates.values():
        if not gate.is_idle:
            _check_gate(gate, limits_have_held)
    waiting = sum(queue.waiting_count(priority) for queue in scheduler.queues() for priority in PRIORITIES)
    require(scheduler.waiting_room.tickets == waiting, "the waiting room's count differs from its queues'")
    require(waiting <= tickets_max, "the queue is over its bound")


def _check_gate(gate: LiveGate, limits_have_held: bool) -> None:
    core = gate.core
    totals = core.totals
    for priority in PRIORITIES:
        _check_lane(core.lane(priority), gate.name)
    require(min(totals.running) >= 0, f"{gate.name}: a ticket was closed twice")
    # Each running ticket holds a slot for each of its requests, less one if it has borrowed.
    require(
        totals.held.slots == totals.held.calls - core.lending.loans, f"{gate.name}: slots differ from running tickets"
    )
    require(
        sum(totals.running) <= totals.held.calls <= 2 * sum(totals.running),
        f"{gate.name}: slots differ from running tickets",
    )
    for limit in core.limits:
        if limits_have_held and not limit.refill_per_second and not limit.learned:
            require(getattr(totals.held, limit.unit) <= limit.size, f"{gate.name}: {limit.name} is exceeded")
    will_wake = any(totals.running) or gate.will_sync_again
    require(will_wake or not core.lanes.waiting, f"{gate.name}: tickets wait with no wake-up coming")


def _check_lane(lane: Lane, gate_name: str) -> None:
    tickets = lane.tickets()
    require(lane.waiting == len(tickets), f"{gate_name}: a lane's count differs from its tickets")
    queued_tokens = sum(ticket.cost.tokens for ticket in tickets if not ticket.is_spare)
    require(abs(lane.queued.tokens - queued_tokens) < 1e-3, f"{gate_name}: queued tokens are off")
    all_requested = all(ticket.state is not WAITING for ticket in tickets)
    require(lane.first() or all_requested, f"{gate_name}: a ticket lost its place")


def check_drained(node: Node) -> None:
    scheduler = node.scheduler
    for gate in scheduler.gates.values():
        core = gate.core
        require(gate.is_idle and core.totals.held == NOTHING, f"{gate.name} still holds something")
        require(not core.lending.loans and not core.lending.best_loan(), f"{gate.name} still lends a slot")
    require(scheduler.waiting_room.tickets == 0, "the waiting room still counts tickets")
    require(scheduler.waiting_room.size_bytes == 0, "the waiting room still counts bytes")
    require(not scheduler.task_tracker.open_tasks(), "a task is still open")
    reserved = sum(abs(balance.reserved) for balance in node.store.balances.current(0))
    require(reserved < 1e-9, "a budget is still reserved")
