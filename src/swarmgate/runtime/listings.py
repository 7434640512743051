"""What is known of a model at one provider before any call is made: from the config, or else as published."""

from dataclasses import dataclass
from itertools import islice

from msgspec.structs import asdict, replace

from swarmgate.config import Config, schema
from swarmgate.config.deployments import DEPLOYMENTS_MAX, Member, members_of, section_of
from swarmgate.core.cost import Accounting
from swarmgate.core.knobs import EFFORT_RANK, Abilities
from swarmgate.core.prices import Price
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.apis import APIS
from swarmgate.runtime.tariffs import Tariff, price_list_of, published_entry


@dataclass(frozen=True, slots=True)
class ModelListing:
    """A model's context window, and the settings that it accepts."""

    context_window: int | None
    abilities: Abilities


def listing_of(config: Config, provider: str, model: str) -> ModelListing:
    section = section_of(config.providers[provider], model)
    entry = published_entry(config, provider, model)
    abilities = _with_listed_efforts(abilities_of(model) or Abilities(), section)
    return ModelListing(section.context_window or (entry.model.context_window if entry else None), abilities)


def listing_in_pool(config: Config, member: Member, provider: str, model: str) -> ModelListing:
    """Of one member of the model `provider/model`. What is not known of the member is filled in as its `Tariff` is."""
    own = listing_of(config, member.provider, member.model)
    is_hosted = price_list_of(member.provider, config.providers[member.provider]) is not None
    pools = listing_of(config, provider, model) if is_hosted else _stated(section_of(config.providers[provider], model))
    return ModelListing(
        own.context_window or pools.context_window,
        own.abilities if _is_described(own.abilities) else pools.abilities,
    )


def listing_of_pool(config: Config, provider: str, model: str) -> ModelListing:
    """What the model's own section states, and otherwise what is known of its members. Raises Circular."""
    members = islice(members_of(config, provider, model), DEPLOYMENTS_MAX)
    listings = [listing_in_pool(config, member, provider, model) for member in members]
    section = section_of(config.providers[provider], model)
    windows = [each.context_window for each in listings if each.context_window]
    described = next((each.abilities for each in listings if _is_described(each.abilities)), Abilities())
    return ModelListing(section.context_window or max(windows, default=None), _with_listed_efforts(described, section))


def price_of_pool(config: Config, provider: str, model: str) -> Price | None:
    """That of its first member which has one. Raises Circular."""
    members = islice(members_of(config, provider, model), DEPLOYMENTS_MAX)
    return next(filter(None, (Tariff(config, member, provider, model).price for member in members)), None)


def accounting_of(provider: schema.Provider, model: str) -> Accounting:
    stated = {name: value for name, value in asdict(provider.accounting).items() if value is not None}
    return replace(APIS[provider.api].accounting_for(model), **stated)


def _stated(section: schema.Model) -> ModelListing:
    return ModelListing(section.context_window, _with_listed_efforts(Abilities(), section))


def _with_listed_efforts(abilities: Abilities, section: schema.Model) -> Abilities:
    if section.efforts is None:
        return abilities
    return replace(abilities, efforts=tuple(sorted(section.efforts, key=EFFORT_RANK.__getitem__)))


def _is_described(abilities: Abilities) -> bool:
    return abilities.known or bool(abilities.efforts)
