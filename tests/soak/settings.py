"""The features that a soak may combine, and the nodes' config for any combination of them."""

import math
import random

from tests.soak.services import TIMEOUT_SECONDS
from tests.support.clouds import REGION
from tests.support.keys import ADMIN_ENTRY

FEATURES = ("deployments", "clouds", "teams", "outcomes", "observe", "postgres", "failover")
TEAMS = {"search": {"weight": 3}, "labs": {}, "ads": {"models": ["big"], "max_priority": "standard"}}
PRICE = {"input": 2, "output": 10}  # dollars for a million tokens
CAPS = {"calls": 20, "tokens": 4_000, "usd": 0.03}  # of the small pots, each about twenty calls' worth
# These two never bind. They cover only calls that the surviving node takes, so its ledger has all of their spend.
LASTING_CAP = 10**12
PASSING_CAP = 10**11  # Reloads add and remove this one.


def drawn_features(seed):
    rng = random.Random(f"features {seed}")
    return [feature for feature in FEATURES if rng.random() < 0.6]


class Settings:
    """Each `draw` gives another config, with other limits and other members in its pools."""

    def __init__(self, features, services, agents, line_url, callers, rng):
        self._features = features
        self._services = services
        self._agents = agents
        self._line_url = line_url
        self._callers = callers
        self._rng = rng

    def draw(self):
        url = self._services.url
        slots = math.ceil(self._callers * self._rng.uniform(0.08, 0.25))
        settings = {
            "providers": self._providers(slots) | self._line(),
            "tools": {
                "db": {"url": f"{url}/db", "timeout_seconds": TIMEOUT_SECONDS, "limits": {"concurrency": slots}},
                "kit": {"url": f"{url}/mcp", "timeout_seconds": TIMEOUT_SECONDS, "protocol": "mcp"},
            },
            "agents": [{"url": agent.url, "concurrency": 2} for agent in self._agents],
            "budgets": self._budgets(),
            "queue": {"max_tickets": self._rng.choice([self._callers // 2, 1000, 1000])},
        }
        if "teams" in self._features:
            keys = [{"name": team, "key": key_of(team), "team": team} for team in TEAMS]
            settings |= {"teams": TEAMS, "keys": [ADMIN_ENTRY, *keys]}
        return settings

    def _budgets(self):
        party = "key" if "teams" in self._features else "agent"
        budgets = [{party: f"{measure}-*", "each": True, measure: cap} for measure, cap in CAPS.items()]
        budgets += [{"usd": 10**6}, {"agent": "survivor-*", "tokens": LASTING_CAP}]
        if "teams" in self._features:
            budgets.append({"team": "*", "model": "big", "each": True, "usd": 10**5})
        if self._rng.random() < 0.5:
            budgets.append({"agent": "survivor-?", "tokens": PASSING_CAP})
        return [budget | {"per": "month"} for budget in budgets]

    def _providers(self, slots):
        url = self._services.url
        steps = {"trivial": [{"when": {"queue_length": 2}, "model": "small"}]}
        if "deployments" in self._features:
            slots = math.ceil(slots / 3)
        limited = {"limits": {"concurrency": slots, "tpm": 20_000_000}, "price": PRICE}
        big = limited | {"steps": steps} | ({"quality": {"max_loss": 0.2}} if "outcomes" in self._features else {})
        providers = {
            "openai": {"base_url": f"{url}/v1", "api_key": "k"},
            "anthropic": {"base_url": url, "api_key": "k"},
        }
        others = {"openai": [], "anthropic": []}
        if "clouds" in self._features:
            at = {name: {"base_url": cloud.url, "auth": "cloud"} for name, cloud in self._services.clouds.items()}
            providers["aws"] = at["aws"] | {"api": "bedrock", "region": REGION}
            providers["gcp"] = at["gcp"] | {"api": "vertex", "project": "p", "location": "global"}
            providers["entra"] = at["entra"] | {"api": "azure"}
            others = {"openai": ["entra/big"], "anthropic": ["aws/anthropic.claude-big", "gcp/claude-big"]}
        if "deployments" in self._features:
            providers["openai"]["api_key"] = self._rng.sample(["k1", "k2", "k3"], 2)
            providers["west"] = {"api": "anthropic", "base_url": url, "api_key": "w"}
            others["anthropic"].append("west/big")
        for name, provider in providers.items():
            provider["timeout_seconds"] = TIMEOUT_SECONDS
            provider["default_price"] = PRICE
            provider["models"] = {"*": limited}
            if name in others:
                provider["models"] = {"big": big | self._routes(name, others[name]), "small": {"price": PRICE}}
        return providers

    def _routes(self, provider, others):
        """The other places that serve its big model are deployments of that, or else its fallbacks."""
        fallbacks = ["openai/small"] if provider == "openai" else []
        if "deployments" not in self._features:
            return {"fallbacks": others + fallbacks}
        kept = [{"model": model, "order": self._rng.choice([1, 1, 2])} for model in others if self._rng.random() < 0.8]
        return {"deployments": [f"{provider}/big", *kept], "fallbacks": fallbacks}

    def _line(self):
        """The model at which the order of priorities is watched. It has one slot for each key, and no floors."""
        model = {"limits": {"concurrency": 1}, "floors": {"standard": 0, "trivial": 0}, "price": PRICE}
        keys = ["k1", "k2"] if "deployments" in self._features else "k"
        provider = {"api": "openai", "base_url": f"{self._line_url}/v1", "api_key": keys, "default_price": PRICE}
        return {"line": provider | {"models": {"m": model}}}


def key_of(team):
    return f"{team}-secret"
