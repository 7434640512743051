"""All the gates of a node, and what every kind of call shares."""

import logging
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from swarmgate.config import Config, policies
from swarmgate.core.advice import ALWAYS_NORMAL
from swarmgate.core.clock import Clock
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.ticket import CLOSED, Ticket
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.budgets.spending import Spending
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.open_calls import OpenCalls
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.runtime.waiting_room import Queue, WaitingRoom
from swarmgate.store.base import Store, wait_for_earlier_replies

GATES_MAX = 2_000
GATE_IDLE_SECONDS = 3600.0
_FRESH_FOR_STATUS_SECONDS = 0.05

log = logging.getLogger(__name__)


class UnderPressure(Protocol):
    """A gate, or a pool of them."""

    def refresh(self) -> None: ...

    def pressure(self) -> float: ...


class Scheduler:
    """Holds a node's gates, tasks and budgets under the config that is in force."""

    def __init__(self, config: Config, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.gates: dict[tuple[Kind, str], LiveGate] = {}
        self.waiting_room = WaitingRoom(config.queue)
        self.open_calls = OpenCalls(self.queues)
        self.task_tracker = TaskTracker(store, clock)
        self.spending = Spending(store, clock, self.waiting_room)
        self.observers: list[Callable[[CallRecord], None]] = []  # Each hears of every call once, as it ends.
        self.on_arrival: Callable[[CallRecord], None] = lambda record: None  # Its record is then only begun.
        self.draining = False
        # A replay adds the limits that were learned when its calls were recorded.
        self.amend_policy: Callable[[Kind, str, GatePolicy], GatePolicy] = lambda kind, name, policy: policy
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self.enforces = config.enforces
        # Pruning and the library act on advice alone, so they then hold and drop nothing.
        self.thresholds = policies.thresholds(config.advice) if self.enforces else ALWAYS_NORMAL
        self.open_calls.keeps_room = self.enforces
        self.waiting_room.bounds = config.queue
        self.task_tracker.configure(config.tasks, enforces=self.enforces)
        self.spending.configure(config)
        for gate in self.gates.values():
            gate.reconfigure()

    def gate(self, kind: Kind, name: str, policy: Callable[[], GatePolicy]) -> LiveGate:
        """Find a gate, or make it. `policy` is called again whenever the config changes."""
        gate = self.gates.get((kind, name))
        if gate is None:
            self._make_room_for_gate()
            read_policy = partial(self._policy_in_force, kind, name, policy)
            gate = LiveGate(name, kind, read_policy, self.store, self.clock, self.waiting_room)
            self.gates[kind, name] = gate
        return gate

    def wait_seconds_max(self, caller: Caller) -> float:
        """A caller may ask for less than the config allows, but not for more."""
        seconds = self.config.queue.max_wait_seconds
        return seconds if caller.max_wait_seconds is None else min(seconds, caller.max_wait_seconds)

    def check_open(self) -> None:
        """Raises Refusal once the node takes no more calls."""
        if self.draining:
            raise _draining()

    def make_room(self, newcomer: Ticket, its_queue: Queue) -> None:
        """Call this when a ticket has begun to wait. That ticket, or less important ones, may be refused."""
        if self.waiting_room.is_over_bound and newcomer.state is not CLOSED and not newcomer.is_spare:
            self.waiting_room.make_room(newcomer, its_queue, self.queues())

    def report(self, record: CallRecord) -> None:
        """Tell the observers of a call that has ended. An error in one of them is no concern of the call's."""
        for observer in self.observers:
            try:
                observer(record)
            except Exception:
                log.exception("A call could not be recorded by %r.", observer)

    def recent_tool_gates(self, caller: Caller, task: TaskState | None) -> list[LiveGate]:
        """Of the tools that a task has lately used; or its agent, if the call names no task."""
        gates = [self.gates.get(("tool", name)) for name in self.task_tracker.recent_tools(caller, task)]
        return [gate for gate in gates if gate]

    def drain(self) -> None:
        """Running calls go on. Waiting and new ones are told to try again, which takes them to another node."""
        self.draining = True
        for queue in self.queues():
            queue.refuse_waiting(_draining)

    async def catch_up(self) -> None:
        """Hear from the other nodes about every gate and budget, for a status that is true of them all."""
        for gate in list(self.gates.values()):
            gate.refresh(_FRESH_FOR_STATUS_SECONDS)
        if self.store.shared:
            await self.spending.overview.catch_up()
            await wait_for_earlier_replies(self.store)

    def retire_unlisted(self, kind: Kind, names: Container[str]) -> None:
        """A gate that has open tickets stays, until a later call of this method finds it idle."""
        for gate in list(self.gates.values()):
            if gate.kind == kind and gate.name not in names and gate.is_idle:
                self._retire(gate)

    def retire_if_idle(self, gate: LiveGate) -> None:
        if gate.is_idle and not gate.is_retired:
            self._retire(gate)

    def queues(self) -> list[Queue]:
        gates = self.gates.values()
        return [self.spending.queue, *gates, *(gate.backing_off for gate in gates if not gate.backing_off.is_empty)]

    def _policy_in_force(self, kind: Kind, name: str, policy: Callable[[], GatePolicy]) -> GatePolicy:
        return replace(self.amend_policy(kind, name, policy()), is_enforced=self.enforces)

    def _retire(self, gate: LiveGate) -> None:
        del self.gates[gate.kind, gate.name]
        gate.retire()

    def _make_room_for_gate(self) -> None:
        """Callers can name any model and bring any key, so those gates are bounded. Tools and agents are listed."""
        now = self.clock.now()
        models = [gate for gate in self.gates.values() if gate.kind == "model"]
        unused = [gate for gate in models if gate.is_idle and now - gate.used_at > GATE_IDLE_SECONDS]
        for gate in unused:
            self._retire(gate)
        if len(models) - len(unused) < GATES_MAX:
            return
        idle = [gate for gate in models if gate.is_idle and not gate.is_retired]
        if not idle:
            raise Refusal(Reason.QUEUE_FULL, f"{GATES_MAX:,} gates are in use. Retry shortly.", 1)
        # Made-up models and keys never succeed, and must not push out what the gates of real ones have learned.
        idle.sort(key=lambda gate: (gate.successes > 1, gate.used_at))
        for gate in idle[: GATES_MAX // 10]:
            self._retire(gate)


def highest_pressure(gates: Iterable[UnderPressure]) -> float:
    """For a caller who will act on it, and probably ask again. So gates that have not synced lately do so now."""
    pressure = 0.0
    for gate in gates:
        gate.refresh()
        pressure = max(pressure, gate.pressure())
    return pressure


def _draining() -> Refusal:
    return Refusal(Reason.UNAVAILABLE, "This gateway is shutting down. Retry now.", 0.5)
