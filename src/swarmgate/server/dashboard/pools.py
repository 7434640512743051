"""The dashboard's cards for models that have deployments."""

from collections import defaultdict, deque
from itertools import islice

from swarmgate.core.priority import LABELS
from swarmgate.dialects.bodies import Json
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.pool import Pool
from swarmgate.server.api.gate_status import GateStatus
from swarmgate.server.api.model_status import MODELS_SHOWN_MAX, DeploymentStatus, ModelStatus, is_plain
from swarmgate.server.api.status import Status
from swarmgate.server.dashboard.rows import matches
from swarmgate.server.dashboard.verdicts import verdict_of_gates, verdict_of_pool

POOLS_SHOWN_MAX = 6
_NOTES_SHOWN_MAX = 3  # Of one deployment, which has a gate for each key that callers bring.


class PoolCards:
    """Keeps the recent pressure of each pool, and joins a model's status with that of its deployments' gates."""

    def __init__(self, catalog: Catalog, samples_kept: int) -> None:
        self._catalog = catalog
        self._samples_kept = samples_kept
        self._pressure_history: dict[str, deque[float]] = {}  # By model.

    def sample_pressure(self) -> None:
        pools_by_name: dict[str, list[Pool]] = defaultdict(list)
        for pool in self._catalog.pools():
            if not pool.is_plain:
                pools_by_name[pool.name].append(pool)
        history = {}  # Building it afresh forgets the pools that are gone.
        for name, pools in islice(pools_by_name.items(), MODELS_SHOWN_MAX):
            history[name] = self._pressure_history.get(name) or deque(maxlen=self._samples_kept)
            history[name].append(round(max(pool.pressure() for pool in pools), 2))
        self._pressure_history = history

    def busiest(self, status: Status, search: str) -> tuple[list[Json], int]:
        """The cards of the busiest pools that match, ordered by name, and the number of those that are left out."""

        def is_wanted(model: ModelStatus) -> bool:
            names = [model["name"], *(each["name"] for each in model["deployments"])]
            return not is_plain(model) and matches(search, *names)

        pools = sorted(filter(is_wanted, status["models"]), key=lambda pool: (-pool["waiting"], -pool["recent_calls"]))
        shown = sorted(pools[:POOLS_SHOWN_MAX], key=lambda pool: pool["name"])
        gates = {gate["name"]: gate for gate in status["gates"] if gate["kind"] == "model"}
        return [self._card(pool, gates) for pool in shown], len(pools) - len(shown)

    def _card(self, pool: ModelStatus, gates: dict[str, GateStatus]) -> Json:
        its_gates = [gates[name] for name in {name for each in pool["deployments"] for name in each["gates"]}]
        return {
            **pool,
            "verdict": verdict_of_pool(pool, its_gates),
            "history": list(self._pressure_history.get(pool["name"], ())),
            "waiting_by_priority": _summed([gate["waiting_by_priority"] for gate in its_gates]),
            "running_by_priority": _summed([gate["running_by_priority"] for gate in its_gates]),
            "deployments": [_row(each, [gates[name] for name in each["gates"]]) for each in pool["deployments"]],
        }


def _summed(counts_by_priority: list[dict[str, int]]) -> dict[str, int]:
    return {label: sum(counts[label] for counts in counts_by_priority) for label in LABELS}


def _row(deployment: DeploymentStatus, gates: list[GateStatus]) -> Json:
    """A row has room for one limit: the one that binds, or else the fullest."""
    bound_by = next((gate["bound_by"] for gate in gates if gate["bound_by"]), None)
    limits = [limit for gate in gates for limit in gate["limits"]]
    tightest = max(limits, key=lambda limit: (limit["name"] == bound_by, limit["share"]), default=None)
    notes = [note for gate in gates for note in gate["notes"]]
    return {
        **deployment,
        "bound_by": bound_by,
        "limit": tightest,
        "notes": notes[:_NOTES_SHOWN_MAX],
        "verdict": verdict_of_gates(gates),
    }
