"""Published prices and context sizes, from the data that ships with genai-prices. Nothing is downloaded.

Loading that data takes most of a second, so genai-prices is imported only by the functions that need it.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from swarmgate.core.cost import Usage
from swarmgate.core.prices import (
    FILE_SEARCHES,
    HOUR_CACHE_WRITES,
    NO_UNITS,
    UNCOUNTED_MEDIA,
    WEB_SEARCHES,
    Units,
    factor_of_place,
    factor_of_tier,
)

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_LOOKUPS_KEPT = 1024  # Callers can make names up.
_PRICE_PERIOD_SECONDS = 1800  # Listed prices change at midnight, or on the half hour.
_FORMULAS_MAX = 64
_MODALITIES = ("audio", "image", "video")
# The counts that nearly every call is priced by, in a usage where each can grow by one and the whole stays valid.
_SAMPLE = {
    "input_tokens": 8,
    "cache_read_tokens": 1,
    "cache_write_tokens": 3,
    HOUR_CACHE_WRITES: 1,
    "output_tokens": 2,
    "output_reasoning_tokens": 1,
}


class Published(NamedTuple):
    """A model's entry in the price list, and the provider that lists it."""

    model: "ModelInfo"
    provider: "Provider"

    @property
    def tiers(self) -> set[str]:
        """The service tiers that have prices of their own."""
        conditions = [variant.when for variant in self.model.price_variants or ()]
        return {when[key] for when in conditions for key in ("service_tier", "speed") if key in when}


def warm_up() -> None:
    """Load the data at the start. Otherwise the first look-up would, and a call would wait for it."""
    published("openai", "gpt-6-luna")


def price_lists() -> list[str]:
    return [provider.id for provider in _providers()]


@lru_cache(maxsize=_LOOKUPS_KEPT)
def price_list_at(url: str) -> str | None:
    """The price list of the service at this URL."""
    return next((provider.id for provider in _providers() if re.match(provider.api_pattern, f"{url}/")), None)


@lru_cache(maxsize=_LOOKUPS_KEPT)
def published(price_list: str, model: str) -> Published | None:
    """None if that list does not have the model."""
    # We avoid the library's `calc_price`, because it remembers every name that it is asked about.
    providers = _providers()
    provider = next((each for each in providers if each.id == price_list), None)
    entry = provider.find_model(model, all_providers=providers) if provider else None
    if entry is None:
        return None
    # A cloud's list falls back on the maker's. Only the list that has the entry would apply its service tiers.
    lister = next(each for each in providers if any(entry is listed for listed in each.models))
    return Published(entry, lister)


def _providers() -> "list[Provider]":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


class _Formula(NamedTuple):
    """What genai-prices charges for `sample`, and for one more of each of its counts."""

    sample: dict[str, int]
    dollars: float
    slopes: dict[str, float]

    def at(self, counts: Mapping[str, float]) -> float:
        extra = sum([slope * (counts[name] - self.sample[name]) for name, slope in self.slopes.items()])
        return max(0.0, round(self.dollars + extra, 12))


class ListedPrice:
    """A published price. Every sum is genai-prices' own, on the call's whole usage.

    One sum takes it 200 µs, which would add a quarter to the CPU of a small call. Between two thresholds of long
    context a price is linear, so its answers for a sample are extended to the calls that have only the usual counts.

    A tier in `tier_factors` costs that multiple of the standard price, even if it has a published one.
    """

    def __init__(self, listed: Published, tier_factors: Mapping[str, float]) -> None:
        from genai_prices.data_units import unit_data

        self._listed = listed
        self._tier_factors = tier_factors
        self._listed_tiers = listed.tiers - tier_factors.keys()
        # Prices that start on a later day count too, since a gateway may still be running then.
        standard = listed.model.prices
        schedules = [each.prices for each in standard] if isinstance(standard, list) else [standard]
        schedules += [each.prices for each in listed.model.price_variants or ()]
        rates = [(key, rate) for schedule in schedules for key, rate in vars(schedule).items() if rate is not None]
        priced_keys = {key for key, _ in rates}
        self._priced_units = {name for name, unit in unit_data.items() if unit.get("price_key") in priced_keys}
        self._rare_units = self._priced_units - _SAMPLE.keys() - {"requests"}
        self._thresholds = sorted({tier.start for _, rate in rates for tier in getattr(rate, "tiers", ())})
        self._formulas: dict[tuple[str, int, float], _Formula] = {}

    def dollars(self, usage: Usage, tier: str = "", units: Units = NO_UNITS) -> float:
        counts = _counts_of(usage, units)
        if not units:
            return self._formula(tier, usage.input).at(counts)
        rare = {name: count for name, count in units.items() if count and name in self._rare_units}
        factor = factor_of_place(units)
        if not rare:
            return self._formula(tier, usage.input).at(counts) * factor
        counts = dict.fromkeys(self._rare_units, 0.0) | counts
        try:
            return self._sum(_with_cached_media(counts | rare), tier, factor)
        except ValueError:
            # The provider's details add up to more than its totals, so its tokens are priced by the totals.
            not_tokens = {name: count for name, count in rare.items() if not name.endswith("_tokens")}
            return self._sum(counts | not_tokens, tier, factor)

    def covers(self, units: Units) -> bool:
        if units.get(UNCOUNTED_MEDIA):
            return "requests" in self._priced_units
        return "input_tokens" in self._priced_units or not self._priced_units or not self._rare_units.isdisjoint(units)

    def leaves_out(self, units: Units) -> bool:
        return any(units.get(name) and name not in self._priced_units for name in (WEB_SEARCHES, FILE_SEARCHES))

    def knows_tier(self, tier: str) -> bool:
        return tier in self._listed_tiers or tier in self._tier_factors

    def _formula(self, tier: str, input_tokens: int) -> _Formula:
        thresholds_passed = bisect_left(self._thresholds, input_tokens)
        key = (tier, thresholds_passed, time.time() // _PRICE_PERIOD_SECONDS)
        if formula := self._formulas.get(key):
            return formula
        sample = dict(_SAMPLE)
        sample["input_tokens"] += self._thresholds[thresholds_passed - 1] if thresholds_passed else 0
        dollars = self._sum(sample, tier)
        grown = {name: sample | {name: sample[name] + 1} for name in sample if name in self._priced_units}
        slopes = {name: round(self._sum(counts, tier) - dollars, 14) for name, counts in grown.items()}
        if len(self._formulas) >= _FORMULAS_MAX:
            self._formulas.clear()
        self._formulas[key] = _Formula(sample, dollars, slopes)
        return self._formulas[key]

    def _sum(self, counts: Mapping[str, float], tier: str, factor_of_tokens: float = 1.0) -> float:
        """Raises ValueError for counts that contradict each other."""
        import genai_prices

        is_listed = tier in self._listed_tiers
        context = {"service_tier": tier, "speed": tier} if is_listed else None
        model, provider = self._listed
        calculation = model.calc_price(genai_prices.Usage(**counts), provider, price_context=context)
        if not is_listed:
            factor_of_tokens *= factor_of_tier(tier, self._tier_factors)
        of_tokens = float(calculation.input_price + calculation.output_price)
        return float(calculation.total_price) + of_tokens * (factor_of_tokens - 1)


def _with_cached_media(counts: dict[str, float]) -> dict[str, float]:
    """OpenAI counts audio and cache reads, but not the tokens that are both. We assume the fewest that fit."""
    uncached = {
        f"cache_{each}_read_tokens": counts.get(f"input_{each}_tokens", 0) - counts.get(f"cache_{each}_read_tokens", 0)
        for each in _MODALITIES
    }
    room = counts["input_tokens"] - counts["cache_read_tokens"] - counts["cache_write_tokens"]
    excess = sum(uncached.values()) - room
    for name, count in uncached.items():
        if excess > 0 and name in counts:
            counts[name] += min(count, excess)
            excess -= count
    return counts


def _counts_of(usage: Usage, units: Units) -> dict[str, float]:
    """No part is allowed to exceed its whole."""
    read = min(usage.cached, usage.input)
    written = min(usage.cache_written, usage.input - read)
    return {
        "input_tokens": usage.input,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        HOUR_CACHE_WRITES: min(written, units.get(HOUR_CACHE_WRITES, 0)),
        "output_tokens": usage.output,
        "output_reasoning_tokens": min(usage.reasoning, usage.output),
    }
