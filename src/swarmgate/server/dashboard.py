"""The dashboard's files, and its data: this node's view, with the other nodes' digests mixed in."""

import asyncio
import secrets
from collections import defaultdict, deque
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from msgspec.structs import astuple

from swarmgate.assembly import Node
from swarmgate.core.expiring import Expiring
from swarmgate.core.record import Kind, Record
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.wire import Json
from swarmgate.server.inbound import Inbound
from swarmgate.server.outbound import json_response
from swarmgate.server.status import status_of
from swarmgate.server.task_routes import described
from swarmgate.telemetry.stories import story_of

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

HISTORY_SECONDS = 120
GATES_SHOWN_MAX = 12
ROWS_SHOWN_MAX = 60
_TOTALS = ("calls", "dollars", "dollars_saved", "steps")
_STATIC = {
    "index.html": "text/html",
    "dashboard.js": "text/javascript",
    "dashboard.css": "text/css",
    "uPlot.iife.min.js": "text/javascript",
    "uPlot.min.css": "text/css",
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@cache
def static_file(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


async def page(gateway: "Gateway", inbound: Inbound, name: str) -> web.Response:
    if (name := name or "index.html") not in _STATIC:
        raise BadCall("There is no such file.", 404)
    return web.Response(body=static_file(name), content_type=_STATIC[name], charset="utf-8", headers=_PAGE_HEADERS)


async def data(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    return json_response(gateway.board.view(inbound.request.query.get("filter", "").lower()))


class Board:
    def __init__(self, node: Node) -> None:
        self._node, self._name = node, secrets.token_hex(4)
        # By kind, or a chatty tool would push every model call out of sight.
        self._recent: dict[Kind, deque[Record]] = defaultdict(lambda: deque(maxlen=500))
        self._history: dict[tuple[Kind, str], deque[float]] = {}
        self._others: Expiring[str, Json] = Expiring(256, 5)
        node.scheduler.observers.append(lambda record: self._recent[record.kind].append(record))
        node.store.subscribe(
            "digest", lambda name, value, _: self._others.put(name, msgspec.json.decode(value), node.clock.now())
        )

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
        node, status = self._node, status_of(self._node)
        digests = [
            self._digest(wanted, ROWS_SHOWN_MAX),
            *(digest for _, digest in self._others.items(node.clock.now())),
        ]
        gates = [gate for gate in status["gates"] if wanted in gate["name"].lower() and gate["kind"] != "agent"]
        for gate in gates:
            gate["history"] = self._history.get((gate["kind"], gate["name"]), ())
        busiest = sorted(gates, key=lambda gate: (-gate["waiting"], -max(gate["history"], default=0), gate["name"]))[
            :GATES_SHOWN_MAX
        ]
        calls = [
            call
            for digest in digests
            for call in digest["calls"]
            if _matches(wanted, call["agent"], call["asked"], call["task"])
        ]
        return status | {
            "thresholds": astuple(node.scheduler.thresholds),
            "providers": {name: provider.api for name, provider in node.config.providers.items()},
            "totals": {name: sum(digest["totals"][name] for digest in digests) for name in _TOTALS}
            | {name: sum(gate[name] for gate in status["gates"]) for name in ("waiting", "running")},
            "gates": [
                gate | {"history": list(gate["history"])}
                for gate in sorted(busiest, key=lambda gate: (gate["kind"], gate["name"]))
            ],
            "gates_hidden": len(gates) - len(busiest),
            "agents": [agent for agent in status["agents"] if wanted in agent["name"].lower()][:ROWS_SHOWN_MAX],
            "tasks": _merged([task for digest in digests for task in digest["tasks"]]),
            "calls": sorted(calls, key=lambda call: -call["ended_at"])[:ROWS_SHOWN_MAX],
        }

    def _digest(self, wanted: str, rows_max: int) -> Json:
        node = self._node
        recent = [
            [
                each
                for each in records
                if not wanted or _matches(wanted, each.caller.agent, each.asked, each.caller.task)
            ]
            for records in self._recent.values()
        ]
        tasks = sorted(
            (task for task in node.scheduler.trees.tasks.open() if wanted in task.name.lower()),
            key=lambda task: task.name,
        )
        return {
            "totals": {name: node.metrics.total(name) for name in _TOTALS},
            "tasks": [described(task) for task in tasks[:rows_max]],
            "calls": [_call(record) for records in recent for record in records[-rows_max // len(recent) :]],
        }


def _matches(wanted: str, *names: str) -> bool:
    return any(wanted in name.lower() for name in names)


def _call(record: Record) -> Json:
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
    merged: dict[tuple[str, list[str] | tuple[str, ...]], Json] = {}
    for task in tasks:
        key = task["owner"], tuple(task["name"].split("/"))
        known = merged.get(key, {"waiting": 0, "running": 0})
        merged[key] = task | {name: task[name] + known[name] for name in ("waiting", "running")}
    return [merged[key] for key in sorted(merged)[:ROWS_SHOWN_MAX]]
