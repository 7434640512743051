"""The status of a node, as `/api/status` returns it. These types are published in the OpenAPI description."""

from typing import Literal, TypedDict

from swarmgate.assembly import Node
from swarmgate.core.prices import known_dollars
from swarmgate.dialects.a2a import Version
from swarmgate.mesh.agents import registry
from swarmgate.mesh.agents.agent import Agent, State
from swarmgate.runtime.roll_call import Agreement
from swarmgate.server.api.budget_status import BudgetStatus, budgets_not_listed, budgets_status
from swarmgate.server.api.gate_status import GateStatus, gates_status
from swarmgate.server.api.model_status import ModelStatus, models_status
from swarmgate.store.ledger.writer import Ledger
from swarmgate.telemetry.metrics import Metrics

WARM_KEYS_SHOWN_MAX = 8


class AgentStatus(TypedDict):
    """`load` is the agent's running and waiting tasks for each of its slots, plus half of `context_used`."""

    name: str
    url: str
    state: State
    skills: list[str]
    protocol: Version
    load: float
    context_used: float
    warm: list[str]
    note: str  # What is wrong with it, if anything is.


class SpendStatus(TypedDict):
    """Of this node, since it started. Some or all of the cost of `unpriced_calls` is missing from `dollars`.

    `dollars` is null if there are such calls, and no other call cost anything.
    """

    dollars: float | None
    unpriced_calls: int


class StoreStatus(TypedDict):
    healthy: bool
    shared: bool
    nodes: int


class LedgerStatus(TypedDict):
    healthy: bool
    error: str | None
    rows_dropped: int


class ClassifierStatus(TypedDict):
    state: str
    error: str | None


class CredentialStatus(TypedDict):
    """Of a provider with `auth: cloud`. `error` is why the latest fetch of its credential failed."""

    provider: str
    healthy: bool
    error: str | None


class UngatedStatus(TypedDict):
    """The POSTs to one path that this node has passed on without a gate, since it started."""

    provider: str
    path: str
    calls: int


class RefusedReload(TypedDict):
    """A node, by its host and process, that kept its old config at its last reload. Its log says why."""

    node: str


class ConfigStatus(TypedDict):
    """How many other nodes have another config than this one, and in which sections. `notes` says it all in words."""

    differing_sections: list[str]
    nodes_differing: int
    refused_reloads: list[RefusedReload]
    notes: list[str]


class Status(TypedDict):
    mode: Literal["enforce", "observe"]
    store: StoreStatus
    draining: bool
    gates: list[GateStatus]
    models: list[ModelStatus]
    agents: list[AgentStatus]
    budgets: list[BudgetStatus]
    budgets_not_listed: int
    spend: SpendStatus
    ledger: LedgerStatus | None
    classifier: ClassifierStatus
    credentials: list[CredentialStatus]
    ungated: list[UngatedStatus]
    config: ConfigStatus


def status_of(node: Node) -> Status:
    classifier = node.classifier
    scheduler = node.scheduler
    store = node.store
    now = node.clock.now()
    gates = gates_status(scheduler, node.recent_use.of_gates.figures(scheduler))
    return {
        "mode": node.config.mode,
        "store": {"healthy": store.healthy, "shared": store.shared, "nodes": store.nodes},
        "draining": scheduler.draining,
        "gates": gates,
        "models": models_status(node.models.catalog.pools(), gates, node.recent_use.totals(), scheduler.thresholds),
        "agents": agents_status(node.mesh.registry, now),
        "budgets": budgets_status(scheduler.spending),
        "budgets_not_listed": budgets_not_listed(scheduler.spending),
        "spend": _spend(node.metrics),
        "ledger": _ledger(node.ledger) if node.ledger else None,
        "classifier": {
            "state": classifier.state if classifier else "off",
            "error": node.embedder.error if classifier else None,
        },
        "credentials": _credentials(node),
        "ungated": ungated_status(node),
        "config": _config(node.roll_call.agreement()),
    }


def ungated_status(node: Node) -> list[UngatedStatus]:
    counts = node.models.ungated_posts.counts.most_common()
    return [{"provider": provider, "path": path, "calls": calls} for (provider, path), calls in counts]


def agents_status(agent_registry: registry.Registry, now: float) -> list[AgentStatus]:
    return [agent_status(agent, now) for agent in agent_registry.agents.values() if now < agent.expires_at]


def agent_status(agent: Agent, now: float) -> AgentStatus:
    listing = agent.listing
    return {
        "name": agent.name,
        "url": listing.url,
        "state": agent.state(now),
        "skills": [skill.id for skill in listing.profile.skills],
        "protocol": listing.profile.version,
        "load": round(agent.load(), 2),
        "context_used": round(listing.context.share_used, 3),
        "warm": agent.warm_keys(now)[:WARM_KEYS_SHOWN_MAX],
        "note": agent.explain(now),
    }


def _config(agreement: Agreement) -> ConfigStatus:
    return {
        "differing_sections": agreement.differing_sections,
        "nodes_differing": len(agreement.differing_nodes),
        "refused_reloads": [{"node": name} for name in agreement.refused_reloads],
        "notes": agreement.notes(),
    }


def _spend(metrics: Metrics) -> SpendStatus:
    unpriced_calls = int(metrics.total("unpriced_calls"))
    dollars = known_dollars(round(metrics.total("dollars"), 6), unpriced_calls)
    return {"dollars": dollars, "unpriced_calls": unpriced_calls}


def _credentials(node: Node) -> list[CredentialStatus]:
    providers = node.config.providers.items()
    errors = {name: node.cloud_credentials.of(provider).error for name, provider in providers if provider.auth}
    return [{"provider": name, "healthy": error is None, "error": error} for name, error in errors.items()]


def _ledger(ledger: Ledger) -> LedgerStatus:
    return {"healthy": ledger.error is None, "error": ledger.error, "rows_dropped": ledger.rows_dropped}
