"""From a provider, a model's name and an account to all that is known about that model."""

from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec.structs import asdict, astuple, replace

from swarmgate.config import policies, schema
from swarmgate.core.conversations import TokenEstimator, TurnForecast
from swarmgate.core.cost import Accounting
from swarmgate.core.gate.gate import GatePolicy
from swarmgate.core.knobs import EFFORT_RANK, Abilities
from swarmgate.core.prices import Price
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.core.steps.step import Step
from swarmgate.dialects import prices
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.apis import APIS
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import GATE_IDLE_SECONDS, GATES_MAX, Scheduler

MODEL_NAME_LENGTH_MAX = 200
SATURATED_WAIT_SECONDS = 20.0  # the expected wait at which a model's pressure reads 1.0
_PRICE_TTL_SECONDS = 3600.0  # published prices change with the date
_UNLISTED = schema.Model()


@dataclass(slots=True, eq=False)
class Target:
    """One model on one account."""

    provider: str
    model: str
    name: str
    settings: schema.Provider
    gate: LiveGate
    accounting: Accounting
    abilities: Abilities
    price: Price | None
    steps: tuple[list[Step], ...]  # by priority
    fallbacks: list[str]
    may_reroute: bool
    stale_at: float
    estimator: TokenEstimator = field(default_factory=TokenEstimator)
    outlook: TurnForecast = field(default_factory=TurnForecast)


class Catalog:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._targets: dict[tuple[str, str, str], Target] = {}
        scheduler.store.subscribe("target", self._hear)

    def configure(self) -> None:
        """Call after the scheduler has a new config. Models that it lists get their gates at once."""
        for target in self._targets.values():
            target.stale_at = -1.0
        for name, provider in self._scheduler.config.providers.items():
            for model in provider.models:
                if "*" not in model and provider.api_key:
                    self.target(name, model, "")

    def target(self, provider: str, model: str, account: str, *, tell: bool = True) -> Target:
        """`account` tells callers' own keys apart. It is empty where the gateway holds the key."""
        key, now = (provider, model, account), self._scheduler.clock.now()
        known = self._targets.get(key)
        if known and now < known.stale_at and not known.gate.retired:
            return known
        target = self._build(provider, model, account, now)
        if tell:  # so that every node's status shows its gate
            self._scheduler.store.publish("target", f"{provider}/{account}/{model}", b"", GATE_IDLE_SECONDS)
        if known:
            target.estimator, target.outlook = known.estimator, known.outlook
        elif len(self._targets) >= 2 * GATES_MAX:
            del self._targets[next(iter(self._targets))]
        self._targets[key] = target
        return target

    def _hear(self, name: str, value: bytes, seconds: float) -> None:
        provider, account, model = name.split("/", 2)
        with suppress(BadCall, Refusal):  # that node may have another config, or more room
            self.target(provider, model, account, tell=False)

    def _build(self, provider: str, model: str, account: str, now: float) -> Target:
        if len(model) > MODEL_NAME_LENGTH_MAX or not (model.isascii() and model.isprintable()):
            raise BadCall(f"A model's name is at most {MODEL_NAME_LENGTH_MAX} printable ASCII characters.")
        if (settings := self._scheduler.config.providers.get(provider)) is None:
            raise BadCall(f"No provider is named {provider!r}.", 404)
        api, section = APIS[settings.api], section_of(settings, model)
        gate_name = f"{provider}/{section.pool or model}" + (f"#{account}" if account else "")
        gate = self._scheduler.gate("model", gate_name, lambda: self._policy(provider, model))
        price, context_window = prices.published(api.price_list, model) if api.price_list else (None, None)
        stated_accounting = {name: value for name, value in asdict(settings.accounting).items() if value is not None}
        steps = tuple([policies.step(step) for step in steps] for steps in astuple(section.steps))
        return Target(
            provider=provider,
            model=model,
            name=f"{provider}/{model}",
            settings=settings,
            gate=gate,
            accounting=replace(api.accounting, **stated_accounting),
            abilities=replace(abilities(model, section), context_window=section.context_window or context_window),
            price=policies.price(section.price) if section.price else price,
            steps=steps,
            fallbacks=section.fallbacks,
            may_reroute=bool(section.fallbacks) or any(steps),
            stale_at=now + _PRICE_TTL_SECONDS,
        )

    def _policy(self, provider: str, model: str) -> GatePolicy:
        settings = self._scheduler.config.providers.get(provider) or schema.Provider(api="openai")
        section = section_of(settings, model)
        if section.pool:
            members = [member for member in settings.models.values() if member.pool == section.pool]
            section = next((member for member in members if member.limits != _UNLISTED.limits), members[0])
        return policies.policy(section, SATURATED_WAIT_SECONDS, learns_from_latency=APIS[settings.api].self_hosted)


def section_of(provider: schema.Provider, model: str) -> schema.Model:
    """A model's own entry in the config, else the first whose name is a pattern that matches."""
    patterns = (section for name, section in provider.models.items() if "*" in name and fnmatchcase(model, name))
    return provider.models.get(model) or next(patterns, _UNLISTED)


def abilities(model: str, section: schema.Model) -> Abilities:
    found = abilities_of(model) or Abilities()
    if section.efforts is None:
        return found
    return replace(found, efforts=tuple(sorted(section.efforts, key=EFFORT_RANK.__getitem__)))
