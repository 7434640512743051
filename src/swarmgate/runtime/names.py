"""What an operator or a caller means by the name of a model, a deployment, a tool or an agent."""

from collections.abc import Collection

from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.pool import Pool
from swarmgate.runtime.scheduler import Scheduler

Watched = Pool | LiveGate


def pools_and_gates(scheduler: Scheduler, catalog: Catalog, names: Collection[str]) -> list[Watched]:
    """Those that have the names, or all if there are none. A model's name means the whole of its pool."""
    pools = [pool for pool in catalog.pools() if not names or pool.name in names]
    # A model that is its own only deployment, with a gate of its own, is known by that gate.
    pools = [pool for pool in pools if pool.has_several or pool.gates[0].label != pool.name]
    pool_names = {pool.name for pool in pools}
    gates = [gate for gate in scheduler.gates.values() if not names or gate.label in names]
    return [*pools, *(gate for gate in gates if gate.kind != "model" or gate.label not in pool_names)]


def gates_named(scheduler: Scheduler, catalog: Catalog, name: str) -> list[LiveGate]:
    """A model's name covers all its deployments, and the gates of all callers' own keys."""
    of_pools = [gate for pool in catalog.pools() if pool.name == name for gate in pool.gates]
    own = [gate for gate in scheduler.gates.values() if name in (gate.name, gate.label)]
    return list(dict.fromkeys([*own, *of_pools]))
