"""The part of the status that shows each deployment under its model."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict, get_args

from swarmgate.core.advice import Advice, Thresholds
from swarmgate.runtime import live_gate
from swarmgate.runtime.pool import Deployment, Pool
from swarmgate.server.api.gate_status import GateStatus
from swarmgate.telemetry.deployment_use import Use, UseByModel, total_of

MODELS_SHOWN_MAX = 200
_BEST_STATE_FIRST = get_args(live_gate.State)


class DeploymentStatus(TypedDict):
    """One place that serves a model. `gates` names its entries in the status's own `gates`.

    `waiting`, `running` and `longest_wait_seconds` are those gates' figures, which cover every model that they serve.
    `recent_calls` counts this model's calls of the last five minutes, and `calls_share` is their share of the model's.
    `cached_share` is the share of their input tokens that were read from the prompt cache.
    """

    name: str
    order: int
    gates: list[str]
    state: live_gate.State
    pressure: float
    advice: Advice
    waiting: int
    running: int
    longest_wait_seconds: float
    recent_calls: int
    calls_share: float | None
    cached_share: float | None


class ModelStatus(TypedDict):
    """A model with all its deployments. `pressure` is that of the calmest one that takes calls."""

    name: str
    pressure: float
    advice: Advice
    waiting: int
    running: int
    longest_wait_seconds: float
    recent_calls: int
    cached_share: float | None
    deployments: list[DeploymentStatus]


def models_status(
    pools: list[Pool], gates: list[GateStatus], recent: UseByModel, thresholds: Thresholds
) -> list[ModelStatus]:
    """The models with the most recent calls, by name.

    A model has a pool for each key that callers bring. Those are shown as one, with the worst pressure and state.
    """
    pools_by_name: dict[str, list[Pool]] = defaultdict(list)
    for pool in pools:
        pools_by_name[pool.name].append(pool)

    def importance(name: str) -> tuple[int, bool]:
        return total_of(recent.models.get(name, {}).values()).calls, not pools_by_name[name][0].is_plain

    shown = sorted(pools_by_name, key=importance, reverse=True)[:MODELS_SHOWN_MAX]
    listed = {gate["name"]: gate for gate in gates if gate["kind"] == "model"}
    return [_model(pools_by_name[name], listed, recent.models.get(name, {}), thresholds) for name in sorted(shown)]


def is_plain(model: ModelStatus) -> bool:
    """Whether the model is its own only deployment."""
    return [each["name"] for each in model["deployments"]] == [model["name"]]


def _model(
    pools: list[Pool], listed: dict[str, GateStatus], uses: dict[str, Use], thresholds: Thresholds
) -> ModelStatus:
    by_name: dict[str, list[Deployment]] = defaultdict(list)
    for pool in pools:
        for deployment in pool.deployments:
            by_name[deployment.name].append(deployment)
    total = total_of(uses.values())
    gates = _listed_gates([gate for pool in pools for gate in pool.gates], listed)
    pressure = max(pool.pressure() for pool in pools)
    return {
        "name": pools[0].name,
        "pressure": round(pressure, 3),
        "advice": thresholds.advice(pressure),
        "waiting": sum(gate["waiting"] for gate in gates),
        "running": sum(gate["running"] for gate in gates),
        "longest_wait_seconds": max((gate["longest_wait_seconds"] for gate in gates), default=0.0),
        "recent_calls": total.calls,
        "cached_share": total.cached_share,
        "deployments": [
            _deployment(of_each_key, listed, uses.get(name, Use()), total, thresholds)
            for name, of_each_key in by_name.items()
        ],
    }


def _deployment(
    of_each_key: list[Deployment], listed: dict[str, GateStatus], use: Use, models_use: Use, thresholds: Thresholds
) -> DeploymentStatus:
    gates = _listed_gates([gate for each in of_each_key for gate in each.gates], listed)
    pressure = max((gate["pressure"] for gate in gates), default=0.0)
    return {
        "name": of_each_key[0].name,
        "order": of_each_key[0].order[0],
        "gates": [gate["name"] for gate in gates],
        "state": max((gate["state"] for gate in gates), key=_BEST_STATE_FIRST.index, default="up"),
        "pressure": pressure,
        "advice": thresholds.advice(pressure),
        "waiting": sum(gate["waiting"] for gate in gates),
        "running": sum(gate["running"] for gate in gates),
        "longest_wait_seconds": max((gate["longest_wait_seconds"] for gate in gates), default=0.0),
        "recent_calls": use.calls,
        "calls_share": use.calls_share_of(models_use),
        "cached_share": use.cached_share,
    }


def _listed_gates(gates: Iterable[live_gate.LiveGate], listed: dict[str, GateStatus]) -> list[GateStatus]:
    """Each once, since deployments may share a gate. One that is not listed has had its queue added to another's."""
    return [listed[name] for name in dict.fromkeys(gate.name for gate in gates) if name in listed]
