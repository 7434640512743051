"""What is known of a model at one provider before any call is made: from the config, or else as published."""

from dataclasses import dataclass
from itertools import islice

from msgspec.structs import asdict, replace

from swarmgate.config import Config, policies, schema
from swarmgate.config.deployments import DEPLOYMENTS_MAX, Member, members_of, section_of
from swarmgate.core.cost import Accounting
from swarmgate.core.knobs import EFFORT_RANK, Abilities
from swarmgate.core.prices import Price
from swarmgate.dialects import prices
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.apis import APIS


@dataclass(frozen=True, slots=True)
class Listing:
    """A model's price, its context window, and the settings that it accepts."""

    price: Price | None
    context_window: int | None
    abilities: Abilities


def listing_of(provider: schema.Provider, model: str) -> Listing:
    section = section_of(provider, model)
    stated = _stated(section)
    price_list = APIS[provider.api].price_list
    price, context_window = prices.published(price_list, model) if price_list else (None, None)
    abilities = _with_listed_efforts(abilities_of(model) or Abilities(), section)
    return Listing(stated.price or price, stated.context_window or context_window, abilities)


def listing_in_pool(config: Config, member: Member, provider: str, model: str) -> Listing:
    """Of one member of the model `provider/model`, whose own section fills in what is not known of the member.

    So does what is published under the model's name, since a cloud's deployments have made-up names. That is not done
    for a self-hosted member, which is often given a hosted model's name only so that callers need not change.
    """
    own_settings = config.providers[member.provider]
    own = listing_of(own_settings, member.model)
    settings = config.providers[provider]
    pools = listing_of(settings, model) if APIS[own_settings.api].price_list else _stated(section_of(settings, model))
    return Listing(
        own.price or pools.price,
        own.context_window or pools.context_window,
        own.abilities if _is_described(own.abilities) else pools.abilities,
    )


def listing_of_pool(config: Config, provider: str, model: str) -> Listing:
    """What the model's own section states, and otherwise what is known of its members. Raises Circular."""
    members = islice(members_of(config, provider, model), DEPLOYMENTS_MAX)
    listings = [listing_in_pool(config, member, provider, model) for member in members]
    section = section_of(config.providers[provider], model)
    stated = _stated(section)
    windows = [each.context_window for each in listings if each.context_window]
    described = next((each.abilities for each in listings if _is_described(each.abilities)), Abilities())
    return Listing(
        stated.price or next((each.price for each in listings if each.price), None),
        stated.context_window or max(windows, default=None),
        _with_listed_efforts(described, section),
    )


def accounting_of(provider: schema.Provider) -> Accounting:
    stated = {name: value for name, value in asdict(provider.accounting).items() if value is not None}
    return replace(APIS[provider.api].accounting, **stated)


def _stated(section: schema.Model) -> Listing:
    price = policies.price(section.price) if section.price else None
    return Listing(price, section.context_window, _with_listed_efforts(Abilities(), section))


def _with_listed_efforts(abilities: Abilities, section: schema.Model) -> Abilities:
    if section.efforts is None:
        return abilities
    return replace(abilities, efforts=tuple(sorted(section.efforts, key=EFFORT_RANK.__getitem__)))


def _is_described(abilities: Abilities) -> bool:
    return abilities.known or bool(abilities.efforts)
