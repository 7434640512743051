"""Published prices, checked against genai-prices' own sums."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from swarmgate.core.cost import Usage
from swarmgate.core.prices import FILE_SEARCHES, HOUR_CACHE_WRITES, US_ONLY, WEB_SEARCHES
from swarmgate.dialects.prices import ListedPrice, Published, published

MAIN_LISTS = ("openai", "anthropic", "google", "aws", "azure", "deepseek", "groq", "mistral", "perplexity", "x-ai")
OTHER_MODELS = 100


def close_to(dollars):
    return pytest.approx(dollars, rel=1e-7, abs=1e-11)


def theirs(entry, usage, tier="", units=None):
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
        output_reasoning_tokens=usage.reasoning,
        **(units or {}),
    )
    context = {"service_tier": tier, "speed": tier}
    return float(entry.model.calc_price(counts, entry.provider, price_context=context).total_price)


def thresholds_of(model):
    rates = vars(model.get_prices(datetime.now(UTC))).values()
    return sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})


def tiers_of(model):
    conditions = [variant.when for variant in model.price_variants or ()]
    return ["", *sorted({when.get("service_tier") or when.get("speed") for when in conditions} - {None})]


def some_call(chance, input_tokens):
    def part_of(whole):
        return chance.choice((0, whole, chance.randint(0, whole)))

    cached = part_of(input_tokens)
    written = part_of(input_tokens - cached)
    output = part_of(128_000)
    units = {HOUR_CACHE_WRITES: part_of(written), WEB_SEARCHES: chance.choice((0, 0, 0, 3))}
    return Usage(input_tokens, output, cached, written, part_of(output)), chance.choice(({}, units))


def check_against_genai_prices(entry, chance):
    price = ListedPrice(entry, {})
    at_thresholds = [threshold + step for threshold in thresholds_of(entry.model) for step in (0, 1)]
    calls = [(tier, size) for tier in tiers_of(entry.model) for size in (0, chance.randint(1, 10**6), *at_thresholds)]
    for tier, input_tokens in chance.sample(calls, len(calls)):
        usage, units = some_call(chance, input_tokens)
        expected = theirs(entry, usage, tier, units)
        assert price.dollars(usage, tier, units) == close_to(expected), (entry.model.id, tier, usage, units)


def listed(price_list, model, **tier_factors):
    return ListedPrice(published(price_list, model), tier_factors)


@pytest.mark.parametrize("price_list", MAIN_LISTS)
def test_dollars_are_those_of_genai_prices_in_every_tier_and_on_both_sides_of_every_threshold(price_list):
    provider = next(each for each in get_snapshot().providers if each.id == price_list)
    chance = random.Random(price_list)
    assert provider.models
    for model in provider.models:
        check_against_genai_prices(Published(model, provider), chance)


def test_dollars_are_those_of_genai_prices_for_a_sample_of_the_other_lists():
    providers = [each for each in get_snapshot().providers if each.id not in MAIN_LISTS]
    chance = random.Random(1)
    for entry in chance.sample([Published(model, each) for each in providers for model in each.models], OTHER_MODELS):
        check_against_genai_prices(entry, chance)


def test_a_price_that_starts_while_the_gateway_runs_has_its_thresholds_and_its_searches(monkeypatch):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    tiered = types.TieredPrices(Decimal(1), [types.Tier(100, Decimal(3))])
    later = types.ModelPrice(input_mtok=tiered, web_searches_kcount=Decimal(10))
    schedules = [
        types.ConditionalPrice(prices=types.ModelPrice(input_mtok=Decimal(1))),
        types.ConditionalPrice(types.StartDateConstraint(tomorrow.date()), prices=later),
    ]
    model = types.ModelInfo("m", types.ClauseEquals("m"), prices=schedules)
    price = ListedPrice(Published(model, types.Provider("p", "P", "", models=[model])), {})
    monkeypatch.setattr(types.StartDateConstraint, "active", lambda constraint, now: True)
    assert price.dollars(Usage(10**6)) == close_to(3)
    assert price.dollars(Usage(10**6), "", {WEB_SEARCHES: 1}) == close_to(3.01)


def test_audio_that_must_partly_have_come_from_the_cache_keeps_its_price():
    entry = published("openai", "gpt-realtime")
    usage = Usage(1_000, 10, cached=600)
    expected = theirs(entry, usage, units={"input_audio_tokens": 800, "cache_audio_read_tokens": 400})
    assert ListedPrice(entry, {}).dollars(usage, "", {"input_audio_tokens": 800}) == close_to(expected)
    assert expected > theirs(entry, usage)


def test_details_that_exceed_their_totals_are_dropped_and_searches_are_not():
    entry = published("google", "gemini-2.5-flash")
    usage = Usage(100, 10)
    dollars = ListedPrice(entry, {}).dollars(usage, "", {"input_audio_tokens": 500, WEB_SEARCHES: 1})
    assert dollars == close_to(theirs(entry, usage, units={WEB_SEARCHES: 1}))


@pytest.mark.parametrize("units", [{}, {WEB_SEARCHES: 2}])
def test_factors_for_a_tier_and_a_place_apply_to_tokens_and_not_to_searches(units):
    price = listed("anthropic", "claude-opus-4-8", fast=3)
    tokens = price.dollars(Usage(1_000, 100))
    searches = price.dollars(Usage(), "", units)
    assert price.dollars(Usage(1_000, 100), "fast", units | {US_ONLY: 1}) == close_to(tokens * 3 * 1.1 + searches)


def test_a_tier_without_a_published_price_is_never_taken_to_be_cheaper():
    price = listed("mistral", "mistral-large")
    standard = price.dollars(Usage(1_000, 100))
    assert not price.knows_tier("flex")
    assert price.dollars(Usage(1_000, 100), "flex") == close_to(standard)
    assert price.dollars(Usage(1_000, 100), "priority") == close_to(2 * standard)


def test_a_price_tells_what_it_has_no_rate_for():
    assert not listed("openai", "whisper-1").covers({})
    assert listed("openai", "whisper-1").covers({"audio_seconds": 5})
    assert listed("anthropic", "claude-opus-4-8").leaves_out({FILE_SEARCHES: 1})
    assert not listed("anthropic", "claude-opus-4-8").leaves_out({WEB_SEARCHES: 1})
