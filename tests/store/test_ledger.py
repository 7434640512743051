import csv
import json
import math
import sqlite3
import time

import pytest

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger import reports
from swarmgate.store.ledger import writer as ledger_module
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.writer import Ledger
from tests.support.processes import swarmgate
from tests.support.running import until


def write(path, *records, **settings):
    ledger = Ledger(path, schema.Ledger(**settings))
    ledger.start()
    for record in records:
        ledger.add(record)
    ledger.stop()


def call(agent="a", days_ago=0, **fields):
    return CallRecord(
        "model",
        Caller(agent=agent),
        "openai/m",
        time.time() - days_ago * 86_400,
        outcome="ok",
        usage=Usage(100, 10),
        **fields,
    )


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
    assert all(sum(line.calls for line in reports.report(folders, by)) == 3 for by in reports.GROUPS)


@pytest.mark.parametrize(
    ("settings", "kept"), [({"retention_days": 7}, ["new", "newer"]), ({"max_rows": 1}, ["newer"])]
)
def test_old_rows_go(tmp_path, settings, kept):
    write(tmp_path / FILE_NAME, call("old", days_ago=8), call("new"), call("newer"), **settings)
    assert [line.name for line in reports.report([tmp_path], "agent")] == kept


def test_a_ledger_from_a_newer_release_is_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / FILE_NAME) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(LedgerError, match="newer Swarmgate"):
        open_ledger(tmp_path / FILE_NAME, write=True)


@pytest.mark.parametrize("trouble", ["locked", "full"])
async def test_a_locked_or_full_disk_fails_no_call_shows_in_status_and_loses_no_row(start, tmp_path, trouble):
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
    await until(lambda: not ledger.error and sum(line.calls for line in reports.report([tmp_path], "day")) == 50)


def pot(key):
    return Pot(key, "a label", "usd", 10.0, time.time() + 3600)


def agents_in(folder):
    return [agent for (agent,) in reports.rows([folder], "SELECT agent FROM calls ORDER BY id")]


def restored_from(path):
    """What a node that starts on this ledger gets: the spend by pot, and the feedback by agent."""
    ledger = Ledger(path, schema.Ledger())
    pots, feedback = ledger.start()
    ledger.stop()
    return {pot.key: spent for pot, spent in pots}, dict(feedback)


@pytest.mark.parametrize(
    "fields",
    [{"asked_cap": 2**64}, {"asked": "\ud800"}, {"effort": object()}, {"started_at": math.nan}, {"usage": None}],
    ids=["over 64 bits", "not Unicode", "no SQL type", "against a constraint", "no row can be made"],
)
async def test_an_unwritable_row_is_logged_and_counted_and_loses_no_other(stack, tmp_path, caplog, fields):
    ledger = Ledger(tmp_path / FILE_NAME, schema.Ledger())
    unwritable = call("unwritable")
    for name, value in fields.items():
        setattr(unwritable, name, value)
    for record in (call("before"), unwritable, call("after")):
        ledger.add(record)
    ledger.start()
    stack.callback(ledger.stop)
    await until(lambda: ledger.rows_dropped)
    ledger.add(call("later"))
    await until(lambda: "later" in agents_in(tmp_path))
    assert agents_in(tmp_path) == ["before", "after", "later"]
    assert ledger.rows_dropped == 1
    assert ledger.error is None
    assert caplog.text.count("dropped 1 of its rows") == 1


def test_unwritable_spend_or_feedback_loses_no_other(tmp_path):
    ledger = Ledger(tmp_path / FILE_NAME, schema.Ledger())
    ledger.add_spend([(pot("before"), 1.0), (pot("unwritable"), math.nan), (pot("after"), 2.0), (pot("before"), 3.0)])
    ledger.keep_feedback("\ud800", b"unwritable")
    ledger.keep_feedback("reader", b"vectors")
    ledger.start()
    ledger.stop()
    spend, feedback = restored_from(tmp_path / FILE_NAME)
    assert spend == {"before": 4.0, "after": 2.0}
    assert feedback == {"reader": b"vectors"}
    assert ledger.rows_dropped == 2


async def test_an_unexpected_error_is_logged_and_shown_and_the_thread_goes_on(stack, tmp_path, caplog, monkeypatch):
    ledger = Ledger(tmp_path / FILE_NAME, schema.Ledger())
    ledger.add(call("held back"))
    with monkeypatch.context() as patch:
        patch.setattr(ledger_module, "_insert_calls", lambda database, rows: 1 / 0)
        ledger.start()
        stack.callback(ledger.stop)
        await until(lambda: ledger.error)
    await until(lambda: ledger.error is None)
    assert agents_in(tmp_path) == ["held back"]
    assert "ZeroDivisionError" in caplog.text


async def test_the_backlog_for_a_disk_that_refuses_it_keeps_only_the_newest(stack, tmp_path, monkeypatch):
    for limit in ("BACKLOG_MAX", "BACKLOG_POTS_MAX"):
        monkeypatch.setattr(ledger_module, limit, 2)
    monkeypatch.setattr(ledger_module, "FEEDBACK", ledger_module.FEEDBACK._replace(rows_max=2))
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
