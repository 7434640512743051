"""What `/api/status` says."""

from swarmgate.assembly import Node
from swarmgate.core.priority import LABELS, PRIORITIES
from swarmgate.dialects.wire import Json
from swarmgate.mesh.registry import Agent
from swarmgate.runtime.live_gate import LiveGate

BUDGETS_SHOWN_MAX = 100
WARM_KEYS_SHOWN_MAX = 8


def status_of(node: Node) -> Json:
    ledger, classifier = node.ledger, node.classifier
    return {
        "store": {"healthy": node.store.healthy, "shared": node.store.shared, "nodes": node.store.nodes},
        "draining": node.scheduler.draining,
        "gates": [gate_status(node, gate) for gate in list(node.scheduler.gates.values())],
        "agents": agents_status(node),
        "budgets": _budgets(node),
        "ledger": ledger
        and {"healthy": ledger.error is None, "error": ledger.error, "rows_dropped": ledger.rows_dropped},
        "classifier": {"state": classifier.state if classifier else "off", "error": classifier and node.embedder.error},
    }


def gate_status(node: Node, gate: LiveGate) -> Json:
    core, now = gate.core, node.clock.now()
    pressure = gate.pressure(now)
    waiting = [core.lanes.all[priority].waiting + core.peers.waiting(priority) for priority in PRIORITIES]
    running = [core.running[priority] + core.peers.running(priority) for priority in PRIORITIES]
    return {
        "name": gate.name,
        "kind": gate.kind,
        "waiting": sum(waiting),
        "running": sum(running),
        "pressure": round(pressure, 3),
        "advice": node.scheduler.thresholds.advice(pressure),
        "state": "out-of-money"
        if gate.breaker.exhausted
        else "down"
        if gate.breaker.down
        else "paused"
        if core.paused_until > now
        else "up",
        "waiting_by_priority": dict(zip(LABELS, waiting, strict=True)),
        "running_by_priority": dict(zip(LABELS, running, strict=True)),
        "tokens_in_flight": round(
            core.holding.footprint + sum(notice.tokens_in_flight for notice in core.peers.notices.values())
        ),
        "bound_by": core.blocked_on or None,
        "limits": [
            {
                "name": limit.name,
                "limit": round(1000 / limit.refill_per_second if limit.name == "stagger_ms" else limit.figure, 3),
                "size": round(limit.size, 3),
                "in_use": round(limit.size - level, 3),
                "learned": limit.learned,
            }
            for limit, level in core.levels(now)
        ],
    }


def agents_status(node: Node) -> list[Json]:
    now = node.clock.now()
    return [agent_status(agent, now) for agent in node.mesh.registry.agents.values() if now < agent.expires_at]


def agent_status(agent: Agent, now: float) -> Json:
    listing = agent.listing
    warm = [*listing.context.warm, *reversed([key for key, _ in agent.keys_sent.items(now)])]
    return {
        "name": agent.name,
        "url": listing.url,
        "state": agent.state(now),
        "skills": [skill.id for skill in listing.profile.skills],
        "protocol": listing.profile.version,
        "load": round(agent.load(), 2),
        "context_used": round(listing.context.share_used, 3),
        "warm": list(dict.fromkeys(warm))[:WARM_KEYS_SHOWN_MAX],
    }


def _budgets(node: Node) -> list[Json]:
    accounts = node.store.accounts.current(node.clock.wall())
    fullest = sorted(accounts, key=lambda account: account.spent / (account.pot.cap or 1e-9), reverse=True)
    return [
        {
            "name": account.pot.label,
            "measure": account.pot.measure,
            "cap": account.pot.cap,
            "spent": round(account.spent, 6),
            "reserved": round(account.reserved, 6) + 0.0,
        }
        for account in fullest[:BUDGETS_SHOWN_MAX]
    ]
