"""From a provider, a model's name and an account to all that is known about that model, and to its deployments.

An account is a name for the caller's own provider key. It is empty where the gateway holds the key.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import astuple, replace

from swarmgate.config import Config, policies, schema
from swarmgate.config.checks import split_target
from swarmgate.config.deployments import DEPLOYMENTS_MAX, Circular, Member, members_of, section_of
from swarmgate.config.key_values import sha256_of
from swarmgate.config.sites import Site, site_among, sites_of
from swarmgate.core.forecasts import TokenEstimator, TurnForecast
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.core.steps.inputs import ModelProfile, ModelState, ServedAt
from swarmgate.core.steps.step import Step
from swarmgate.runtime.listings import accounting_of, listing_in_pool, listing_of_pool, price_of_pool
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.model_gates import gates_of, has_an_account_for_each_key, is_fleet
from swarmgate.runtime.pool import Deployment, Pool
from swarmgate.runtime.scheduler import GATE_IDLE_SECONDS, GATES_MAX, Scheduler
from swarmgate.runtime.tariffs import Tariff

MODEL_NAME_LENGTH_MAX = 200
_PRICE_TTL_SECONDS = 3600.0  # The units that a model is priced by may change with the date.


@dataclass(slots=True, eq=False)
class CatalogEntry:
    """One model on one account."""

    profile: ModelProfile
    pool: Pool
    stale_at: float

    @property
    def gate(self) -> LiveGate:
        """Of its first deployment."""
        return self.pool.gates[0]

    def state(self, priority: Priority) -> ModelState:
        deployment = self.pool.soonest(priority)
        snapshots = tuple([gate.snapshot() for gate in deployment.gates])
        return ModelState(self.profile, snapshots, is_down=deployment.gate.is_down)

    def is_current(self, now: float) -> bool:
        return now < self.stale_at and not self.pool.has_retired_gate


class Catalog:
    """Builds entries from the config as callers name models, and keeps them until the config changes."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._store = scheduler.store
        self._now = scheduler.clock.now
        self._entries: dict[tuple[str, str, str], CatalogEntry] = {}
        self._sites: dict[str, list[Site]] = {}  # By provider.
        self._removed: dict[LiveGate, str] = {}  # Gates that still have calls, each with its site that is gone.
        self._store.subscribe("target", self._on_entry_elsewhere)
        self._read_sites()

    @property
    def _config(self) -> Config:
        return self._scheduler.config

    def configure(self) -> None:
        """Call this after the scheduler has a new config. Models that it lists get their gates at once."""
        self._read_sites()
        self._note_removed_sites()
        for entry in self._entries.values():
            entry.stale_at = -1.0
        for name, provider in self._config.providers.items():
            for model in provider.models:
                if "*" not in model and self._needs_no_callers_key(name, model):
                    self.entry(name, model, "")
        for key, entry in list(self._entries.items()):
            if not (entry.pool.is_plain or entry.pool.has_retired_gate):  # So that status goes on showing it.
                with suppress(BadCall, Refusal):
                    self.entry(*key, tell_other_nodes=False)
        self._retire_removed()

    def entry(self, provider: str, model: str, account: str, *, tell_other_nodes: bool = True) -> CatalogEntry:
        """Raises BadCall for an unknown provider or a malformed name, and Refusal if there are too many gates."""
        if self._removed:
            self._retire_removed()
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

    def pools(self) -> list[Pool]:
        """Of the models in use. A model has one for each key that callers bring."""
        current = [entry.pool for entry in self._entries.values() if entry.stale_at >= 0]
        return [pool for pool in current if not pool.has_retired_gate]

    def members(self, provider: str, model: str) -> list[Member]:
        """Raises BadCall, since `check` has seen every listed name but not every name that a pattern matches."""
        try:
            members = list(islice(members_of(self._config, provider, model), DEPLOYMENTS_MAX))
        except Circular as cause:
            raise BadCall(f"The list of deployments of {provider}/{model} {cause}.", 500) from None
        first_of_each = {member.name: member for member in reversed(members)}
        return [member for member in members if first_of_each[member.name] is member]

    def sites(self, provider: str) -> list[Site]:
        """Empty if no provider has that name."""
        return self._sites.get(provider, [])

    def site_of(self, identity: str) -> Site | None:
        """None if it is no longer in the config."""
        return self._sites_by_identity.get(identity) or site_among(self.sites(identity.partition("@")[0]), identity)

    def account_of(self, provider: str, callers_key: str) -> str:
        """A name for the caller's own key that does not reveal it. Empty where all callers share one quota."""
        settings = self._config.providers.get(provider)
        if not callers_key or settings is None or not has_an_account_for_each_key(settings):
            return ""
        return sha256_of(callers_key)[:12]

    def _on_entry_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        provider, account, model = name.split("/", 2)
        with suppress(BadCall, Refusal):  # That node may have another config, or more room.
            self.entry(provider, model, account, tell_other_nodes=False)

    # After a reload

    def _read_sites(self) -> None:
        self._sites = {name: sites_of(name, provider) for name, provider in self._config.providers.items()}
        self._sites_by_identity = {site.identity: site for sites in self._sites.values() for site in reversed(sites)}

    def _note_removed_sites(self) -> None:
        deployments = [each for entry in self._entries.values() for each in entry.pool.deployments]
        known = self._removed | {gate: each.site.name for each in deployments for gate in each.gates}
        listed = {site.name for sites in self._sites.values() for site in sites}
        self._removed = {gate: site for gate, site in known.items() if site not in listed}

    def _retire_removed(self) -> None:
        for gate in self._removed:
            self._scheduler.retire_if_idle(gate)
        self._removed = {gate: site for gate, site in self._removed.items() if not gate.is_retired}

    def _needs_no_callers_key(self, provider: str, model: str) -> bool:
        """Whether its gates are known before a call has shown its key."""
        settings = self._config.providers[provider]
        if settings.has_credential or is_fleet(settings):
            return True
        return all(member.provider != provider for member in self.members(provider, model))

    # Building an entry

    def _build(self, provider: str, model: str, account: str, known: CatalogEntry | None) -> CatalogEntry:
        if len(model) > MODEL_NAME_LENGTH_MAX or not (model.isascii() and model.isprintable()):
            raise BadCall(f"A model's name is at most {MODEL_NAME_LENGTH_MAX} printable ASCII characters.")
        if provider not in self._config.providers:
            raise BadCall(f"No provider is named {provider!r}.", 404)
        members = self.members(provider, model)
        profile = self._profile(provider, model, members, known)
        deployments = [each for member in members for each in self._deployments(member, provider, model, account)]
        pool = Pool(profile.name, deployments[:DEPLOYMENTS_MAX], self._now)
        return CatalogEntry(profile, pool, self._now() + _PRICE_TTL_SECONDS)

    def _profile(self, provider: str, model: str, members: list[Member], known: CatalogEntry | None) -> ModelProfile:
        settings = self._config.providers[provider]
        section = section_of(settings, model)
        listing = listing_of_pool(self._config, provider, model)
        return ModelProfile(
            provider=provider,
            model=model,
            name=f"{provider}/{model}",
            accounting=accounting_of(settings, model),
            abilities=replace(listing.abilities, context_window=listing.context_window),
            price=price_of_pool(self._config, provider, model),
            steps=tuple([self._step(provider, step) for step in steps] for steps in astuple(section.steps)),
            fallbacks=section.fallbacks,
            places=tuple(dict.fromkeys(map(self._place_of, members))),
            tokens=known.profile.tokens if known else TokenEstimator(),
            turns=known.profile.turns if known else TurnForecast(),
            max_loss=section.quality.max_loss if section.quality else None,
            control_share=section.quality.control_share if section.quality else None,
        )

    def _deployments(self, member: Member, provider: str, model: str, account: str) -> list[Deployment]:
        """One at each site of the member's provider. A caller's own key is an account only at the provider it named."""
        own_account = account if member.provider == provider else ""
        listing = listing_in_pool(self._config, member, provider, model)
        tariff = Tariff(self._config, member, provider, model)
        return [
            Deployment(
                name=member.name + site.suffix,
                site=site,
                model=member.model,
                order=member.order,
                gates=gates_of(self._scheduler, site, member.model, own_account),
                accounting=accounting_of(site.settings, member.model),
                tariff=tariff,
                place=self._place_of(member),
                context_window=listing.context_window,
            )
            for site in self._sites[member.provider]
        ]

    def _place_of(self, member: Member) -> ServedAt:
        return ServedAt(self._config.providers[member.provider].api or "", member.model)

    def _step(self, provider: str, section: schema.Step) -> Step:
        """The config may name a step's model without its provider."""
        step = policies.step(section)
        if step.model is None:
            return step
        return replace(step, model="/".join(split_target(self._config, provider, step.model)))
