"""Dollars for what a call used."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Protocol

from msgspec import Struct

from swarmgate.core.cost import Usage

# Counts that are finer than `Usage`, or are not of tokens, under the names that genai-prices gives them.
Units = Mapping[str, float]
NO_UNITS: Units = MappingProxyType({})
HOUR_CACHE_WRITES = "cache_write_1h_tokens"
SHORT_CACHE_WRITES = "cache_write_5m_tokens"
WEB_SEARCHES = "web_searches"
FILE_SEARCHES = "storage_searches"
# These two are our own, and are 1 where they apply.
US_ONLY = "us_only"  # Anthropic kept the work in the United States.
UNCOUNTED_MEDIA = "uncounted_media"  # It made images, video or music, and reported no tokens for them.
FLEX = "flex"

_US_ONLY_FACTOR = 1.1
# For a tier whose price nobody has stated. No discount is assumed, since budgets must hold.
_ASSUMED_TIER_FACTORS = {"priority": 2.0, "fast": 2.0, "ultrafast": 6.0}


class Price(Protocol):
    """What one model costs: as the config states it, or as it is published."""

    def dollars(self, usage: Usage, tier: str = "", units: Units = NO_UNITS) -> float:
        """`tier` is the service tier, or is empty for the standard one."""

    def covers(self, units: Units) -> bool:
        """False for a model that is sold by something, such as seconds of audio, which is not among these units."""

    def leaves_out(self, units: Units) -> bool:
        """Whether these units have searches in them for which it has no rate, so that `dollars` is too low."""

    def knows_tier(self, tier: str) -> bool: ...


class StatedPrice(Struct, frozen=True):
    """A price from the config. Tokens are priced by the million, whatever their modality."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    hour_cache_write: float = 0.0
    web_search: float = 0.0
    per_call: float = 0.0
    tier_factors: Mapping[str, float] = {}

    def dollars(self, usage: Usage, tier: str = "", units: Units = NO_UNITS) -> float:
        fresh = max(0, usage.input - usage.cached - usage.cache_written)
        written_for_an_hour = min(usage.cache_written, units.get(HOUR_CACHE_WRITES, 0))
        writes = (usage.cache_written - written_for_an_hour) * self.cache_write
        writes += written_for_an_hour * self.hour_cache_write
        tokens = (fresh * self.input + usage.cached * self.cached_input + writes + usage.output * self.output) / 1e6
        searches = units.get(WEB_SEARCHES, 0) * self.web_search
        return (tokens * factor_of_place(units) + self.per_call) * factor_of_tier(tier, self.tier_factors) + searches

    def covers(self, units: Units) -> bool:
        is_free = not (self.input or self.output)
        return bool(self.per_call) or is_free or not units.get(UNCOUNTED_MEDIA)

    def leaves_out(self, units: Units) -> bool:
        return bool(units.get(FILE_SEARCHES))

    def knows_tier(self, tier: str) -> bool:
        return tier in self.tier_factors


class Bill(Struct, frozen=True, gc=False):
    """What one attempt cost."""

    dollars: float | None  # None if none of it could be priced.
    is_whole: bool = True


UNPRICED = Bill(None, is_whole=False)


def known_dollars(dollars: float, unpriced_calls: int) -> float | None:
    """None for a sum that has nothing in it but unpriced calls."""
    return None if unpriced_calls and not dollars else dollars


def factor_of_tier(tier: str, stated_factors: Mapping[str, float]) -> float:
    """A tier's price as a multiple of the standard one."""
    return stated_factors[tier] if tier in stated_factors else _ASSUMED_TIER_FACTORS.get(tier, 1.0)


def factor_of_place(units: Units) -> float:
    """What tokens cost where they were worked on, as a multiple of their usual price."""
    return _US_ONLY_FACTOR if units.get(US_ONLY) else 1.0
