"""A writer migrates a released ledger, and a reader leaves it as it is."""

import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from swarmgate.config import schema
from swarmgate.core.record import Caller, CallRecord
from swarmgate.sim.replay import recordings
from swarmgate.store.ledger import layout, reports, sqlite
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import open_ledger, rows
from swarmgate.store.ledger.layout import FORMAT_VERSION
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.writer import Ledger
from tests.support.running import until

FORMAT_1 = Path(__file__).with_name("1") / FILE_NAME
KEEP_ALL = schema.Ledger(retention_days=100 * 365)


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path))


def query(path, sql):
    """Reads the file as it is, with no view in between."""
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def layout_of(path):
    names = query(path, "SELECT name FROM sqlite_master")
    columns = {name: {row[1:] for row in query(path, f"PRAGMA table_info({name})")} for (name,) in names}
    return query(path, "PRAGMA user_version"), columns


def migrate(path):
    open_ledger(path, write=True).close()


def test_a_migrated_ledger_has_every_row_that_it_had_and_the_layout_of_a_new_one(path, tmp_path):
    before = {table: query(path, f"SELECT * FROM {table}") for table in ("calls", "pots", "feedback")}
    migrate(path)
    for table, earlier in before.items():
        assert [row[: len(earlier[0])] for row in query(path, f"SELECT * FROM {table}")] == earlier
    migrate(tmp_path / "new.sqlite3")
    assert layout_of(path) == layout_of(tmp_path / "new.sqlite3")
    assert query(path, "PRAGMA user_version") == [(FORMAT_VERSION,)]


def test_reading_changes_nothing_and_gives_the_same_before_and_after_the_migration(path):
    def read():
        return reports.report([path], "model"), reports.deployments([path]), recordings.read(path, None)

    before = read()
    assert path.read_bytes() == FORMAT_1.read_bytes()
    migrate(path)
    assert read() == before


def test_in_the_rows_of_format_1_a_model_is_its_own_deployment(path):
    found = {model.total.name: [each.line.name for each in model.deployments] for model in reports.deployments([path])}
    assert found == {
        "anthropic/small": ["anthropic/small"],
        "anthropic/drained": ["anthropic/drained"],
        "anthropic/big": [""],
    }
    assert not reports.has_pools([path])
    assert all(call.deployment == call.served_by for call in recordings.read(path, None).calls)


def test_the_migration_writes_a_few_pages_however_many_rows_there_are(path):
    with closing(sqlite3.connect(path)) as database, database:
        for _ in range(14):
            database.execute("INSERT INTO calls (started_at, agent) SELECT started_at, agent FROM calls")
    assert path.stat().st_size > 4_000_000
    with closing(open_ledger(path, write=True)):
        assert 0 < Path(f"{path}-wal").stat().st_size < 300_000


def test_a_process_that_dies_in_the_migration_leaves_format_1(path):
    program = """
import os, pathlib, sqlite3, sys
from swarmgate.store.ledger.database import open_ledger

def connect(*arguments, connect=sqlite3.connect, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(lambda statement: statement == "COMMIT" and os._exit(9))
    return database

sqlite3.connect = connect
open_ledger(pathlib.Path(sys.argv[1]), write=True)
"""
    before = layout_of(path)
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 9
    assert layout_of(path) == before
    migrate(path)
    assert query(path, "SELECT count(*), count(deployment) FROM calls") == [(5, 0)]


def test_two_writers_that_both_find_format_1_both_open_it(path, monkeypatch):
    both_have_looked = threading.Barrier(2)

    def connect(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options | {"timeout": 20})
        database.set_trace_callback(lambda statement: statement == "BEGIN IMMEDIATE" and both_have_looked.wait(20))
        return database

    monkeypatch.setattr(sqlite3, "connect", connect)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(migrate, [path, path]))
    assert not both_have_looked.broken
    assert query(path, "SELECT count(*), count(deployment) FROM calls") == [(5, 0)]


async def test_a_lock_that_holds_up_the_migration_loses_neither_spend_nor_calls(path, stack, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.2)
    ledger = Ledger(path, KEEP_ALL)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        pots, feedback = ledger.start()
        stack.callback(ledger.stop)
        assert "locked" in ledger.error
        ledger.add(CallRecord("model", Caller(), "a/m", 1e9, served_by="a/m", deployment="east/m"))
    assert len(pots) == len(query(path, "SELECT key FROM pots")) > 0
    assert [agent for agent, _ in feedback] == ["reader"]
    await until(lambda: ledger.error is None)
    assert query(path, "SELECT deployment FROM calls ORDER BY id")[-2:] == [(None,), ("east/m",)]


def test_a_further_column_table_or_index_needs_only_to_be_declared(path, monkeypatch):
    migrate(path)
    monkeypatch.setitem(layout.TABLES["calls"], "colour", "TEXT")
    monkeypatch.setitem(layout.TABLES, "notes", {"text": "TEXT"})
    monkeypatch.setitem(layout.INDEXES, "notes_by_text", "notes (text)")
    counts = "SELECT count(*), count(colour), (SELECT count(text) FROM notes) FROM calls"
    assert list(rows([path], counts)) == [(5, 0, 0)]
    migrate(path)
    assert query(path, counts) == [(5, 0, 0)]
    assert query(path, "SELECT tbl_name FROM sqlite_master WHERE name = 'notes_by_text'") == [("notes",)]


def test_the_release_before_leaves_a_migrated_ledger_alone(path, monkeypatch):
    migrate(path)
    monkeypatch.setattr(sqlite, "FORMAT_VERSION", FORMAT_VERSION - 1)
    with pytest.raises(LedgerError, match="newer Swarmgate"):
        migrate(path)


def test_another_programs_database_is_not_read_as_an_empty_ledger(tmp_path):
    query(tmp_path / FILE_NAME, "PRAGMA user_version = 1")
    with pytest.raises(LedgerError, match="not a Swarmgate ledger"):
        reports.report([tmp_path], "agent")
