"""What is known of a model at one provider before any call is made: from the config, or else as published."""

from dataclasses import dataclass
from itertools import islice

from msgspec.structs import asdict, replace

from swarmgate.config import Config, policies, schema
from swarmgate.config.deployments import DEPLOYMENTS_MAX, members_of, section_of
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
    price_list = APIS[provider.api].price_list
    price, context_window = prices.published(price_list, model) if price_list else (None, None)
    return Listing(
        policies.price(section.price) if section.price else price,
        section.context_window or context_window,
        _abilities(model, section),
    )


def listing_of_pool(config: Config, provider: str, model: str) -> Listing:
    """A pool's name may be made up. What is not known under that name is taken from its deployments."""
    members = islice(members_of(config, provider, model), DEPLOYMENTS_MAX)
    names = dict.fromkeys([(provider, model), *((member.provider, member.model) for member in members)])
    listings = [listing_of(config.providers[each], name) for each, name in names]
    described = (each.abilities for each in listings if each.abilities.known or each.abilities.efforts)
    return Listing(
        next((each.price for each in listings if each.price), None),
        next((each.context_window for each in listings if each.context_window), None),
        next(described, listings[0].abilities),
    )


def accounting_of(provider: schema.Provider) -> Accounting:
    stated = {name: value for name, value in asdict(provider.accounting).items() if value is not None}
    return replace(APIS[provider.api].accounting, **stated)


def _abilities(model: str, section: schema.Model) -> Abilities:
    """What the built-in table says of a model, with the efforts that the config lists for it."""
    found = abilities_of(model) or Abilities()
    if section.efforts is None:
        return found
    return replace(found, efforts=tuple(sorted(section.efforts, key=EFFORT_RANK.__getitem__)))
