"""The part of the status that shows each gate."""

from typing import TypedDict

from msgspec.structs import replace

from swarmgate.core.advice import Advice, Thresholds
from swarmgate.core.cost import Cost
from swarmgate.core.gate.explaining import NAMES_SHOWN_MAX
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.limits.limit import PER_MINUTE, STAGGER, Limit
from swarmgate.core.priority import LABELS, PRIORITIES
from swarmgate.core.record import Kind
from swarmgate.runtime import live_gate
from swarmgate.runtime.backoff_queue import BACKOFF
from swarmgate.runtime.gate_use import IDLE, FiguresByGate, GateFigures
from swarmgate.runtime.scheduler import Scheduler


class LimitStatus(TypedDict):
    """`limit` is the figure as a config would state it. `size` is the most that can be in use at one time.

    `used_last_minute` is null but for a limit by the minute. `share` is that as a share of `limit`, which a burst can
    take past 1. For any other limit it is `in_use` as a share of `size`.
    """

    name: str
    limit: float
    size: float
    in_use: float
    learned: bool
    used_last_minute: float | None
    share: float


class GateStatus(TypedDict):
    """A gate, counted over all nodes. `bound_by` names what the first waiting call waits for.

    `notes` says in words what it has learned and why, and `held_apart` whose errors it takes to be their own.
    `longest_wait_seconds` is of the calls that wait now.
    """

    name: str
    kind: Kind
    waiting: int
    running: int
    pressure: float
    advice: Advice
    state: live_gate.State
    waiting_by_priority: dict[str, int]
    running_by_priority: dict[str, int]
    tokens_in_flight: int
    bound_by: str | None
    limits: list[LimitStatus]
    notes: list[str]
    held_apart: list[str]
    longest_wait_seconds: float


def gates_status(scheduler: Scheduler, figures: FiguresByGate | None = None) -> list[GateStatus]:
    """A self-hosted server is shown as one gate. A key's own is listed only while it has a quota or trouble to show."""
    listed: dict[tuple[Kind, str], GateStatus] = {}
    unlisted: list[tuple[str, GateStatus]] = []
    for gate in list(scheduler.gates.values()):
        snapshot = gate.snapshot()
        is_one_keys_gate = snapshot.policy.slots_are_shared
        if is_one_keys_gate:
            snapshot = _without_slots(snapshot)
        status = _gate(gate, snapshot, scheduler.thresholds, (figures or {}).get((gate.kind, gate.name), IDLE))
        if is_one_keys_gate and not (status["limits"] or status["notes"]) and status["state"] == "up":
            unlisted.append((gate.label, status))
        else:
            listed[gate.kind, gate.name] = status
    for server, status in unlisted:
        if shared := listed.get(("model", server)):
            _add_queue(shared, status)
    return list(listed.values())


def _without_slots(snapshot: GateSnapshot) -> GateSnapshot:
    """The calls that have passed a key's gate are counted at the shared one."""
    buckets = tuple((limit, level) for limit, level in snapshot.levels if limit.refill_per_second)
    return replace(snapshot, levels=buckets, running=(0, 0, 0), tokens_in_flight=0)


def _add_queue(shared: GateStatus, of_one_key: GateStatus) -> None:
    shared["waiting"] += of_one_key["waiting"]
    for priority, waiting in of_one_key["waiting_by_priority"].items():
        shared["waiting_by_priority"][priority] += waiting
    shared["bound_by"] = shared["bound_by"] or of_one_key["bound_by"]
    shared["longest_wait_seconds"] = max(shared["longest_wait_seconds"], of_one_key["longest_wait_seconds"])
    if of_one_key["pressure"] > shared["pressure"]:
        shared["pressure"] = of_one_key["pressure"]
        shared["advice"] = of_one_key["advice"]


def _gate(gate: live_gate.LiveGate, snapshot: GateSnapshot, thresholds: Thresholds, figures: GateFigures) -> GateStatus:
    pressure = gate.pressure()
    waiting = [snapshot.waiting[each] + gate.backing_off.waiting_count(each) for each in PRIORITIES]
    return {
        "name": gate.name,
        "kind": gate.kind,
        "waiting": sum(waiting),
        "running": sum(snapshot.running),
        "pressure": round(pressure, 3),
        "advice": thresholds.advice(pressure),
        "state": gate.state(),
        "waiting_by_priority": dict(zip(LABELS, waiting, strict=True)),
        "running_by_priority": dict(zip(LABELS, snapshot.running, strict=True)),
        "tokens_in_flight": round(snapshot.tokens_in_flight),
        "bound_by": snapshot.blocked_on or (BACKOFF if not gate.backing_off.is_empty else None),
        "limits": [_limit(limit, level, figures.last_minute) for limit, level in snapshot.levels],
        "notes": gate.explain(),
        "held_apart": gate.held_apart()[:NAMES_SHOWN_MAX],
        # Another node's figure is up to a second older than its count.
        "longest_wait_seconds": round(figures.longest_wait_seconds, 1) if any(waiting) else 0.0,
    }


def _limit(limit: Limit, level: float, last_minute: Cost) -> LimitStatus:
    # The config states a stagger as the milliseconds between two calls.
    figure = 1000 / limit.refill_per_second if limit.name == STAGGER else limit.figure
    in_use = limit.size - level
    # A refund may be for a call that began before the minute did.
    used = max(0.0, getattr(last_minute, limit.unit)) if limit.name in PER_MINUTE else None
    share = in_use / (limit.size or 1) if used is None else used / (figure or 1)
    return {
        "name": limit.name,
        "limit": round(figure, 3),
        "size": round(limit.size, 3),
        "in_use": round(in_use, 3),
        "learned": limit.learned,
        "used_last_minute": None if used is None else round(used, 3),
        "share": round(share, 3),
    }
