"""Published prices and context sizes, from the data that ships with genai-prices. Nothing is downloaded."""

from typing import Any

from swarmgate.core.prices import Price


def warm_up() -> None:
    """The first look-up takes most of a second, which no call should wait for."""
    published("openai", "gpt-6-luna")


def published(price_list: str, model: str) -> tuple[Price | None, int | None]:
    """A model's price today, and its context window."""
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(input_tokens=1), model, provider_id=price_list)
    except LookupError:
        return None, None
    names = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
    rates = [getattr(found.model_price, name, None) for name in names]
    if rates[0] is None:
        return None, found.model.context_window
    rates = [rates[0], rates[1] or 0, *(rates[0] if rate is None else rate for rate in rates[2:])]
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())}, reverse=True)
    above = None
    for start in starts:
        above = start, _price(rates, start, above)
    return _price(rates, -1, above), found.model.context_window


def _price(rates: list[Any], start: int, above: tuple[int, Price] | None) -> Price:
    def at_start(rate: Any) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    fresh, output, cached, written = map(at_start, rates)
    return Price(fresh, output, cached, written, above)
