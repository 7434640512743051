"""Published prices and context sizes, from the data that ships with genai-prices. Nothing is downloaded."""

from datetime import UTC, datetime
from typing import Any

from swarmgate.core.prices import Price

_BELOW_ALL_TIERS = -1


def warm_up() -> None:
    """Load the data at the start. Otherwise the first look-up would, and a call would wait for it."""
    published("openai", "gpt-6-luna")


def published(price_list: str, model: str) -> tuple[Price | None, int | None]:
    """A model's price today, and its context window. Either is None if it is not published."""
    from genai_prices.data_snapshot import get_snapshot

    # We avoid `calc_price`, because it remembers every name that it is asked about, and callers can make names up.
    providers = get_snapshot().providers
    provider = next(provider for provider in providers if provider.id == price_list)
    listing = provider.find_model(model, all_providers=providers)
    if listing is None:
        return None, None
    return _price_of(listing.get_prices(datetime.now(UTC))), listing.context_window


def _price_of(listed: Any) -> Price | None:
    """Convert a price from genai-prices, where each rate is a number, or has tiers by the size of the input."""
    input_rate = getattr(listed, "input_mtok", None)
    if input_rate is None:
        return None
    cache_read_rate = getattr(listed, "cache_read_mtok", None)
    cache_write_rate = getattr(listed, "cache_write_mtok", None)
    rates = [
        input_rate,
        getattr(listed, "output_mtok", None) or 0,
        input_rate if cache_read_rate is None else cache_read_rate,
        input_rate if cache_write_rate is None else cache_write_rate,
    ]
    # Each tier's price points to the one above it, so the chain is built from the top down.
    tier_starts = {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    above = None
    for start in sorted(tier_starts, reverse=True):
        above = (start, _price_in_tier(rates, start, above))
    return _price_in_tier(rates, _BELOW_ALL_TIERS, above)


def _price_in_tier(rates: list[Any], start: int, above: tuple[int, Price] | None) -> Price:
    def in_tier(rate: Any) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    uncached_input, output, cached_input, cache_write = map(in_tier, rates)
    return Price(uncached_input, output, cached_input, cache_write, above)
