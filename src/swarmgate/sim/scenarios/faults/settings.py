"""The random configs of one seed: its first, and one for each reload."""

import random
from typing import Any

import msgspec

from swarmgate.config import Config
from swarmgate.config.checks import mistakes_in
from swarmgate.config.defaults import with_defaults
from swarmgate.sim.kit.routes import PROVIDER
from swarmgate.sim.scenarios.faults.features import Features
from swarmgate.sim.scenarios.faults.invariants import require

Settings = dict[str, Any]

BIG = f"{PROVIDER}/big"
SMALL = f"{PROVIDER}/small"
TWIN = "other/twin"
SPARE = "third/spare"
# Dollars for a million tokens, in and out. The spare has no price of its own, and so takes that of its pool.
PRICES = {"big": (2, 8), "small": (1, 2), "twin": (3, 12)}

# These budgets are the same in every config. Three of them are for the teams whose names begin with THRIFTY.
FEW_CALLS_AGENT = "few-calls"
CALLS_BUDGET = 5
FEW_TOKENS_AGENT = "few-tokens"
TOKENS_BUDGET = 9_000
THRIFTY = "thrifty"
EACH_TEAMS_TOKENS_BUDGET = 8_000
TEAMS_DOLLARS_BUDGET = 0.03
SMALL_MODELS_TOKENS_BUDGET = 3_000
TRIED_BUDGET_TOKENS = 123  # It is not enforced.

# The teams of the keys. A key of the team `passing`, and that team, come and go with reloads.
KEYS = {"a": f"{THRIFTY}-a", "b": f"{THRIFTY}-b", "c": "rich", "d": "rich", "e": "passing", "f": None}
# Each list of patterns, with the models that it allows.
MODEL_LISTS = {
    (BIG,): {BIG},
    ("small",): {SMALL},
    ("big", "twin"): {BIG, TWIN},
    (f"{PROVIDER}/*",): {BIG, SMALL},
}

_NOWHERE = "http://127.0.0.1"  # Nothing is ever sent to a provider's address.
_SPARE_DEPLOYMENT = {"model": SPARE, "order": 2}
_DEPLOYMENTS = [BIG, TWIN, _SPARE_DEPLOYMENT]
_STEPS: list[Settings] = [
    {"when": {"queue_length": 1}, "service_tier": "flex"},
    {"when": {"queue_length": 2}, "max_tokens": {"scale": 0.5}},
    {"when": {"pressure": 0.3}, "model": TWIN, "agent": "a"},
    {"when": {"pressure": 0.6}, "model": "small"},
]
_TOOL_LIMITS: list[dict[str, float]] = [
    {},
    {"concurrency": 2},
    {"rpm": 120, "burst_seconds": 1},
    {"rpm": 120, "burst_seconds": 1, "concurrency": 2},
]


def secret_of(key: str) -> str:
    return f"the-secret-of-the-simulated-key-{key}"


class RandomSettings:
    """Draws configs that have one seed's features."""

    def __init__(self, features: Features, rng: random.Random) -> None:
        self._features = features
        self._rng = rng
        self._floors = {"standard": features.floor, "trivial": features.floor}

    def draw(self) -> Config:
        """It gets the checks that a file gets, but is not written as YAML, which would take a third of the time."""
        config = with_defaults(msgspec.convert(self._settings(), Config))
        mistakes = list(mistakes_in(config))
        require(not mistakes, f"the drawn config is refused: {mistakes}")
        return config

    def _settings(self) -> Settings:
        features = self._features
        rng = self._rng
        observes = features.observing == "always" or (features.observing == "at times" and rng.random() < 0.5)
        # A waiting call reviews its choice often, and several nodes poll their store. Both are slow to simulate.
        wait_seconds = 30 if features.nodes == 1 else 10
        settings = {
            "mode": "observe" if observes else "enforce",
            "providers": self._providers(),
            "tools": {"db": {"limits": rng.choice(_TOOL_LIMITS), "floors": self._floors}},
            "budgets": self._budgets(),
            "queue": {"max_tickets": rng.choice([5, 1000, 1000]), "max_wait_seconds": wait_seconds},
        }
        return settings | self._teams_and_keys() if features.has_teams else settings

    def _providers(self) -> Settings:
        small = self._model("small") | {"limits": {"concurrency": 3}}
        first, other, third = self._accounts()
        big = self._big_model()
        providers = {
            PROVIDER: first | {"models": {"big": big, "small": small}},
            "other": other | {"models": {"twin": self._model("twin")}},
        }
        if _SPARE_DEPLOYMENT in big.get("deployments", ()):  # So a reload may remove a whole provider.
            providers["third"] = third | {"models": {"spare": self._model("spare")}}
        return providers

    def _accounts(self) -> list[Settings]:
        """A list of keys or URLs grows and shrinks at its end."""
        sites = range(1, self._rng.randint(1, 3) + 1)
        keys = [f"provider-key-{number}" for number in sites]
        match self._features.hosting:
            case "leases":
                return [{"api": "external"}] * 3
            case "own server":
                return [{"api": "compatible", "base_url": f"{_NOWHERE}:{port}/v1"} for port in (1, 11, 12)]
            case "replicas":
                urls = [[f"{_NOWHERE}:{port}/v1" for port in ports] for ports in (sites, [11], [12, 13])]
                return [{"api": "compatible", "base_url": each} for each in urls]
            case "keys":
                apis = ["openai", "azure", "azure"]
            case "clouds":
                apis = ["anthropic", "bedrock", "vertex"]
        places = zip(apis, (1, 11, 12), (keys, "other-key", "third-key"), strict=True)
        return [{"api": api, "base_url": f"{_NOWHERE}:{port}", "api_key": key} for api, port, key in places]

    def _big_model(self) -> Settings:
        rng = self._rng
        model = self._model("big")
        model["steps"] = {priority: self._steps() for priority in ("standard", "trivial")}
        model["fallbacks"] = rng.choice([[], [SMALL], [TWIN, SMALL]])
        if self._features.has_pool:
            model["deployments"] = rng.sample(_DEPLOYMENTS, rng.randint(1, len(_DEPLOYMENTS)))
        if self._features.has_outcomes:
            model["quality"] = {"max_loss": rng.choice([0.05, 0.9]), "control_share": rng.choice([0, 0.1, 0.5])}
        return model

    def _steps(self) -> list[Settings]:
        has_flex = self._features.hosting == "keys" and not self._features.has_pool
        return [step for step in _STEPS if self._rng.random() < 0.5 and (has_flex or "service_tier" not in step)]

    def _model(self, name: str) -> Settings:
        model: Settings = {"limits": self._limits(), "floors": self._floors}
        if name in PRICES:
            model["price"] = dict(zip(("input", "output"), PRICES[name], strict=True))
        return model

    def _limits(self) -> dict[str, float]:
        rng = self._rng
        optional = {
            "tpm": rng.choice([20_000, 200_000]),
            "rpm": rng.choice([60, 600]),
            "output_tpm": 20_000,
            "concurrent_tokens": 12_000,
            "stagger_ms": 50,
            "burst_seconds": rng.choice([0.5, 5]),
        }
        limits = {name: value for name, value in optional.items() if rng.random() < 0.4}
        # Callers' keys share a server only if it has slots. Otherwise each has its own gate, as at any provider.
        if self._features.hosting == "own server" or rng.random() < 0.8:
            limits["concurrency"] = rng.randint(1, 5)
        return limits

    def _budgets(self) -> list[Settings]:
        budgets: list[Settings] = [
            {"agent": FEW_CALLS_AGENT, "calls": CALLS_BUDGET},
            {"agent": FEW_TOKENS_AGENT, "tokens": TOKENS_BUDGET},
            {"tokens": TRIED_BUDGET_TOKENS, "enforce": False},
        ]
        if self._features.has_teams:
            budgets += [
                {"team": f"{THRIFTY}-*", "each": True, "tokens": EACH_TEAMS_TOKENS_BUDGET},
                {"team": f"{THRIFTY}-*", "usd": TEAMS_DOLLARS_BUDGET},
                {"team": f"{THRIFTY}-*", "model": "small", "tokens": SMALL_MODELS_TOKENS_BUDGET},
            ]
        # These have no bill to be compared with. They come and go, and their pots end while calls hold them.
        passing = [
            {"agent": "c", "per": "hour", "tokens": self._rng.choice([3_000, 20_000])},
            {"agent": "b", "per": "task", "tokens": self._rng.choice([3_000, 20_000])},
            {"agent": "a", "per": "hour", "model": "big", "usd": 0.02},
        ]
        return [each | {"per": "month"} for each in budgets] + [each for each in passing if self._rng.random() < 0.5]

    def _teams_and_keys(self) -> Settings:
        rng = self._rng
        listed = {name: team for name, team in KEYS.items() if team != "passing" or rng.random() < 0.5}
        teams = {team: self._rights() | {"weight": rng.choice([0.01, 1, 3, 999])} for team in listed.values() if team}
        keys = [
            self._rights() | {"name": name, "key": secret_of(name)} | ({"team": team} if team else {})
            for name, team in listed.items()
        ]
        return {"teams": teams, "keys": keys}

    def _rights(self) -> Settings:
        rng = self._rng
        rights: Settings = {"max_priority": rng.choice(["critical"] * 4 + ["standard", "trivial"])}
        if rng.random() < 0.25:
            rights["models"] = list(rng.choice(list(MODEL_LISTS)))
        return rights
