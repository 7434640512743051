"""What the dashboard shows: this node's view, with the other nodes' digests mixed in."""

import asyncio
import secrets
from collections import defaultdict, deque

import msgspec
from msgspec.structs import astuple

from swarmgate.assembly import Node
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import CallRecord, Kind
from swarmgate.dialects.bodies import Json
from swarmgate.server.api.status import GateStatus, status_of
from swarmgate.server.api.tasks import described
from swarmgate.telemetry.stories import story_of

HISTORY_SECONDS = 120
GATES_SHOWN_MAX = 12
ROWS_SHOWN_MAX = 60
_TOTALS = ("calls", "dollars", "dollars_saved", "steps")


class DashboardView:
    def __init__(self, node: Node) -> None:
        self._node, self._name = node, secrets.token_hex(4)
        # By kind, or a chatty tool would push every model call out of sight.
        self._recent: dict[Kind, deque[CallRecord]] = defaultdict(lambda: deque(maxlen=500))
        self._history: dict[tuple[Kind, str], deque[float]] = {}
        self._others: ExpiringMap[str, Json] = ExpiringMap(256, 5)
        node.scheduler.observers.append(lambda record: self._recent[record.kind].append(record))
        node.store.subscribe("digest", self._hear)

    async def keep(self) -> None:
        """Samples pressure each second, so that someone who opens the page in an incident sees how it began."""
        node = self._node
        while True:
            now, history = node.clock.now(), {}
            for key, gate in list(node.scheduler.gates.items()):
                samples = history[key] = self._history.get(key) or deque(maxlen=HISTORY_SECONDS)
                samples.append(round(gate.pressure(now), 2))
            self._history = history
            if node.store.nodes > 1:
                node.store.publish("digest", self._name, msgspec.json.encode(self._digest("", ROWS_SHOWN_MAX // 4)))
            await asyncio.sleep(1)

    def view(self, wanted: str) -> Json:
        """Only what has `wanted`, which is in lower case, in one of its names."""
        node, status = self._node, status_of(self._node)
        others = (digest for _, digest in self._others.items(node.clock.now()))
        digests = [self._digest(wanted, ROWS_SHOWN_MAX), *others]
        gates = [gate for gate in status["gates"] if _matches(wanted, gate["name"]) and gate["kind"] != "agent"]
        calls = [call for digest in digests for call in digest["calls"]]
        calls = [call for call in calls if _matches(wanted, call["agent"], call["asked"], call["task"])]
        totals = {name: sum(digest["totals"][name] for digest in digests) for name in _TOTALS}
        totals["waiting"] = sum(gate["waiting"] for gate in status["gates"])
        totals["running"] = sum(gate["running"] for gate in status["gates"])
        return {
            **status,
            "thresholds": astuple(node.scheduler.thresholds),
            "providers": {name: provider.api for name, provider in node.config.providers.items()},
            "totals": totals,
            "gates": self._busiest(gates),
            "gates_hidden": max(0, len(gates) - GATES_SHOWN_MAX),
            "agents": [agent for agent in status["agents"] if _matches(wanted, agent["name"])][:ROWS_SHOWN_MAX],
            "tasks": _merged([task for digest in digests for task in digest["tasks"]]),
            "calls": sorted(calls, key=lambda call: -call["ended_at"])[:ROWS_SHOWN_MAX],
        }

    def _hear(self, name: str, value: bytes, _: float) -> None:
        self._others.put(name, msgspec.json.decode(value), self._node.clock.now())

    def _busiest(self, gates: list[GateStatus]) -> list[Json]:
        """Each with its history. They are shown by name, so that they do not jump about."""

        def history(gate: GateStatus) -> deque[float]:
            return self._history.get((gate["kind"], gate["name"]), deque())

        gates = sorted(gates, key=lambda gate: (-gate["waiting"], -max(history(gate), default=0), gate["name"]))
        shown = sorted(gates[:GATES_SHOWN_MAX], key=lambda gate: (gate["kind"], gate["name"]))
        return [{**gate, "history": list(history(gate))} for gate in shown]

    def _digest(self, wanted: str, rows_max: int) -> Json:
        def is_wanted(record: CallRecord) -> bool:
            return not wanted or _matches(wanted, record.caller.agent, record.asked, record.caller.task)

        recent = [list(filter(is_wanted, records)) for records in self._recent.values()]
        tasks = [task for task in self._node.scheduler.task_tracker.tasks.open() if _matches(wanted, task.name)]
        return {
            "totals": {name: self._node.metrics.total(name) for name in _TOTALS},
            "tasks": [described(task) for task in sorted(tasks, key=lambda task: task.name)[:rows_max]],
            "calls": [_call(record) for records in recent for record in records[-rows_max // len(recent) :]],
        }


def _matches(wanted: str, *names: str) -> bool:
    return any(wanted in name.lower() for name in names)


def _call(record: CallRecord) -> Json:
    return {
        "ended_at": record.started_at + record.duration_seconds,
        "agent": record.caller.agent,
        "task": record.caller.task,
        "asked": record.asked,
        "served_by": record.served_by,
        "priority": str(record.priority),
        "queued_seconds": record.queued_seconds,
        "stepped": bool(record.step),
        "outcome": record.outcome,
        "story": story_of(record),
    }


def _merged(tasks: list[Json]) -> list[Json]:
    """A task may have calls open on several nodes."""
    merged: dict[tuple[str, tuple[str, ...]], Json] = {}
    for task in tasks:
        key = task["owner"], tuple(task["name"].split("/"))
        known = merged.get(key, {"waiting": 0, "running": 0})
        merged[key] = task | {name: task[name] + known[name] for name in ("waiting", "running")}
    return [merged[key] for key in sorted(merged)[:ROWS_SHOWN_MAX]]
