"""Published prices and context sizes, from the data that ships with genai-prices. Nothing is downloaded."""

from datetime import UTC, datetime
from typing import Any

from swarmgate.core.prices import Price


def warm_up() -> None:
    """The first look-up loads all the data, which no call should wait for."""
    published("openai", "gpt-6-luna")


def published(price_list: str, model: str) -> tuple[Price | None, int | None]:
    """A model's price today, and its context window."""
    from genai_prices.data_snapshot import get_snapshot

    # Not `calc_price`: it remembers every name that it is asked about for ever, and callers can make names up.
    providers = get_snapshot().providers
    provider = next(provider for provider in providers if provider.id == price_list)
    if (found := provider.find_model(model, all_providers=providers)) is None:
        return None, None
    today = found.get_prices(datetime.now(UTC))
    rates = [getattr(today, f"{name}_mtok", None) for name in ("input", "output", "cache_read", "cache_write")]
    if rates[0] is None:
        return None, found.context_window
    rates = [rates[0], rates[1] or 0, *(rates[0] if rate is None else rate for rate in rates[2:])]
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())}, reverse=True)
    above = None
    for start in starts:
        above = start, _price(rates, start, above)
    return _price(rates, -1, above), found.context_window


def _price(rates: list[Any], start: int, above: tuple[int, Price] | None) -> Price:
    def at_start(rate: Any) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    fresh, output, cached, written = map(at_start, rates)
    return Price(fresh, output, cached, written, above)
