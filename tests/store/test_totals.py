"""The totals say what the calls said, in each database, while the calls' rows last and long after."""

import random
import time
from collections import Counter, defaultdict
from contextlib import closing

import pytest

from swarmgate.config import schema
from swarmgate.core.cost import Usage
from swarmgate.core.priority import PRIORITIES
from swarmgate.store.ledger import totals
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.series import series
from swarmgate.store.ledger.snapshot import ALL_TIME, Question, snapshot_of
from swarmgate.store.ledger.spend import spend_since
from swarmgate.store.ledger.sums import sums
from swarmgate.store.ledger.total_marks import Marks
from swarmgate.store.ledger.total_tables import DAY, DETAIL, HOUR, MINUTE, OTHER, TOTALS_TABLES
from tests.support.ledger_calls import NEW_YEAR, call_at, insert_rows, prune, write

KEEP_ALL = schema.Ledger(retention_days=10_000)
NAME_OF = {
    "kind": lambda call: call.kind,
    "team": lambda call: call.caller.team,
    "key": lambda call: call.caller.key,
    "agent": lambda call: call.caller.agent,
    "model": lambda call: call.served_by or call.asked,
    "deployment": lambda call: call.deployment,
    "priority": lambda call: str(call.priority),
    "day": lambda call: time.strftime("%Y-%m-%d", time.gmtime(call.started_at)),
    "month": lambda call: time.strftime("%Y-%m", time.gmtime(call.started_at)),
}


@pytest.fixture
def database(ledger_address, monkeypatch):
    monkeypatch.setattr(totals, "STEP_CALLS", 100)
    with closing(open_ledger(ledger_address, write=True)) as database:
        yield database


def random_call(rng, started_at):
    names = {"agent": rng.choice(["", "a", "b'; --"]), "team": rng.choice(["", "t"]), "key": rng.choice("klm")}
    fields = {"priority": rng.choice(PRIORITIES), "queued_seconds": rng.randrange(64) / 8, "model": rng.choice("xy")}
    if rng.random() < 0.2:
        fields |= {"outcome": rng.choice(["budget", "pruned"]), "attempts": 0, "served_by": "", "deployment": ""}
        return call_at(started_at, **names, **fields, usage=Usage(0, 0), dollars=None)
    return call_at(started_at, **names, **fields, dollars=rng.randrange(100) / 64, step=rng.randrange(2))


def count(database, rows):
    return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def added_by_hand(calls, by, since, until, where):
    groups = defaultdict(list)
    for call in calls:
        if since <= call.started_at < until and all(NAME_OF[name](call) == value for name, value in where.items()):
            groups[tuple(NAME_OF[name](call) for name in by)].append(call)
    return {
        names: (
            len(group),
            sum(call.outcome != "ok" for call in group),
            sum(call.step for call in group),
            sum(call.usage.input for call in group),
            sum(call.dollars or 0 for call in group),
            max(call.queued_seconds * 1000 for call in group),
        )
        for names, group in groups.items()
    }


def figures_in(grouped):
    return {
        names: (each.calls, each.failed, each.stepped, each.input_tokens, each.dollars, each.max_wait_ms)
        for names, each in grouped.groups.items()
    }


def random_time(rng, days):
    """Often on, or just before, the edge of a period."""
    span = rng.choice([1, MINUTE, HOUR, DAY])
    return NEW_YEAR + rng.randrange(days * DAY) // span * span - rng.choice([0, 0, 0.25])


@pytest.mark.parametrize("days", [1, 12, 150])
@pytest.mark.parametrize("settings", [KEEP_ALL, schema.Ledger(retention_days=5), schema.Ledger(max_rows=200)])
def test_any_sums_are_those_of_the_calls_in_the_range_that_they_state(database, ledger_address, days, settings):
    rng = random.Random(days)
    calls = [random_call(rng, at) for at in sorted(random_time(rng, days) for _ in range(550))]
    write(database, calls[:480])
    prune(database, NEW_YEAR + days * DAY, settings)
    write(database, calls[480:])  # These are too few to be totalled yet.
    for _ in range(30):
        by = rng.sample(list(NAME_OF), rng.randrange(4))
        where = rng.choice([{}, {}, {"team": "t"}, {"model": "x"}, {"key": "k", "agent": "b'; --"}])
        since, until = sorted([random_time(rng, days), random_time(rng, days)])
        grouped = sums([ledger_address], by, since, until, where=where)
        assert figures_in(grouped) == added_by_hand(calls, by, *grouped.time, where)
        assert grouped.is_widened == (grouped.time != (since, until))
        assert since - DAY < grouped.time.since <= since
        assert until <= grouped.time.until < until + DAY
        assert not (grouped.is_widened and settings is KEEP_ALL)


@pytest.mark.parametrize("length", [15 * MINUTE, HOUR, DAY, 7 * DAY, 30 * DAY, 396 * DAY])
def test_a_series_has_each_call_in_its_bucket(database, ledger_address, length):
    rng = random.Random(length)
    now = NEW_YEAR + 1234.5
    calls = [random_call(rng, at) for at in sorted(now - rng.random() * length for _ in range(250))]
    write(database, calls[:200])
    prune(database, now)
    write(database, calls[200:])
    assert 60 <= len(series(ledger_address, now - length, now).buckets) <= 201
    for where in ({}, {"team": "t"}, {"model": "x"}):
        seconds, buckets, *_ = series(ledger_address, now - length, now, **where)
        wanted = [call for call in calls if all(NAME_OF[name](call) == value for name, value in where.items())]
        assert sum(bucket.total.calls for bucket in buckets) == len(wanted)
        for bucket in buckets:
            inside = [call for call in wanted if 0 <= call.started_at - bucket.began_at < seconds]
            assert bucket.refusals == Counter(call.outcome for call in inside if call.outcome != "ok")
            waits = {name: each.wait_ms for name, each in bucket.by_priority.items()}
            assert waits == {
                str(one.priority): sum(call.queued_seconds * 1000 for call in inside if call.priority is one.priority)
                for one in inside
            }


@pytest.mark.parametrize("settings", [KEEP_ALL, schema.Ledger(retention_days=3)])
def test_a_series_adds_up_to_the_sums_of_its_range(database, ledger_address, settings):
    rng = random.Random(0)
    times = sorted(NEW_YEAR - 12 * DAY * rng.random() ** 2 for _ in range(400))
    write(database, [random_call(rng, at) for at in times])
    prune(database, NEW_YEAR, settings)
    for _ in range(40):
        grain = rng.choice([1, MINUTE, HOUR, DAY])
        until = rng.choice(times) // grain * grain
        since = rng.choice([0, *(until - length for length in (10 * MINUTE, 5 * HOUR, DAY, 9 * DAY, 362 * DAY))])
        where = rng.choice([{}, {"team": "t"}, {"model": "x"}])
        ends_now = rng.random() < 0.3
        found = series(ledger_address, since, NEW_YEAR if ends_now else until, ends_now=ends_now, **where)
        days = sums([ledger_address], ["day"], since, None if ends_now else until, where=where)
        assert sum(each.total.calls for each in found.buckets) == sum(each.calls for each in days.groups.values())
        assert (found.time.since, found.is_widened) == (days.time.since, days.is_widened)
        assert found.time.until == (NEW_YEAR if ends_now else days.time.until)
        assert since or found.bucket_seconds < DAY


def test_top_gives_the_dearest_and_says_that_there_are_more(database, ledger_address):
    write(database, [call_at(NEW_YEAR, agent=f"a{n}", dollars=n) for n in range(150)])
    top = sums([ledger_address], ["agent"], top=2)
    assert list(top.groups) == [("a149",), ("a148",)]
    assert top.has_more
    assert not sums([ledger_address], ["agent"], top=150).has_more


def test_a_day_is_reported_thirteen_months_after_its_calls_went_and_is_deleted_in_the_end(database, ledger_address):
    first_day = (NEW_YEAR, NEW_YEAR + DAY)
    for day in range(0, 35 + 397 + 1, 9):
        write(database, [call_at(NEW_YEAR + day * DAY + HOUR)])
        prune(database, NEW_YEAR + (day + 1) * DAY)
    assert count(database, "calls") == 4
    assert sums([ledger_address], ["team", "key"], *first_day).groups["search", "ci"].dollars == 0.25
    assert sums([ledger_address], ["team"]).groups["search",].calls == 49
    assert [each.calls for each in spend_since(ledger_address, NEW_YEAR, team="search")] == [49]
    prune(database, NEW_YEAR + 440 * DAY)
    assert sums([ledger_address], ["team"]).groups["search",].calls == 48
    prune(database, NEW_YEAR + 900 * DAY)
    assert [count(database, table.name) for table in TOTALS_TABLES] == [0] * len(TOTALS_TABLES)


def test_calls_count_once_though_the_ledger_was_emptied_between_them(database, ledger_address):
    for day in (0, 50, 100):
        write(database, [call_at(NEW_YEAR + day * DAY)] * 3)
        prune(database, NEW_YEAR + (day + 40) * DAY)
        assert count(database, "calls") == 0
    assert sums([ledger_address], []).groups[()].calls == 9


def test_a_gap_in_the_ids_loses_nothing(database, ledger_address):
    write(database, [call_at(NEW_YEAR)] * 3)
    database.execute("UPDATE calls SET id = id * 1000000")
    prune(database, NEW_YEAR + 40 * DAY)
    assert count(database, "calls") == 0
    assert sums([ledger_address], []).groups[()].calls == 3


def test_no_call_is_deleted_before_it_is_totalled(database, ledger_address):
    with database.transaction():
        insert_rows(database, [call_at(NEW_YEAR)] * 250)
    for left in (150, 50, 0):
        prune(database, NEW_YEAR + 40 * DAY, schema.Ledger(max_rows=1))
        assert count(database, "calls") == left
        assert sums([ledger_address], []).groups[()].calls == 250


@pytest.mark.parametrize("invented", ["agent", "model"])
def test_invented_names_are_bounded_and_cost_no_key_its_money(database, ledger_address, monkeypatch, invented):
    small_tables = [table._replace(rows_max=120 if table.rows_max else 0) for table in TOTALS_TABLES]
    monkeypatch.setattr(totals, "TOTALS_TABLES", small_tables)
    monkeypatch.setitem(totals.NAMES_KEPT, "agent", 50)
    flood = [call_at(NEW_YEAR, key="wild", **{invented: f"name-{n}"}) for n in range(799)]
    write(database, [call_at(NEW_YEAR, dollars=5), *flood])
    assert max(count(database, f"{table.name} WHERE span = {DAY}") for table in TOTALS_TABLES) <= 2 * 120
    assert {names: each.dollars for names, each in sums([ledger_address], ["key"]).groups.items()} == {
        ("wild",): 799 * 0.25,
        ("ci",): 5,
    }
    dearest = [(OTHER,), ({"agent": "reader", "model": "p/big"}[invented],)]
    assert list(sums([ledger_address], [invented], top=2).groups) == dearest
    assert len(sums([ledger_address], [invented]).groups) == 800
    prune(database, NEW_YEAR + 40 * DAY)
    write(database, [call_at(NEW_YEAR + DAY, **{invented: "next day"})])
    by_name = sums([ledger_address], [invented]).groups
    assert list(by_name)[:2] == dearest
    assert sum(each.calls for each in by_name.values()) == 801


def test_the_totals_go_on_after_the_calls_were_deleted_by_hand(database, ledger_address):
    write(database, [call_at(NEW_YEAR)] * 100)
    database.execute("DELETE FROM calls")
    write(database, [])
    write(database, [call_at(NEW_YEAR)] * 3)
    assert sums([ledger_address], []).groups[()].calls == 103


def test_huge_counts_and_names_do_not_stop_the_totals(database, ledger_address):
    rng = random.Random(0)
    name = "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(3000))
    write(database, [call_at(NEW_YEAR, agent=name, model=name, usage=Usage(2**62, 2**62))] * 100)
    assert count(database, "totals") == 1
    assert sums([ledger_address], []).groups[()].input_tokens == 100 * 2**62


def test_spend_counts_the_calls_that_a_budget_is_charged(database, ledger_address):
    free = {"usage": Usage(0, 0), "dollars": None}
    write(
        database,
        [
            call_at(NEW_YEAR - 1),
            call_at(NEW_YEAR, attempts=2),
            call_at(NEW_YEAR + HOUR, outcome="broken"),
            call_at(NEW_YEAR, outcome="rejected", **free),
            call_at(NEW_YEAR, outcome="budget", attempts=0, **free),
            call_at(NEW_YEAR, kind="tool", model="db", outcome="rejected", **free),
            call_at(NEW_YEAR, kind="tool", model="db", outcome="unreached", **free),
            call_at(NEW_YEAR, kind="agent", model="work", outcome="error", **free),
            call_at(NEW_YEAR, kind="agent", model="work", outcome="unavailable", served_by="", **free),
            call_at(NEW_YEAR, key="other", team="ads"),
        ],
    )
    assert [each.calls for each in spend_since(ledger_address, NEW_YEAR + HOUR)] == [1]
    for _ in ("from the calls", "from the totals"):
        assert sorted(spend_since(ledger_address, NEW_YEAR, key="ci")) == [
            ("agent", "search", "ci", "reader", "work", "standard", 1, 0, 0),
            ("model", "search", "ci", "reader", "p/big", "standard", 2, 220, 0.5),
            ("tool", "search", "ci", "reader", "db", "standard", 1, 0, 0),
        ]
        prune(database, NEW_YEAR + 40 * DAY)


def test_another_ledgers_totals_are_carried_over_and_nothing_counts_twice(database, ledger_address, tmp_path):
    rng = random.Random(1)
    theirs = [random_call(rng, NEW_YEAR + number * 4 * HOUR) for number in range(360)]
    ours = [random_call(rng, NEW_YEAR + number * DAY) for number in range(30)]
    write(database, ours)
    with closing(open_ledger(tmp_path / "source", write=True)) as source:
        write(source, theirs[:340])
        prune(source, NEW_YEAR + 60 * DAY)
        with database.transaction():
            with totals.already_totalled(database):
                insert_rows(database, theirs[340 - count(source, "calls") : 340])
            for table in TOTALS_TABLES:
                rows = source.execute(f"SELECT {', '.join(table.columns)} FROM {table.name}").fetchall()
                totals.add_rows(database, table, rows)
            Marks(database).note_deletions_of(Marks(source))
    write(database, theirs[340:])
    for by in (["day", "key"], ["team"], ["model"]):
        grouped = sums([ledger_address], by, NEW_YEAR + 90)
        assert grouped.is_widened
        assert figures_in(grouped) == added_by_hand(ours + theirs, by, *grouped.time, {})


def test_a_reader_counts_a_call_once_though_it_is_totalled_meanwhile(database, ledger_address):
    write(database, [call_at(NEW_YEAR)] * 3)
    with snapshot_of(ledger_address) as snapshot:
        prune(database, NEW_YEAR)
        ((calls, *_),) = snapshot.rows(Question(DETAIL, ()), ALL_TIME)
    assert calls == 3


def test_an_open_connection_can_be_asked_again_and_sees_new_calls(database):
    for calls in (1, 2):
        write(database, [call_at(NEW_YEAR)])
        assert sums([database], []).groups[()].calls == calls
