"""Makes gates forget what they have learned, on this node and on the others."""

from swarmgate.config.values import suggestion
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

TOPIC = "reset"


def reset_gates(scheduler: Scheduler, name: str) -> list[str]:
    """A model's name covers the gates of all callers' own keys. Raises BadCall if no gate has the name."""
    gates = _gates_named(scheduler, name)
    if not gates:
        labels = {gate.label for gate in scheduler.gates.values()}
        hint = suggestion(name[:100], labels) if labels else "no call has come through yet"
        raise BadCall(f"No gate is named {name[:100]!r}; {hint}", 404)
    scheduler.store.publish(TOPIC, name, b"")
    for gate in gates:
        gate.reset()
    return [gate.name for gate in gates]


def on_reset_elsewhere(scheduler: Scheduler, name: str, value: bytes, seconds_left: float) -> None:
    for gate in _gates_named(scheduler, name):
        gate.reset()


def _gates_named(scheduler: Scheduler, name: str) -> list[LiveGate]:
    return [gate for gate in scheduler.gates.values() if name in (gate.name, gate.label)]
