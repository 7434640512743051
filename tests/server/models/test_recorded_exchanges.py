"""Real exchanges with ten providers, replayed in small pieces through a gateway."""

import asyncio

import pytest

from tests.support import exchanges
from tests.support.outside import public_data
from tests.support.reference_bills import NO_USAGE, UNEXPLAINED, compare, was_blocked

SIZES = dict(zip(exchanges.RECORDINGS, (320, 342), strict=True))


@pytest.fixture(scope="module", params=exchanges.RECORDINGS)
def replayed(request, tmp_path_factory):
    recorded = exchanges.load(public_data(request.param))
    assert len(recorded) == SIZES[request.param]
    return asyncio.run(exchanges.replay(recorded, tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="module")
def answers(replayed):
    """Each answered exchange's name, its record, and how its bill compares."""
    answered = [each for each in replayed if each.exchange.is_answered]
    assert len(answered) > 0.9 * len(replayed)
    return [(each.exchange.name, each.record, compare(each.exchange, each.record.dollars)) for each in answered]


def test_recorded_real_exchanges_pass_unchanged(replayed):
    assert {each.exchange.name: each.changes() for each in replayed if each.changes()} == {}


def test_each_that_generates_is_gated(replayed):
    assert [each.exchange.name for each in replayed if not (each.is_gated or each.exchange.only_counts)] == []


def test_usage_is_read_wherever_a_reply_has_it(answers):
    for name, record, comparison in answers:
        usage = record.usage
        read = None if usage.estimated else (usage.input, usage.output, usage.cached)
        assert record.outcome == "ok", name
        assert read == (None if NO_USAGE in comparison.differences else comparison.amended.tokens()), name


def test_dollars_are_those_of_genai_prices_or_differ_by_a_known_rule(answers):
    unexplained = {
        name: (record.dollars, comparison.amended.dollars())
        for name, record, comparison in answers
        if UNEXPLAINED in comparison.differences
    }
    assert unexplained == {}


def test_an_answer_has_a_price_above_zero_or_shows_as_unpriced(replayed):
    for each in replayed:
        if each.exchange.is_answered and not was_blocked(each.exchange):
            assert each.record.dollars != 0, each.exchange.name
            is_a_guess = each.record.usage.estimated and each.record.unpriced
            assert each.record.unpriced == (each.record.dollars is None) or is_a_guess, each.exchange.name


def test_a_bill_that_is_a_thousandth_too_high_is_not_explained(replayed):
    read = [each for each in replayed if each.exchange.is_answered and not each.record.usage.estimated]
    priced = [each for each in read if each.record.dollars]
    assert {compare(each.exchange, each.record.dollars * 1.001).differences for each in priced} == {(UNEXPLAINED,)}
