import csv
import json
import math
import random
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import islice

import pytest

from swarmgate.config import schema
from swarmgate.core.quality.outcomes import Group, Outcome
from swarmgate.core.record import Caller
from swarmgate.sim.replay import recordings
from swarmgate.store.ledger import batches, outcomes, sqlite, totals, writer
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import DATABASE_ERRORS, open_ledger, rows
from swarmgate.store.ledger.learned_limits import LearnedLimit
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.tables import FEEDBACK, INSERT_CALL, LIMITS, row_of
from swarmgate.store.ledger.writer import Ledger
from tests.support.ledgers import agents_in, call, pot, restored_from, running, write
from tests.support.processes import swarmgate
from tests.support.replays import answered
from tests.support.running import until


def test_report_adds_up_several_ledgers_in_each_form(tmp_path):
    write(tmp_path / "one" / FILE_NAME, call(dollars=1.0, queued_seconds=1), call("=cmd()[bold]", dollars=0.25))
    write(tmp_path / "two" / FILE_NAME, call(dollars=0.5, dollars_saved=2.0, step=1, queued_seconds=3))
    folders = (tmp_path / "one", tmp_path / "two")
    line = json.loads(swarmgate("report", *folders, "--json").stdout)[0]
    assert line["agent"] == "a"
    assert line["calls"] == 2
    assert line["dollars"] == 1.5
    assert line["stepped_share"] == 0.5
    assert line["estimated_dollars_saved"] == 2
    assert line["mean_wait_ms"] == 2000
    assert line["max_wait_ms"] == 3000
    rows = csv.reader(swarmgate("report", *folders, "--csv").stdout.splitlines())
    assert [row[0] for row in rows] == ["agent", "a", "'=cmd()[bold]"]
    shown = swarmgate("report", *folders).stdout
    assert "Saved (estimate)" in shown
    assert "=cmd()[bold]" in shown


@pytest.mark.parametrize(
    ("settings", "kept"), [({"retention_days": 7}, ["new", "newer"]), ({"max_rows": 1}, ["newer"])]
)
def test_old_rows_go(ledger_address, settings, kept):
    write(ledger_address, call("old", days_ago=8), call("new"), call("newer"), **settings)
    assert agents_in(ledger_address) == kept


def test_a_ledger_from_a_newer_release_is_left_alone(ledger_address):
    with closing(open_ledger(ledger_address, write=True)) as database:
        in_sqlite = database.dialect == "sqlite"
        database.execute("PRAGMA user_version = 99" if in_sqlite else "UPDATE ledger_format SET version = 99")
    with pytest.raises(LedgerError, match="newer Swarmgate"):
        open_ledger(ledger_address, write=True)


@pytest.mark.parametrize("trouble", ["locked", "full"])
async def test_a_locked_or_full_disk_fails_no_call_shows_in_status_and_loses_no_row(
    start, tmp_path, monkeypatch, trouble
):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.2)
    gateway = await start()
    ledger = gateway.node.ledger
    other = sqlite3.connect(tmp_path / FILE_NAME, isolation_level=None)
    if trouble == "locked":
        other.execute("BEGIN IMMEDIATE")
    else:
        ledger._database.execute("PRAGMA max_page_count = 1")
    assert {(await gateway.chat(agent="x" * 200)).status for _ in range(50)} == {200}
    await until(lambda: ledger.error)
    assert trouble in (await gateway.status())["ledger"]["error"]
    other.close()
    ledger._database.execute("PRAGMA max_page_count = 100000")
    await until(lambda: not ledger.error and len(agents_in(tmp_path)) == 50)


@pytest.mark.parametrize(
    "fields",
    [{"asked_cap": 2**64}, {"asked": "\ud800"}, {"effort": object()}, {"started_at": math.nan}, {"usage": None}],
    ids=["over 64 bits", "not Unicode", "no SQL type", "against a constraint", "no row can be made"],
)
async def test_an_unwritable_row_is_logged_and_counted_and_loses_no_other(stack, ledger_address, caplog, fields):
    ledger = Ledger(ledger_address, schema.Ledger())
    unwritable = call("unwritable")
    for name, value in fields.items():
        setattr(unwritable, name, value)
    for record in (*[call("before")] * 200, unwritable, call("after")):
        ledger.add(record)
    ledger.start()
    stack.callback(ledger.stop)
    await until(lambda: ledger.rows_dropped)
    ledger.add(call("later"))
    await until(lambda: "later" in agents_in(ledger_address))
    assert agents_in(ledger_address) == [*["before"] * 200, "after", "later"]
    assert ledger.rows_dropped == 1
    assert ledger.error is None
    assert caplog.text.count("dropped 1 of its rows") == 1


def test_a_nul_or_a_nan_costs_no_row_and_spoils_no_sum(ledger_address):
    write(ledger_address, call("a\0b", dollars=1.0), call("100%s ?", dollars=math.nan))
    assert list(rows([ledger_address], "SELECT count(*), sum(dollars) FROM calls")) == [(2, 1.0)]
    query = "SELECT count(*), '100%?' FROM calls WHERE agent IN (?, ?)"
    assert list(rows([ledger_address], query, ["a\0b", "100%s ?"])) == [(2, "100%?")]


def test_awkward_values_are_read_as_they_were_written(ledger_address):
    record = call(
        '"\\u0000\\\n\N{HONEYBEE}', dollars=0.1 + 0.2, pressure=1e-300, request_hash=2**63 - 1, asked_cap=100.0
    )
    write(ledger_address, record, call("\\\0"))
    first, _ = rows([ledger_address], f"SELECT {', '.join(INSERT_CALL.columns)} FROM calls ORDER BY id")
    assert first == row_of(record)


def test_a_name_that_is_too_long_for_an_index_loses_no_other_row(ledger_address):
    long_name = call("long")
    long_name.caller = Caller(agent="long", task=random.Random(1).randbytes(10_000).hex())
    write(ledger_address, call("before"), long_name, call("after"))
    assert {"before", "after"} <= set(agents_in(ledger_address))


def test_unwritable_spend_or_feedback_loses_no_other(ledger_address):
    ledger = Ledger(ledger_address, schema.Ledger())
    ledger.add_spend([(pot("before"), 1.0), (pot("unwritable"), math.nan), (pot("after"), 2.0), (pot("before"), 3.0)])
    ledger.keep_feedback("\ud800", b"unwritable")
    ledger.keep_feedback("reader", b"vectors")
    ledger.start()
    ledger.stop()
    spend, feedback = restored_from(ledger_address)
    assert spend == {"before": 4.0, "after": 2.0}
    assert feedback == {"reader": b"vectors"}
    assert ledger.rows_dropped == 2


def test_a_row_that_was_held_up_does_not_replace_a_later_one(ledger_address):
    for row in [("reader", 2.0, b"later"), ("reader", 1.0, b"held up")]:
        with running(ledger_address) as ledger:
            ledger.keep(FEEDBACK, row)
    assert restored_from(ledger_address)[1] == {"reader": b"later"}


async def test_an_unexpected_error_is_logged_and_shown_and_costs_no_row(stack, ledger_address, caplog, monkeypatch):
    write(ledger_address, call("first"))
    ledger = stack.enter_context(running(ledger_address, max_rows=2))
    with monkeypatch.context() as patch:
        patch.setattr(totals, "catch_up", lambda database: 1 / 0)
        ledger.add(call("held back"))
        await until(lambda: ledger.error)
    await until(lambda: ledger.error is None and len(agents_in(ledger_address)) > 1)
    assert list(rows([ledger_address], "SELECT id, agent FROM calls ORDER BY id")) == [(1, "first"), (2, "held back")]
    assert "ZeroDivisionError" in caplog.text


async def test_the_backlog_for_a_disk_that_refuses_it_keeps_only_the_newest(stack, tmp_path, monkeypatch):
    for limit in ("BACKLOG_MAX", "BACKLOG_POTS_MAX"):
        monkeypatch.setattr(batches, limit, 2)
    monkeypatch.setattr(writer, "FEEDBACK", FEEDBACK._replace(rows_max=2))
    folder = tmp_path / "data"
    folder.write_text("A file is where the folder should be.")
    ledger = Ledger(folder / FILE_NAME, schema.Ledger())
    for name in "abc":
        ledger.add(call(name))
        ledger.add_spend([(pot(name), 1.0)])
        ledger.keep_feedback(name, b"vectors")
    ledger.start()
    stack.callback(ledger.stop)
    await until(lambda: ledger.rows_dropped == 2)
    folder.unlink()
    await until(lambda: ledger.error is None)
    spend, feedback = restored_from(folder / FILE_NAME)
    assert agents_in(folder) == ["b", "c"]
    assert spend.keys() == {"b", "c"}
    assert feedback.keys() == {"b", "c"}


def test_workers_that_start_together_on_a_new_ledger_write_it_all_and_log_nothing(ledger_address, caplog, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 20)
    monkeypatch.setattr(writer, "START_SECONDS", 60)
    together = threading.Barrier(6)

    def work(name):
        together.wait()
        with running(ledger_address) as ledger:
            for _ in range(100):
                ledger.add(call(name))
                ledger.add_spend([(pot("shared"), 1.0)])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, "abcdef"))
    assert caplog.text == ""
    assert Counter(agents_in(ledger_address)) == dict.fromkeys("abcdef", 100)
    assert restored_from(ledger_address)[0] == {"shared": 600.0}


def test_a_long_result_is_streamed_and_can_be_left_half_read(ledger_address):
    many = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) SELECT i FROM n"
    with closing(open_ledger(ledger_address, write=True)) as database:
        with closing(database.stream(many, [10**12])) as endless:
            assert list(islice(endless, 2_500))[-1] == (2_500,)
        assert len(list(database.stream(many, [2_500]))) == 2_500


def test_another_thread_can_interrupt_a_statement(ledger_address):
    endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    with closing(open_ledger(ledger_address, write=True)) as database, ThreadPoolExecutor(1) as threads:
        counting = threads.submit(database.execute, endless)
        while not wait([counting], 0.05).done:
            database.interrupt()
        assert isinstance(counting.exception(), DATABASE_ERRORS)
        assert database.execute("SELECT 1").fetchall() == [(1,)]


def test_a_replay_reads_calls_limits_and_outcomes_from_either_database(ledger_address):
    limit = LearnedLimit(1.5, "model", "sim/big", "rpm", "headers", 600.0, 1.0)
    judged = Group("", "writer", "sim/big", "standard", "normal"), Outcome(2**62, time.time(), 0.5, "", False, 7)
    with running(ledger_address, retention_days=100 * 365) as ledger:
        ledger.add(answered(5, caller={"agent": "writer", "team": "search"}))
        ledger.add(answered(0, kind="tool", asked="db"))
        ledger.keep(LIMITS, limit.row)
        outcomes.keep(ledger, *judged)
    recording = recordings.read(ledger_address, None)
    assert [(each.kind, each.team, each.input_tokens) for each in recording.calls] == [
        ("tool", "", 0),
        ("model", "search", 1000),
    ]
    assert recording.limits == [limit]
    assert recording.outcomes == [judged]


def test_batches_of_every_size_are_written_in_order_with_few_kinds_of_statement(tmp_path):
    batches_of_agents = [[f"{size}.{number}" for number in range(size)] for size in (*range(40), 135, 136, 137, 300)]
    statements = set()
    with closing(open_ledger(tmp_path / FILE_NAME, write=True)) as database, database.transaction():
        execute = database.execute
        database.execute = lambda statement, *values: statements.add(statement) or execute(statement, *values)
        for agents in batches_of_agents:
            batches.write_rows(database, INSERT_CALL, [row_of(call(agent)) for agent in agents])
        assert 1 < len(statements) <= 8
    assert agents_in(tmp_path / FILE_NAME) == [agent for agents in batches_of_agents for agent in agents]
