"""What the dashboard shows: the status, the recent pressure at each gate and pool, and the activity of all nodes."""

import asyncio
from collections import deque

from aiohttp import web
from msgspec.structs import astuple

from swarmgate.assembly import Node
from swarmgate.core.prices import known_dollars
from swarmgate.core.record import CallRecord, Kind
from swarmgate.dialects.bodies import Json
from swarmgate.server.api.gate_status import GateStatus
from swarmgate.server.api.model_status import ModelStatus, is_plain
from swarmgate.server.api.status import status_of
from swarmgate.server.dashboard.activity import ROWS_SHOWN_MAX, TOTALS, Activity, matches
from swarmgate.server.dashboard.pools import PoolCards
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope

SAMPLE_SECONDS = 1.0
SAMPLES_KEPT = 120
GATES_SHOWN_MAX = 12


class DashboardView:
    """Keeps the history that the dashboard needs, and builds the data that its page polls.

    It is given the whole node, because the data includes the node's status.
    """

    def __init__(self, node: Node) -> None:
        scheduler = node.scheduler
        self._node = node
        self._scheduler = scheduler
        self._clock = node.clock
        self._pressure_history: dict[tuple[Kind, str], deque[float]] = {}
        self._pool_cards = PoolCards(node.models.catalog, SAMPLES_KEPT)
        self._activity = Activity(node.store, scheduler.task_tracker, node.metrics, node.clock)
        scheduler.observers.append(self._add_call)

    async def keep_sampling(self) -> None:
        """This runs even while nobody looks, so that someone who opens the page in an incident sees how it began."""
        while True:
            self._sample_pressure()
            self._pool_cards.sample_pressure()
            self._activity.publish_digest()
            self._node.recent_use.publish()
            await asyncio.sleep(SAMPLE_SECONDS)

    async def respond(self, inbound: Inbound) -> web.Response:
        """The page's data, for the key that asks."""
        search = inbound.request.query.get("filter", "").strip().lower()
        return json_response({**self.data(search), "viewer": _viewer(inbound)})

    def data(self, search: str) -> Json:
        """The page's data. A row is included only if one of its names contains `search`, which is in lower case."""
        status = status_of(self._node)
        config = self._node.config
        digests = self._activity.digests(search)
        gates = [gate for gate in status["gates"] if matches(search, gate["name"]) and gate["kind"] != "agent"]
        pools, pools_hidden = self._pool_cards.busiest(status, search)
        if not search:  # A search also gives the card of a deployment's own gate, which has its history.
            in_pools = {("model", name) for pool in pools for each in pool["deployments"] for name in each["gates"]}
            gates = [gate for gate in gates if (gate["kind"], gate["name"]) not in in_pools]
        calls = [call for digest in digests for call in digest["calls"]]
        calls = [call for call in calls if matches(search, *_names_in(call))]
        # A node of an earlier release does not count unpriced calls.
        totals = {name: sum(digest["totals"].get(name, 0) for digest in digests) for name in TOTALS}
        totals["dollars"] = known_dollars(totals["dollars"], totals["unpriced_calls"])
        totals["waiting"] = sum(gate["waiting"] for gate in status["gates"])
        totals["running"] = sum(gate["running"] for gate in status["gates"])
        return {
            **status,
            "thresholds": astuple(config.advice),
            "providers": {name: provider.api for name, provider in config.providers.items()},
            "totals": totals,
            "models": pools,
            "models_hidden": pools_hidden,
            "gates": self._busiest(gates, status["models"]),
            "gates_hidden": max(0, len(gates) - GATES_SHOWN_MAX),
            "agents": [agent for agent in status["agents"] if matches(search, agent["name"])][:ROWS_SHOWN_MAX],
            "tasks": _merge_tasks([task for digest in digests for task in digest["tasks"]]),
            "calls": sorted(calls, key=lambda call: -call["ended_at"])[:ROWS_SHOWN_MAX],
        }

    def _add_call(self, record: CallRecord) -> None:
        has_failed = record.kind == "model" and record.outcome in ("error", "unavailable")
        self._activity.add_call(record, self._credential_error(record) if has_failed else None)

    def _credential_error(self, record: CallRecord) -> str | None:
        """It is read as the call ends, since the credential may be back by the time that somebody asks why."""
        provider = self._node.config.providers.get((record.deployment or record.asked).partition("/")[0])
        return self._node.cloud_credentials.of(provider).error if provider and provider.auth else None

    def _sample_pressure(self) -> None:
        history = {}  # Building it afresh forgets the gates that have been retired.
        for key, gate in list(self._scheduler.gates.items()):
            samples = self._pressure_history.get(key) or deque(maxlen=SAMPLES_KEPT)
            samples.append(round(gate.pressure(), 2))
            gate.refresh()  # So that the next sample, and the metrics, know what the other nodes are doing.
            history[key] = samples
        self._pressure_history = history

    def _busiest(self, gates: list[GateStatus], models: list[ModelStatus]) -> list[Json]:
        """The busiest gates, each with its history. They are ordered by name, so that they do not jump about."""

        def history(gate: GateStatus) -> deque[float]:
            return self._pressure_history.get((gate["kind"], gate["name"]), deque())

        gates = sorted(gates, key=lambda gate: (-gate["waiting"], -max(history(gate), default=0), gate["name"]))
        shown = sorted(gates[:GATES_SHOWN_MAX], key=lambda gate: (gate["kind"], gate["name"]))
        # A model that is its own only deployment has no card but its gate's, so its cached share is shown there.
        cached_shares = {("model", model["name"]): model["cached_share"] for model in models if is_plain(model)}
        return [
            {
                **gate,
                "history": list(history(gate)),
                "cached_share": cached_shares.get((gate["kind"], gate["name"].partition("#")[0])),
            }
            for gate in shown
        ]


def _viewer(inbound: Inbound) -> Json:
    key = inbound.key
    return {"name": key.name, "is_admin": has_scope(key, "admin"), "has_keys": inbound.access.has_keys}


def _names_in(call: Json) -> list[str]:
    return [
        call["agent"],
        call["asked"],
        call["task"],
        call.get("deployment", ""),
    ]  # An older node sends no deployment.


def _merge_tasks(tasks: list[Json]) -> list[Json]:
    """A task may have calls open on several nodes, so its counts are added up. Children follow their parents."""
    merged: dict[tuple[str, tuple[str, ...]], Json] = {}
    for task in tasks:
        key = (task["owner"], tuple(task["name"].split("/")))
        known = merged.get(key, {"waiting": 0, "running": 0})
        merged[key] = task | {name: task[name] + known[name] for name in ("waiting", "running")}
    return [merged[key] for key in sorted(merged)[:ROWS_SHOWN_MAX]]
