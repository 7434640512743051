"""What the dashboard shows: the status, the recent pressure at each gate and pool, and the activity of all nodes."""

import asyncio
import re
from collections import deque

from aiohttp import web
from msgspec.structs import astuple

from swarmgate.assembly import Node
from swarmgate.core.prices import known_dollars
from swarmgate.core.record import CallRecord, Kind
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json
from swarmgate.runtime.budgets.overview import tally_of
from swarmgate.runtime.keys.rights import Rights
from swarmgate.server.api.budget_status import budgets_status
from swarmgate.server.api.gate_status import GateStatus
from swarmgate.server.api.model_status import ModelStatus, is_plain
from swarmgate.server.api.status import Status, status_of
from swarmgate.server.dashboard.activity import Activity
from swarmgate.server.dashboard.first_call import base_urls, first_call
from swarmgate.server.dashboard.gates_elsewhere import GatesElsewhere
from swarmgate.server.dashboard.pools import PoolCards
from swarmgate.server.dashboard.rows import ROWS_SHOWN_MAX, matches
from swarmgate.server.dashboard.verdicts import verdict_of_gates
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope
from swarmgate.server.models.credentials import note_credential_failure

SAMPLE_SECONDS = 1.0
SAMPLES_KEPT = 120
GATES_SHOWN_MAX = 12
SEARCH_LENGTH_MAX = 500
_BASE_URL = re.compile(r"https?://[!-~]{1,500}")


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
        self._gates_elsewhere = GatesElsewhere(node)
        self._activity = Activity(node.store, scheduler.task_tracker, node.metrics, node.clock)
        scheduler.observers.insert(0, self._note_credential_failure)  # The ledger keeps what it adds.
        scheduler.observers.append(self._activity.note_ended)
        self._tell_others_of_arrival = scheduler.on_arrival
        scheduler.on_arrival = self._note_arrival

    async def keep_sampling(self) -> None:
        """This runs even while nobody looks, so that someone who opens the page in an incident sees how it began."""
        while True:
            self._sample_pressure()
            self._pool_cards.sample_pressure()
            self._activity.publish_digest()
            self._activity.keep_open_tasks()
            self._node.recent_use.publish()
            self._node.recent_use.of_gates.sample(self._scheduler)
            await asyncio.sleep(SAMPLE_SECONDS)

    async def respond(self, inbound: Inbound) -> web.Response:
        """The page's data, for the key that asks. A row is included only if one of its names contains the `filter`."""
        search = _search_in(inbound.request, "filter")
        budget_search = _search_in(inbound.request, "budget_filter")
        gateway_url = _gateway_url(inbound.request)
        activity, gates_elsewhere = await asyncio.gather(
            self._activity.find(search), self._gates_elsewhere.find(self._activity.answering_peers())
        )
        status = status_of(self._node)
        own_gates = {(gate["kind"], gate["name"]) for gate in status["gates"]}
        status["gates"] += [gate for gate in gates_elsewhere if (gate["kind"], gate["name"]) not in own_gates]
        config = self._node.config
        key = inbound.key
        has_keys = inbound.access.has_keys
        return json_response(
            {
                **status,
                **activity,
                **self._lists(status, search),
                **self._budgets(status, budget_search),
                "totals": _totals(activity["totals"], status["gates"]),
                "tasks": [task | {"can_cancel": _can_cancel(key, task["owner"])} for task in activity["tasks"]],
                "nodes_lost": [{"name": name, "seconds": age} for name, age in self._node.roll_call.silent_nodes()],
                "thresholds": astuple(config.advice),
                "providers": {name: provider.api for name, provider in config.providers.items()},
                "viewer": {"name": key.name, "is_admin": has_scope(key, "admin"), "has_keys": has_keys},
                "first_call": first_call(config, gateway_url, has_keys=has_keys),
                "base_urls": base_urls(config, gateway_url),
            }
        )

    def _lists(self, status: Status, search: str) -> Json:
        """The status's own lists, cut to what matches and fits, each with the number of rows that did not fit."""
        gates = [gate for gate in status["gates"] if matches(search, gate["name"]) and gate["kind"] != "agent"]
        pools, pools_hidden = self._pool_cards.busiest(status, search)
        if not search:  # A search also gives the card of a deployment's own gate, which has its history.
            in_pools = {("model", name) for pool in pools for each in pool["deployments"] for name in each["gates"]}
            gates = [gate for gate in gates if (gate["kind"], gate["name"]) not in in_pools]
        agents = [agent for agent in status["agents"] if matches(search, agent["name"])]
        return {
            "models": pools,
            "models_hidden": pools_hidden,
            "gates": self._busiest(gates, status["models"]),
            "gates_hidden": max(0, len(gates) - GATES_SHOWN_MAX),
            "agents": agents[:ROWS_SHOWN_MAX],
            "agents_hidden": max(0, len(agents) - ROWS_SHOWN_MAX),
        }

    def _budgets(self, status: Status, search: str) -> Json:
        """A search also reaches the pots for which the status has no room."""
        spending = self._scheduler.spending
        if search:
            found = [view for view in spending.overview.all() if matches(search, view.pot.label)]
            budgets, tally = budgets_status(spending, found), tally_of(found)
        else:
            budgets, tally = status["budgets"], spending.overview.tally()
        return {"budgets": budgets, "budgets_hidden": tally.total - len(budgets), "budget_counts": tally._asdict()}

    def _note_arrival(self, record: CallRecord) -> None:
        self._tell_others_of_arrival(record)
        self._activity.note_began(record)

    def _note_credential_failure(self, record: CallRecord) -> None:
        note_credential_failure(record, self._node.config, self._node.cloud_credentials)

    def _sample_pressure(self) -> None:
        gates = dict(self._scheduler.gates)
        pressures = {key: gate.pressure() for key, gate in gates.items()}
        for key, gate in gates.items():
            # Calls queue for a server's shared slots at their keys' gates, and its card shows those queues as its own.
            if gate.core.policy.slots_are_shared and (server := (gate.kind, gate.label)) in pressures:
                pressures[server] = max(pressures[server], pressures[key])
        history = {}  # Building it afresh forgets the gates that have been retired.
        for key, gate in gates.items():
            samples = self._pressure_history.get(key) or deque(maxlen=SAMPLES_KEPT)
            samples.append(round(pressures[key], 2))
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
                "verdict": verdict_of_gates([gate]),
                "cached_share": cached_shares.get((gate["kind"], gate["name"].partition("#")[0])),
            }
            for gate in shown
        ]


def _search_in(request: web.BaseRequest, parameter: str) -> str:
    search = request.query.get(parameter, "").strip().lower()
    if len(search) > SEARCH_LENGTH_MAX:
        raise BadCall(f"{parameter}: may have at most {SEARCH_LENGTH_MAX} characters.")
    return search


def _gateway_url(request: web.BaseRequest) -> str:
    """Only the page knows the scheme and the prefix that a proxy has put before the gateway."""
    url = request.query.get("base_url") or f"{request.scheme}://{request.host}"
    if not _BASE_URL.fullmatch(url):
        raise BadCall("base_url: expected a URL that begins with http:// or https://")
    return url.rstrip("/")


def _totals(of_ended_calls: Json, gates: list[GateStatus]) -> Json:
    return {
        **of_ended_calls,
        "dollars": known_dollars(of_ended_calls["dollars"], of_ended_calls["unpriced_calls"]),
        "waiting": sum(gate["waiting"] for gate in gates),
        "running": sum(gate["running"] for gate in gates),
    }


def _can_cancel(key: Rights, owner: str) -> bool:
    return has_scope(key, "call" if owner == key.name else "admin")
