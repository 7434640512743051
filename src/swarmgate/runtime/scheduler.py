"""All the gates of a node, and the one bound on what may wait at them."""

from collections.abc import Callable, Container

from swarmgate.config import Config, policies
from swarmgate.core.clock import Clock
from swarmgate.core.gate.gate import GatePolicy
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.live_gate import LiveGate, Occupancy
from swarmgate.runtime.spending import Spending
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.store.base import Store

GATES_MAX = 2_000
GATE_IDLE_SECONDS = 3600.0
RETRY_AFTER_SECONDS_MAX = 60.0  # SDKs give up at once on a much longer hint


class Scheduler:
    def __init__(self, config: Config, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.gates: dict[tuple[Kind, str], LiveGate] = {}
        self.occupancy = Occupancy()
        self.task_tracker = TaskTracker(store, clock)
        self.spending = Spending(store, clock)
        self.observers: list[Callable[[CallRecord], None]] = []  # each hears of every call once, as it ends
        self.draining = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self.thresholds = policies.thresholds(config.advice)
        self.task_tracker.configure(config.tasks)
        self.spending.budgets = policies.budgets(config.budgets)
        for gate in self.gates.values():
            gate.reconfigure()

    def gate(self, kind: Kind, name: str, policy: Callable[[], GatePolicy]) -> LiveGate:
        """`policy` is asked again whenever the config changes."""
        if (gate := self.gates.get((kind, name))) is None:
            self._make_room_for_gate()
            gate = self.gates[kind, name] = LiveGate(name, kind, policy, self.store, self.clock, self.occupancy)
        return gate

    def submit(self, gate: LiveGate, ticket: Ticket, now: float) -> None:
        """A refusal may be raised, or be found on the ticket."""
        if self.draining:
            raise _draining()
        gate.submit(ticket, now)
        queue, occupancy = self.config.queue, self.occupancy
        while occupancy.tickets > queue.max_tickets or occupancy.size_bytes > queue.max_megabytes * 1e6:
            self._drop_least_important(now)

    def tools_pressure(self, caller: Caller, task: TaskState | None) -> float:
        """The highest of the tools that a task has lately used; or its agent, if it names none."""
        gates = (self.gates.get(("tool", name)) for name in self.task_tracker.recent_tools(caller, task))
        return max((gate.pressure(self.clock.now()) for gate in gates if gate), default=0.0)

    def drain(self) -> None:
        """Running calls go on. Waiting and new ones are told to try again, which takes them to another node."""
        self.draining = True
        for gate in self.gates.values():
            gate.refuse_waiting(_draining)

    async def catch_up(self) -> None:
        """Hear from the other nodes about every gate, for a status that is true of them all."""
        if self.store.shared:
            for gate in self.gates.values():
                if self.clock.now() - gate.core.heard_at > 0.05:
                    gate.refresh()
            await self.store.get(["nothing"])  # answers come in order, so this one is the last

    def retire_unlisted(self, kind: Kind, names: Container[str]) -> None:
        """A gate with open tickets stays until it is idle at a later look."""
        for gate in [gate for gate in self.gates.values() if gate.kind == kind and gate.name not in names]:
            if gate.idle:
                self._retire(gate)

    def _retire(self, gate: LiveGate) -> None:
        del self.gates[gate.kind, gate.name]
        gate.retire()

    def _drop_least_important(self, now: float) -> None:
        for priority in reversed(PRIORITIES):
            gate = max(self.gates.values(), key=lambda gate: gate.core.lanes.all[priority].waiting)
            if ticket := gate.core.lanes.all[priority].last():
                seconds = retry_after_seconds(gate, priority, now)
                message = f"The queue is full, and this was its least important call. Retry in {seconds:.0f} s."
                gate.refuse(ticket, Refusal(Reason.QUEUE_FULL, message, seconds))
                return
        raise AssertionError("the queue is over its bound, and nothing waits")

    def _make_room_for_gate(self) -> None:
        """Callers can name any model, and bring any key. Tools and agents leave by their own routes."""
        now = self.clock.now()
        models = [gate for gate in self.gates.values() if gate.kind == "model"]
        unused = [gate for gate in models if gate.idle and now - gate.used_at > GATE_IDLE_SECONDS]
        for gate in unused:
            self._retire(gate)
        if len(models) - len(unused) >= GATES_MAX:
            idle = [gate for gate in models if gate.idle and not gate.retired]
            if not idle:
                raise Refusal(Reason.QUEUE_FULL, f"{GATES_MAX:,} gates are in use. Retry shortly.", 1)
            # Made-up models and keys never succeed, and must not push out what real ones have learned.
            for gate in sorted(idle, key=lambda gate: (gate.successes > 1, gate.used_at))[: GATES_MAX // 10]:
                self._retire(gate)


def retry_after_seconds(gate: LiveGate, priority: Priority, now: float) -> float:
    return min(RETRY_AFTER_SECONDS_MAX, max(1.0, gate.gauge.expected_wait_seconds(priority, now)))


def _draining() -> Refusal:
    return Refusal(Reason.UNAVAILABLE, "This gateway is shutting down. Retry now.", 0.5)
