"""From a provider, a model's name and an account to all that is known about that model, and to its gates.

An account is a name for the caller's own provider key. It is empty where the gateway holds the key.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec.structs import asdict, astuple, replace

from swarmgate.config import Config, policies, schema
from swarmgate.config.checks import split_target
from swarmgate.core import tuning
from swarmgate.core.forecasts import TokenEstimator, TurnForecast
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.knobs import EFFORT_RANK, Abilities
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.core.steps.inputs import ModelProfile, ModelState
from swarmgate.core.steps.step import Step
from swarmgate.dialects import prices
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.apis import APIS
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import GATE_IDLE_SECONDS, GATES_MAX, Scheduler

MODEL_NAME_LENGTH_MAX = 200
_KEYLESS = "keyless"  # The account of callers that send no key, where the gate without an account is the shared one.
_PRICE_TTL_SECONDS = 3600.0  # Published prices change with the date.
_UNLISTED = schema.Model()


@dataclass(slots=True, eq=False)
class CatalogEntry:
    """One model on one account."""

    profile: ModelProfile
    provider: schema.Provider
    # A call passes these in order. The first is its account's. `calls/place.py` says when there is a second.
    gates: tuple[LiveGate, ...]
    stale_at: float

    @property
    def gate(self) -> LiveGate:
        return self.gates[0]

    def state(self) -> ModelState:
        snapshots = tuple([gate.snapshot() for gate in self.gates])
        return ModelState(self.profile, snapshots, is_down=self.gate.is_down)

    def is_current(self, now: float) -> bool:
        return now < self.stale_at and not self.gates[0].is_retired and not self.gates[-1].is_retired


class Catalog:
    """Builds entries from the config as callers name models, and keeps them until the config changes."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._store = scheduler.store
        self._now = scheduler.clock.now
        self._entries: dict[tuple[str, str, str], CatalogEntry] = {}
        self._store.subscribe("target", self._on_entry_elsewhere)

    @property
    def _config(self) -> Config:
        return self._scheduler.config

    def configure(self) -> None:
        """Call this after the scheduler has a new config. Models that it lists get their gates at once."""
        for entry in self._entries.values():
            entry.stale_at = -1.0
        for name, provider in self._config.providers.items():
            for model in provider.models:
                if "*" not in model and provider.api_key:
                    self.entry(name, model, "")

    def entry(self, provider: str, model: str, account: str, *, tell_other_nodes: bool = True) -> CatalogEntry:
        """Raises BadCall for an unknown provider or a malformed name, and Refusal if there are too many gates."""
        key = (provider, model, account)
        known = self._entries.get(key)
        if known and known.is_current(self._now()):
            return known
        entry = self._build(provider, model, account, known)
        if tell_other_nodes:  # So that every node's status shows its gate.
            self._store.publish("target", f"{provider}/{account}/{model}", b"", GATE_IDLE_SECONDS)
        if known is None and len(self._entries) >= 2 * GATES_MAX:
            del self._entries[next(iter(self._entries))]
        self._entries[key] = entry
        return entry

    def has_provider(self, name: str) -> bool:
        return name in self._config.providers

    def account_of(self, provider: str, callers_key: str) -> str:
        """A name for the caller's own key that does not reveal it. Empty where all callers share one quota."""
        settings = self._config.providers.get(provider)
        if not callers_key or settings is None or not _has_an_account_for_each_key(settings):
            return ""
        return hashlib.sha256(callers_key.encode(errors="replace")).hexdigest()[:12]

    def _on_entry_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        provider, account, model = name.split("/", 2)
        with suppress(BadCall, Refusal):  # That node may have another config, or more room.
            self.entry(provider, model, account, tell_other_nodes=False)

    def _build(self, provider: str, model: str, account: str, known: CatalogEntry | None) -> CatalogEntry:
        if len(model) > MODEL_NAME_LENGTH_MAX or not (model.isascii() and model.isprintable()):
            raise BadCall(f"A model's name is at most {MODEL_NAME_LENGTH_MAX} printable ASCII characters.")
        settings = self._config.providers.get(provider)
        if settings is None:
            raise BadCall(f"No provider is named {provider!r}.", 404)
        gates = self._gates(provider, model, account)
        api = APIS[settings.api]
        section = section_of(settings, model)
        price, context_window = prices.published(api.price_list, model) if api.price_list else (None, None)
        stated_accounting = {name: value for name, value in asdict(settings.accounting).items() if value is not None}
        profile = ModelProfile(
            provider=provider,
            model=model,
            name=f"{provider}/{model}",
            accounting=replace(api.accounting, **stated_accounting),
            abilities=replace(abilities(model, section), context_window=section.context_window or context_window),
            price=policies.price(section.price) if section.price else price,
            steps=tuple([self._step(provider, step) for step in steps] for steps in astuple(section.steps)),
            fallbacks=section.fallbacks,
            tokens=known.profile.tokens if known else TokenEstimator(),
            turns=known.profile.turns if known else TurnForecast(),
        )
        return CatalogEntry(profile, settings, gates, self._now() + _PRICE_TTL_SECONDS)

    def _step(self, provider: str, section: schema.Step) -> Step:
        """The config may name a step's model without its provider."""
        step = policies.step(section)
        if step.model is None:
            return step
        return replace(step, model="/".join(split_target(self._config, provider, step.model)))

    def _gates(self, provider: str, model: str, account: str) -> tuple[LiveGate, ...]:
        settings = self._config.providers[provider]
        name = f"{provider}/{section_of(settings, model).pool or model}"

        def gate_of(owner: str) -> LiveGate:
            full_name = f"{name}#{owner}" if owner else name
            return self._scheduler.gate("model", full_name, lambda: self._policy(provider, model, owner))

        if not _keys_share_slots(settings, model):
            return (gate_of(account),)
        shared = gate_of("")
        return gate_of(account or _KEYLESS), shared

    def _policy(self, provider: str, model: str, account: str) -> GatePolicy:
        settings = self._config.providers.get(provider) or schema.Provider(api="openai")
        policy = policies.policy(
            _section_with_limits(settings, model),
            tuning.MODEL_SATURATED_WAIT_SECONDS,
            learns_from_latency=APIS[settings.api].self_hosted,
        )
        if not _keys_share_slots(settings, model):
            return policy
        if account:
            return replace(policy, learns_from_latency=False, slots_are_shared=True)
        return replace(policy, limits=tuple(limit for limit in policy.limits if not limit.refill_per_second))


def _has_an_account_for_each_key(provider: schema.Provider) -> bool:
    return not provider.api_key and not provider.one_account


def _keys_share_slots(provider: schema.Provider, model: str) -> bool:
    """A self-hosted server has one set of slots, and its callers send any made-up key. Quotas may still be by key."""
    if not APIS[provider.api].self_hosted or not _has_an_account_for_each_key(provider):
        return False
    limits = _section_with_limits(provider, model).limits
    return bool(limits.concurrency or limits.concurrent_tokens)


def _section_with_limits(provider: schema.Provider, model: str) -> schema.Model:
    """The models of a pool share one gate, and any of them may state its limits or its reserve."""
    section = section_of(provider, model)
    if not section.pool:
        return section
    members = [member for member in provider.models.values() if member.pool == section.pool]
    with_limits = next((member for member in members if member.limits != _UNLISTED.limits), members[0])
    return replace(with_limits, reserve=next((member.reserve for member in members if member.reserve), None))


def section_of(provider: schema.Provider, model: str) -> schema.Model:
    """A model's own entry in the config, or else the first whose name is a pattern that matches."""
    patterns = (section for name, section in provider.models.items() if "*" in name and fnmatchcase(model, name))
    return provider.models.get(model) or next(patterns, _UNLISTED)


def abilities(model: str, section: schema.Model) -> Abilities:
    """What the built-in table says of a model, with the efforts that the config lists for it."""
    found = abilities_of(model) or Abilities()
    if section.efforts is None:
        return found
    return replace(found, efforts=tuple(sorted(section.efforts, key=EFFORT_RANK.__getitem__)))
