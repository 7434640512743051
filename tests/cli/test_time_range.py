"""Dates as people type them."""

from datetime import UTC, datetime

import pytest

from swarmgate.cli.time_range import time_range
from swarmgate.store.ledger.snapshot import ALL_TIME


def at(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


NOW = at(2026, 12, 1, 9, 30)


def range_of(days=None, month=None, first=None, last=None):
    return time_range(NOW, days, month, first, last)


@pytest.mark.parametrize(
    "text", ["2026-11", " 2026/11 ", "11/2026", "Nov 2026", "NOVEMBER, 2026", "2026-nov", "last", "Last month"]
)
def test_a_month(text):
    assert range_of(month=text) == (at(2026, 11, 1), at(2026, 12, 1))


def test_a_month_may_end_a_year_or_have_a_leap_day():
    assert range_of(month="this") == (at(2026, 12, 1), at(2027, 1, 1))
    assert range_of(first="2028-2", last="2028-02") == (at(2028, 2, 1), at(2028, 3, 1))


@pytest.mark.parametrize(
    "text", ["2026-11-30", "2026/11/30", "2026.11.30", "20261130", "30 Nov 2026", "November 30th, 2026", "Yesterday"]
)
def test_a_day_is_included_at_either_end(text):
    assert range_of(first=text, last=text) == (at(2026, 11, 30), at(2026, 12, 1))


@pytest.mark.parametrize(
    "text",
    [
        "2026-11-30 9:00",
        "2026-11-30T09:00:00Z",
        "2026-11-30t09:00z",
        "2026-11-30 09:00 UTC",
        "2026-11-30T11:00:00+02:00",
        "2026-11-30 04:00:00 -0500",
        "30 Aug 2026 09:00",
        "yesterday 09:00",
    ],
)
def test_a_time_of_day_is_an_edge_itself(text):
    moment = at(2026, 8 if "Aug" in text else 11, 30, 9)
    assert range_of(first=text) == (moment, ALL_TIME.until)
    assert range_of(last=text) == (0, moment)


def test_any_number_of_days_and_any_year_can_be_given():
    assert range_of(days=1) == (NOW - 86_400, ALL_TIME.until)
    assert range_of(days=float("inf")) == range_of(first="0001-01-01", last="9999-12-31") == ALL_TIME


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"days": 7, "month": "2026-11"}, "--days and --month contradict"),
        ({"month": "2026-11", "last": "2026-11-05"}, "--month and --to contradict"),
        ({"first": "2026-11-05", "last": "2026-11-04"}, "--from 2026-11-05 is not before --to 2026-11-04"),
        ({"month": "2026-13"}, "'2026-13' is not a month"),
        ({"month": "2026-11-05"}, "is not a month"),
        ({"month": ""}, "is not a month"),
        ({"first": "03/11/2026"}, "does not show which number is the month"),
        ({"last": "2026-02-30"}, "--to: '2026-02-30' is not a date"),
        ({"last": "2026-02-03 25:00"}, "is not a date"),
        ({"first": "2026-02-03 9:00 pm"}, "is not a date"),
        ({"days": float("nan")}, "must be a number"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        range_of(**given)
