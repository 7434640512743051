"""What a call costs at one deployment. Each of these sources comes before the next:

the provider's own figure, in its reply
a `price` in the config
the published price of the model that the reply names, or else of the one that was asked for
the provider's `default_price`

A reply may name quite another model than the one that was asked for, as after one of OpenRouter's fallbacks. If that
has no price, the price of the one asked for is only a guess, and the bill is marked as not whole.
"""

from urllib.parse import urlsplit

from swarmgate.config import Config, policies, schema
from swarmgate.config.deployments import Member, section_of
from swarmgate.config.sites import as_list
from swarmgate.core.cost import Usage
from swarmgate.core.estimate import Estimate
from swarmgate.core.prices import UNPRICED, US_ONLY, Bill, Price
from swarmgate.dialects import prices
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.wire import ReplySummary

NO_PRICE_LIST = "none"
_NAMED_MODELS_MAX = 32
# A provider with one of these names is taken for that service, even where a proxy hides its URL.
_LISTS_BY_NAME = {"xai": "x-ai"} | {
    name: name
    for name in ("cerebras", "cohere", "deepseek", "fireworks", "groq", "mistral", "openrouter", "together", "x-ai")
}


def price_list_of(name: str, provider: schema.Provider) -> str | None:
    """The provider's id in genai-prices. None for one that has no published prices."""
    if provider.price_list:
        return None if provider.price_list.lower() == NO_PRICE_LIST else provider.price_list.lower()
    urls = as_list(provider.base_url)
    if provider.api == "external" or provider.server or not urls:
        return APIS[provider.api].price_list
    if (urlsplit(urls[0]).hostname or "").startswith("bedrock-"):
        return APIS["bedrock"].price_list
    # Self-hosted servers mostly speak plain HTTP, and their gateways are spared the loading of the list.
    by_url = prices.price_list_at(urls[0]) if urls[0].startswith("https://") else None
    return by_url or _LISTS_BY_NAME.get(name.lower()) or APIS[provider.api].price_list


def published_entry(config: Config, provider: str, model: str) -> prices.Published | None:
    price_list = price_list_of(provider, config.providers[provider])
    return prices.published(price_list, model) if price_list else None


class Tariff:
    """The prices of one member of the model `provider/model`, whose own section fills in what the member's lacks.

    So does what is published under that model's name, since a cloud's deployments have made-up names. That is not done
    for a self-hosted member, which is often given a hosted model's name only so that callers need not change.
    """

    def __init__(self, config: Config, member: Member, provider: str, model: str) -> None:
        self._config = config
        self._provider = member.provider
        own_settings = config.providers[member.provider]
        pools_settings = config.providers[provider]
        own_section = section_of(own_settings, member.model).price
        pools_section = section_of(pools_settings, model).price
        default_section = own_settings.default_price or pools_settings.default_price
        sections = (default_section, pools_section, own_section)
        self._tier_factors = {tier.lower(): factor for each in sections if each for tier, factor in each.tiers.items()}
        self._models_tiers = {tier.lower() for each in (pools_section, own_section) if each for tier in each.tiers}
        self._stems = {_stem_of(member.model), _stem_of(model)}
        self._default = self._stated(default_section)
        self._named: dict[str, Price | None] = {}

        own_listed = self._listed(member.provider, member.model)
        stated = self._stated(own_section) or (None if own_listed else self._stated(pools_section))
        is_hosted = price_list_of(member.provider, own_settings) is not None
        pools_listed = self._listed(provider, model) if is_hosted and not (stated or own_listed) else None
        self.price: Price | None = stated or own_listed or pools_listed or self._default  # As known before a call.
        # Bedrock's ids say whether a call was regional or global, which differ in price. Its replies do not.
        self._follows_reply = not stated and not (own_listed and own_settings.api == "bedrock")

    def bill(self, summary: ReplySummary, usage: Usage, estimate: Estimate) -> Bill:
        """`usage` is the answer's own. The estimate stands in for whatever the reply leaves unsaid."""
        if summary.own_dollars is not None:
            return Bill(summary.own_dollars)
        price, is_known = self._price_of_answer(summary.model)
        units = {**estimate.units, **summary.units} if estimate.units else summary.units
        if price is None or not price.covers(units):
            return UNPRICED
        tier = estimate.tier if summary.tier is None else summary.tier
        dollars = price.dollars(usage, tier, units)
        has_no_bound = summary.in_background and estimate.cap is None
        is_whole = is_known and not (price.leaves_out(units) or summary.omits_costs or has_no_bound)
        for side in summary.side_usages:
            side_units = {**side.units, US_ONLY: units.get(US_ONLY, 0)}
            if not side.model:
                dollars += price.dollars(side.usage, tier, side_units)
            elif side_price := self._price_of(side.model) or self._default:
                dollars += side_price.dollars(side.usage, "", side_units)
            else:
                dollars += price.dollars(side.usage, "", side_units)  # It is a guess, and nearer than nothing.
                is_whole = False
        return Bill(dollars, is_whole) if dollars or is_whole else UNPRICED

    def _price_of_answer(self, named: str) -> tuple[Price | None, bool]:
        """The price for a reply that names this model, and whether that is more than a guess."""
        if not (named and self._follows_reply):
            return self.price, True
        if price := self._price_of(named):
            return price, True
        stem = _stem_of(named)
        if any(asked in stem or stem in asked for asked in self._stems):  # Such as a snapshot that is not yet listed.
            return self.price, True
        return self._default or self.price, self._default is not None

    def _price_of(self, model: str) -> Price | None:
        """Of a model that a reply has named."""
        if model not in self._named:
            if len(self._named) >= _NAMED_MODELS_MAX:
                self._named.clear()
            section = section_of(self._config.providers[self._provider], model)
            self._named[model] = self._stated(section.price) or self._listed(self._provider, model)
        return self._named[model]

    def _stated(self, section: schema.Price | None) -> Price | None:
        return policies.price(section, self._tier_factors) if section else None

    def _listed(self, provider: str, model: str) -> Price | None:
        entry = published_entry(self._config, provider, model)
        if entry is None:
            return None
        # A model's own factor for a tier comes before the published price, and that of `default_price` after it.
        as_published = entry.tiers - self._models_tiers
        factors = {tier: factor for tier, factor in self._tier_factors.items() if tier not in as_published}
        return prices.ListedPrice(entry, factors)


def _stem_of(model: str) -> str:
    """A model's name without its maker or its variant: `glm-5` of `z-ai/glm-5:nitro`."""
    return model.lower().rpartition("/")[2].partition(":")[0].removesuffix("-latest")
