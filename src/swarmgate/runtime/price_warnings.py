"""Warnings about prices that a config needs and lacks. `swarmgate check` prints them, and a gateway logs them."""

from collections.abc import Iterator

from msgspec.structs import astuple

from swarmgate.config import Config, schema
from swarmgate.config.checks import split_target
from swarmgate.config.deployments import Member, members_of
from swarmgate.config.values import suggestion
from swarmgate.core.budgets import DEFAULT_PRICE_EXAMPLE
from swarmgate.core.prices import FLEX
from swarmgate.dialects import prices
from swarmgate.runtime.listings import price_of_pool
from swarmgate.runtime.tariffs import Tariff, price_list_of


def warnings_about_prices(config: Config) -> Iterator[str]:
    counts_dollars = config.enforces and any(budget.usd is not None and budget.enforce for budget in config.budgets)
    for name, provider in config.providers.items():
        path = f"providers.{name}"
        price_list = price_list_of(name, provider)
        if provider.price_list and price_list and price_list not in prices.price_lists():
            yield f"{path}.price_list: genai-prices has no such list; {suggestion(price_list, prices.price_lists())}"
        for model, section in provider.models.items():
            if counts_dollars:
                yield from _about_model(config, name, model, section)
            yield from _about_flex(config, name, model, section)
        if counts_dollars and price_list and not provider.default_price:
            cause = "a budget in usd refuses calls to any model that is too new for the price list"
            yield f"{path}: has no `default_price`, so {cause}. Add `{DEFAULT_PRICE_EXAMPLE}`, with your own figures."
        elif counts_dollars and provider.api == "compatible" and not (provider.default_price or provider.models):
            cause = "a budget in usd refuses the calls that name it"
            yield f"{path}: has no prices, so {cause}. If its models are free, add `default_price: {{input: 0}}`."


def _about_model(config: Config, provider: str, model: str, section: schema.Model) -> Iterator[str]:
    path = f"providers.{provider}.models.{model}"
    for member in members_of(config, provider, model):
        if _may_have_price(config, member, provider, model):
            continue
        if section.deployments:
            yield f"{path}: {member.name} has no known `price`, so calls under a budget in usd pass it by."
        else:
            yield f"{path}: has no known `price`, so a budget in usd refuses its calls."


def _may_have_price(config: Config, member: Member, provider: str, model: str) -> bool:
    if "*" in member.model and price_list_of(member.provider, config.providers[member.provider]):
        return True  # Which models a pattern stands for is known only when calls name them.
    return Tariff(config, member, provider, model).price is not None


def _about_flex(config: Config, provider: str, model: str, section: schema.Model) -> Iterator[str]:
    flex_steps = [step for steps in astuple(section.steps) for step in steps if step.service_tier]
    targets = dict.fromkeys(split_target(config, provider, step.model or model) for step in flex_steps)
    for target_provider, target in targets:
        price = price_of_pool(config, target_provider, target)
        if price and not price.knows_tier(FLEX):
            cause = "has no known price for flex, so its flex calls are counted at the full price"
            yield f"providers.{target_provider}.models.{target}: {cause}. Add `price: {{tiers: {{flex: 0.5}}}}`."
