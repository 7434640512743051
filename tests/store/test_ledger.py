import csv
import json
import sqlite3
import time

import pytest

from swarmgate.config import schema
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store import reports
from swarmgate.store.ledger import Ledger
from swarmgate.store.ledger_format import FILE_NAME, LedgerError, open_ledger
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
    assert [
        line[name] for name in ("agent", "calls", "dollars", "stepped_share", "estimated_dollars_saved", "mean_wait_ms")
    ] == ["a", 2, 1.5, 0.5, 2, 2000]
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
    ledger, other = gateway.node.ledger, sqlite3.connect(tmp_path / FILE_NAME, isolation_level=None)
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
