"""The data of the dashboard's history, over HTTP and from each database."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest

from swarmgate.server.dashboard.history import reader, routes
from swarmgate.server.dashboard.history.parameters import Parameters
from swarmgate.store.ledger.call_indexes import BLOCK_CALLS
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.total_tables import DAY, HOUR
from swarmgate.telemetry.stories import story_of
from tests.support.history import fill_past
from tests.support.ledger_calls import NEW_YEAR, call_at, write
from tests.support.outside import ROOT, free_port
from tests.support.running import until

VIEWS = ["timeline", "spend", "quality", "calls"]
ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2e9) SELECT count(*) FROM n"


def ask(gateway, view, headers=None, **query):
    return gateway.get(f"/_dashboard/history/{view}?{urlencode(query)}", **headers or {})


async def answer(gateway, view, **query):
    got = await ask(gateway, view, **query)
    assert got.status == 200, got.body
    return got.json


@pytest.fixture
async def gateway(start, ledger_address, ledger_settings):
    fill_past(ledger_address)
    return await start(**ledger_settings)


async def test_a_call_is_found_by_its_id_and_tells_the_story_that_it_told_live(start, ledger_settings):
    gateway = await start({"price": {"input": 2, "output": 10}}, **ledger_settings)
    call_id = (await gateway.chat(agent="reviewer", task="pr-7/tests", priority="critical"))["call"]

    async def found():
        return (await answer(gateway, "calls", q=f" {call_id.upper()}\n", range="last-month"))["calls"]

    await until(found)
    [call] = await found()
    assert (call["id"], call["agent"], call["task"]) == (call_id, "reviewer", "pr-7/tests")
    assert (await answer(gateway, "call", call=call_id))["story"] == story_of(await gateway.record())
    assert (await ask(gateway, "call", call="0" * 24)).status == 404


async def test_calls_are_searched_sorted_and_paged(gateway):
    first = await answer(gateway, "calls", range="7d", q="CODER  big", sort="dollars")
    second = await answer(gateway, "calls", range="7d", q="coder big", sort="dollars", after=first["next_after"])
    assert [call["dollars"] for call in first["calls"] + second["calls"]] == [n / 10 for n in range(60, 0, -1)]
    assert second["next_after"] is None
    [refused] = (await answer(gateway, "calls", outcome="refused"))["calls"]
    assert "The budget of team ads is spent" in " ".join((await answer(gateway, "call", call=refused["id"]))["story"])


async def test_the_writer_summarises_the_calls_of_an_old_ledger(start, ledger_address, ledger_settings):
    with closing(open_ledger(ledger_address, write=True)) as database:
        write(database, [call_at(time.time())] * BLOCK_CALLS)
        await start(**ledger_settings)
        await until(lambda: database.execute("SELECT count(*) FROM call_blocks").fetchone()[0] == 1)


async def test_the_timeline_has_waits_pressure_steps_and_refusals_where_they_happened(gateway):
    timeline = await answer(gateway, "timeline", range="6h")
    [stepped] = [bucket for bucket in timeline["buckets"] if bucket["stepped"]]
    assert stepped["wait_seconds_by_priority"] == {"trivial": 4}
    assert stepped["max_pressure"] == 0.9
    assert time.time() - stepped["began_at"] == pytest.approx(2 * HOUR, abs=600)
    assert [bucket["refusals"] for bucket in timeline["buckets"] if bucket["refusals"]] == [{"budget": 1}]
    assert (await answer(gateway, "timeline", range="7d", team="search"))["total"]["calls"] == 60


async def test_spend_adds_up_alike_by_each_group_and_within_one(gateway):
    for by in ("team", "agent", "model", "day"):
        spend = await answer(gateway, "spend", by=by)
        assert sum(group["dollars"] for group in spend["groups"]) == pytest.approx(184.5)
        assert sum(spend["days"].values()) == pytest.approx(spend["total"]["dollars"])
        for group, charted in zip(spend["groups"], spend["dearest"], strict=False):
            assert sum(charted["days"].values()) == pytest.approx(group["dollars"])
    within = await answer(gateway, "spend", by="key", team="ads")
    assert [(group["name"], group["dollars"]) for group in within["groups"]] == [("ads-prod", 0.5)]
    assert (await answer(gateway, "spend", team="(none)"))["total"]["dollars"] == 1


async def test_a_format_1_ledger_shows_in_every_view_and_each_call_has_a_story(start, tmp_path):
    shutil.copy(ROOT / "tests/formats/1" / FILE_NAME, tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        (count,) = database.execute("SELECT count(*) FROM calls").fetchone()
    gateway = await start(ledger={"retention_days": 36_500})
    views = {view: await answer(gateway, view, **{"from": "2020-01-01"}) for view in VIEWS}
    assert views["spend"]["total"]["calls"] == views["timeline"]["total"]["calls"] == count
    assert len(views["calls"]["calls"]) == count
    for call in views["calls"]["calls"]:
        story = " ".join((await answer(gateway, "call", call=call["id"]))["story"])
        assert story.startswith(f"It ran as {call['priority']}")
        assert "None" not in story


@pytest.mark.parametrize(
    ("query", "since", "until"),
    [
        ({"range": " 2H "}, 10 * HOUR, 12 * HOUR),
        ({"range": "2d"}, -DAY, 12 * HOUR),
        ({"range": "this-month"}, 0, 12 * HOUR),
        ({"range": "last-month"}, -31 * DAY, 0),
        ({"range": "1h", "from": "2025-12-31", "to": "2025-12-31"}, -DAY, 0),
        ({"from": "2026-01-01 03:00"}, 3 * HOUR, 12 * HOUR),
        ({"from": "2026-01-01T03:00 02:00", "to": "2026-01-01t04:00z"}, HOUR, 4 * HOUR),
    ],
)
def test_a_range_is_read_as_people_write_it(query, since, until):
    assert Parameters(query, NEW_YEAR + 12 * HOUR).range("24h")[:2] == (NEW_YEAR + since, NEW_YEAR + until)


async def test_a_bad_parameter_is_named(start):
    gateway = await start()
    for view, name, value in [
        ("timeline", "range", "a while"),
        ("timeline", "from", "yesterday"),
        ("timeline", "from", "9999-01-01"),
        ("quality", "to", "2026-02-30"),
        ("spend", "by", "colour"),
        ("spend", "team", "a\0b"),
        ("calls", "q", "x" * 1_001),
        ("calls", "q", "a b c d e f g h i"),
        ("calls", "sort", "id; --"),
        ("calls", "outcome", "fine"),
        ("calls", "after", "nan_1"),
        ("calls", "after", f"1_{'9' * 30}"),
        ("call", "call", "17"),
    ]:
        got = await ask(gateway, view, **{name: value})
        assert got.status == 400, (name, value)
        assert f"`{name}`" in got.message
    assert (await ask(gateway, "nothing")).status == 404


async def test_the_widest_and_the_emptiest_ranges_have_answers(gateway):
    for view in VIEWS:
        await answer(gateway, view, **{"from": "0001-01-01", "to": "9999-12-31"})
        await answer(gateway, view, to="1970-01-01T00:00:01")
        await answer(gateway, view, **{"from": "1900-01-01", "to": "1901-01-01"})
        await answer(gateway, view, range="9999d")


async def test_the_history_needs_a_key_that_may_read(start):
    keys = [{"name": "viewer", "key": "reads", "scopes": ["read"]}, {"name": "bot", "key": "calls", "scopes": ["call"]}]
    gateway = await start(keys=keys)
    statuses = [(await ask(gateway, "spend", {"key": key})).status for key in (None, "calls", "reads")]
    assert statuses == [401, 403, 200]


async def test_a_ledger_that_is_away_is_named_without_its_password(start):
    gateway = await start(ledger={"url": f"postgresql://test:hunter2@127.0.0.1:{free_port()}/away"})
    got = await ask(gateway, "calls")
    assert got.status == 503
    assert "The ledger cannot be read" in got.message
    assert "hunter2" not in got.message


@pytest.fixture
def endless(monkeypatch):
    """Adds a view whose statement takes many minutes. Gives the list of those that are running."""
    running = []

    def read(database):
        running.append(database)
        try:
            return {"count": database.execute(ENDLESS).fetchone()}
        finally:
            running.remove(database)

    monkeypatch.setitem(routes._VIEWS, "endless", lambda parameters: read)
    return running


async def test_few_reads_run_at_once_and_each_stops_when_its_viewer_leaves(gateway, endless, monkeypatch):
    monkeypatch.setattr(reader, "READS_MAX", reader.READS_AT_ONCE + 1)
    monkeypatch.setattr(reader, "READ_SECONDS_MAX", 3_600)
    viewers = [gateway.later(ask(gateway, "endless")) for _ in range(reader.READS_MAX + 1)]
    refused = await next(asyncio.as_completed(viewers))
    assert refused.status == 503
    assert "Too many views" in refused.message
    await until(lambda: len(endless) == reader.READS_AT_ONCE)
    assert (await gateway.chat()).status == 200
    assert len(endless) == reader.READS_AT_ONCE

    for viewer in viewers:
        viewer.cancel()
    await until(lambda: not endless)
    await answer(gateway, "calls")


async def test_a_read_that_takes_too_long_is_stopped(gateway, endless, monkeypatch):
    monkeypatch.setattr(reader, "READ_SECONDS_MAX", 0.3)
    got = await ask(gateway, "endless")
    assert got.status == 504
    assert "did not answer in 0.3 s" in got.message
    await until(lambda: not endless)
