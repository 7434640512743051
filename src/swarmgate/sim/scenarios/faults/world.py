"""The random config of one seed, and what the checks need to know about it."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from swarmgate.assembly import Node
from swarmgate.core.record import CallRecord
from swarmgate.sim.kit.routes import PROVIDER

SKILL = "work"
AGENT_SLOTS = {"first": 1, "second": 2}
# Two callers have budgets: one in calls, and one in tokens.
FEW_CALLS_AGENT = "few-calls"
CALLS_BUDGET = 5
FEW_TOKENS_AGENT = "few-tokens"
TOKENS_BUDGET = 9_000

_STEPS = {
    "trivial": [
        {"when": {"queue_length": 2}, "max_tokens": {"scale": 0.5}},
        {"when": {"pressure": 0.6}, "model": "small"},
    ]
}
_DEPLOYMENTS = [f"{PROVIDER}/big", "other/twin", {"model": "other/spare", "order": 2}]
_TOOL_LIMITS: list[dict[str, float]] = [
    {},
    {"concurrency": 2},
    {"rpm": 120, "burst_seconds": 1},
    {"rpm": 120, "burst_seconds": 1, "concurrency": 2},
]


@dataclass
class World:
    """All that the traffic and the checks of one seed share."""

    rng: random.Random
    is_pooled: bool = False  # The big model has deployments, which come and go with reloads.
    nodes: list[Node] = field(default_factory=list)
    fault_rate: float = 0.0
    records: list[CallRecord] = field(default_factory=list)  # Of every call that was begun.
    calls_inside: Counter[str] = field(default_factory=Counter)  # By model: what the provider is working on.
    tokens_billed: int = 0  # By the provider, to the agent with the budget in tokens.
    # A reload may lower a limit while calls run under the old one, so the checks go by the highest so far.
    slots_ever: dict[str, float] = field(default_factory=dict)
    tickets_ever: int = 0
    store_has_failed: bool = False

    def __post_init__(self) -> None:
        # These stay the same over reloads. With floors of zero, priority order has no exception.
        self.floor = self.rng.choice([0.0, 0.05])
        self.is_self_hosted = self.rng.random() < 0.3

    def new_settings(self) -> dict[str, Any]:
        rng = self.rng
        floors = {"standard": self.floor, "trivial": self.floor}
        models: dict[str, dict[str, Any]] = {
            "big": {
                "limits": self._model_limits(),
                "floors": floors,
                "steps": rng.choice([_STEPS, {}]),
                "fallbacks": rng.choice([[], [f"{PROVIDER}/small"]]),
            },
            "small": {"limits": {"concurrency": 3}, "floors": floors},
        }
        provider = {"api": "external"}
        if self.is_self_hosted:  # Its callers' keys then share the slots. Nothing is ever sent to this address.
            provider = {"api": "compatible", "base_url": "http://127.0.0.1:9/v1"}
        others_models = {}
        if self.is_pooled:
            others_models = {name: {"limits": self._model_limits(), "floors": floors} for name in ("twin", "spare")}
            models["big"]["deployments"] = rng.sample(_DEPLOYMENTS, rng.randint(1, len(_DEPLOYMENTS)))
        tickets_max = rng.choice([5, 1000, 1000])

        self.tickets_ever = max(self.tickets_ever, tickets_max)
        for name, model in (models | others_models).items():
            slots = model["limits"].get("concurrency", math.inf)
            self.slots_ever[name] = max(slots, self.slots_ever.get(name, 0))
        return {
            "providers": {PROVIDER: {**provider, "models": models}, "other": {**provider, "models": others_models}},
            "tools": {"db": {"limits": rng.choice(_TOOL_LIMITS), "floors": floors}},
            "budgets": [
                {"agent": FEW_CALLS_AGENT, "calls": CALLS_BUDGET, "per": "month"},
                {"agent": FEW_TOKENS_AGENT, "tokens": TOKENS_BUDGET, "per": "month"},
            ],
            "queue": {"max_tickets": tickets_max, "max_wait_seconds": 120},
        }

    def slots_allowed(self, model: str) -> float:
        """While the store is away, no node knows what the others hold."""
        return self.slots_ever[model] * (len(self.nodes) if self.store_has_failed else 1)

    def _model_limits(self) -> dict[str, float]:
        rng = self.rng
        optional = {
            "tpm": rng.choice([20_000, 200_000]),
            "rpm": rng.choice([60, 600]),
            "output_tpm": 20_000,
            "concurrent_tokens": 12_000,
            "stagger_ms": 50,
            "burst_seconds": rng.choice([0.5, 5]),
        }
        limits = {name: value for name, value in optional.items() if rng.random() < 0.4}
        # A self-hosted server always has slots here. Without them each key has its own gate, as at any provider.
        if self.is_self_hosted or rng.random() < 0.8:
            limits["concurrency"] = rng.randint(1, 5)
        return limits
