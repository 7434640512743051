"""Makes gates forget what they have learned, on this node and on the others."""

from swarmgate.config.values import suggestion
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.names import gates_named
from swarmgate.runtime.scheduler import Scheduler

TOPIC = "reset"


def reset_gates(scheduler: Scheduler, catalog: Catalog, name: str) -> list[str]:
    """Returns their names. Raises BadCall if no gate has the name."""
    gates = gates_named(scheduler, catalog, name)
    if not gates:
        labels = {gate.label for gate in scheduler.gates.values()}
        hint = suggestion(name[:100], labels) if labels else "no call has come through yet"
        raise BadCall(f"No gate is named {name[:100]!r}; {hint}", 404)
    scheduler.store.publish(TOPIC, name, b"")
    for gate in gates:
        gate.reset()
    return [gate.name for gate in gates]


def on_reset_elsewhere(scheduler: Scheduler, catalog: Catalog, name: str, value: bytes, seconds_left: float) -> None:
    for gate in gates_named(scheduler, catalog, name):
        gate.reset()
