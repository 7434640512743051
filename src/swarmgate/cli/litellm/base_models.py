"""`base_model`, which names the real model behind a deployment that has a made-up name."""

from dataclasses import replace

from swarmgate.cli.litellm.figures import Figures, Stated
from swarmgate.cli.litellm.services import SERVICES, Service, split_model
from swarmgate.cli.litellm.settings import Setting
from swarmgate.core.cost import Usage
from swarmgate.dialects import prices
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.apis import APIS

_SAMPLE_TOKENS = 1000  # Few enough to be charged at the rates for short prompts.
_SAMPLES = {
    "input": Usage(_SAMPLE_TOKENS, 0),
    "output": Usage(0, _SAMPLE_TOKENS),
    "cached_input": Usage(_SAMPLE_TOKENS, 0, cached=_SAMPLE_TOKENS),
    "cache_write": Usage(_SAMPLE_TOKENS, 0, cache_written=_SAMPLE_TOKENS),
}


def with_base_model(figures: Figures, setting: Setting, service: Service, model: str) -> Figures:
    """Fills in what is published of the base model, where the item does not state it."""
    if setting.variable():
        setting.leave_out("A name in a variable cannot be looked up. Write it out.")
        return figures
    prefix, name = split_model(setting.text(), None)
    name = name.rpartition("/")[2]  # Azure's may have a zone in it, as in azure/eu/NAME.
    own_list = APIS[service.api].price_list
    makers_list = APIS[SERVICES[prefix].api].price_list if prefix in SERVICES else None
    found = (prices.published(price_list, name) for price_list in (own_list, makers_list) if price_list)
    published = next(filter(None, found), None)
    if published is None:
        setting.leave_out("The price list does not have this model. State the deployment's `price`.")
        return figures
    if name == model and own_list and prices.published(own_list, model):
        return figures  # The gateway looks this name up by itself.
    if not figures.price:
        setting.remark("Its price for short prompts is copied from today's price list, and will not follow changes.")
        figures = replace(figures, price=_rates(prices.ListedPrice(published, {}), setting))
    if not figures.context_window and published.model.context_window:
        figures = replace(figures, context_window=Stated(published.model.context_window, setting))
    abilities = abilities_of(name)
    return replace(figures, efforts=abilities.efforts) if abilities else figures


def _rates(price: prices.ListedPrice, setting: Setting) -> dict[str, Stated]:
    rates = {name: round(price.dollars(usage) * 1_000_000 / _SAMPLE_TOKENS, 6) for name, usage in _SAMPLES.items()}
    return {name: Stated(int(rate) if rate == int(rate) else rate, setting) for name, rate in rates.items()}
