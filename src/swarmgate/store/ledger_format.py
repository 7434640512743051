"""The ledger's file: SQLite, with its format version in `user_version`.

A change to these tables needs a new version, and a migration in `open_ledger` from every earlier one.
"""

import sqlite3
from pathlib import Path

from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord

FORMAT_VERSION = 1
FILE_NAME = "ledger.sqlite3"

Row = tuple[object, ...]

# The column `spoiled` holds a record's `truncated_by_step`.
_CALL_COLUMNS = """
    started_at REAL NOT NULL, kind TEXT, key_name TEXT, agent TEXT, task TEXT, conversation TEXT,
    priority TEXT, priority_source TEXT, pinned INTEGER, speculative INTEGER, signed INTEGER,
    asked TEXT, asked_effort TEXT, asked_cap INTEGER, served_by TEXT, effort TEXT,
    outcome TEXT, status INTEGER, attempts INTEGER,
    queued_ms REAL, waited_on TEXT, duration_ms REAL, pressure REAL,
    input_tokens INTEGER, cached_tokens INTEGER, cache_write_tokens INTEGER,
    output_tokens INTEGER, reasoning_tokens INTEGER, estimated INTEGER,
    dollars REAL, dollars_saved REAL, step INTEGER, step_cause TEXT, changed TEXT, spoiled INTEGER
"""
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY, {_CALL_COLUMNS});
    CREATE INDEX IF NOT EXISTS calls_by_time ON calls (started_at);
    CREATE TABLE IF NOT EXISTS pots (
        key TEXT PRIMARY KEY, label TEXT, measure TEXT, cap REAL, ends_at REAL, spent REAL NOT NULL
    );
    CREATE TABLE IF NOT EXISTS feedback (agent TEXT PRIMARY KEY, at REAL NOT NULL, vectors BLOB NOT NULL);
"""
INSERT_CALL = f"INSERT INTO calls VALUES (NULL{', ?' * (_CALL_COLUMNS.count(',') + 1)})"
ADD_SPEND = "INSERT INTO pots VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET spent = spent + excluded.spent"


class LedgerError(Exception):
    """A file is missing, is no ledger, or has a format that this release does not read."""


def row_of(record: CallRecord) -> Row:
    """A call's values, in the order of the columns."""
    caller = record.caller
    usage = record.usage
    # A unary plus turns a bool into an int, which sqlite3 binds without looking for an adapter.
    return (
        record.started_at, record.kind, caller.key, caller.agent, caller.task, record.conversation,
        LABELS[record.priority], record.priority_source, +caller.pin, +caller.speculative, +record.signed,
        record.asked, record.asked_effort, record.asked_cap, record.served_by, record.effort,
        record.outcome, record.status, record.attempts,
        record.queued_seconds * 1000, record.waited_on, record.duration_seconds * 1000, record.pressure,
        usage.input, usage.cached, usage.cache_written, usage.output, usage.reasoning, +usage.estimated,
        record.dollars, record.dollars_saved, record.step, record.step_cause, record.changed, +record.truncated_by_step,
    )  # fmt: skip


def open_ledger(path: Path, *, write: bool) -> sqlite3.Connection:
    """Open a ledger, and with `write` create it if it is missing. Raises LedgerError, sqlite3.Error or OSError."""
    if write:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise LedgerError(f"There is no ledger at {path}.")
    uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else 'ro'}"
    database = sqlite3.connect(uri, uri=True, timeout=1, check_same_thread=False)
    try:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise LedgerError(f"{path} has format {version}, from a newer Swarmgate; this one reads {FORMAT_VERSION}.")
        if version == 0 and not write:
            raise LedgerError(f"{path} is not a Swarmgate ledger.")
        if write:
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if version == 0:
            database.executescript(f"BEGIN IMMEDIATE; {_TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
    except BaseException:
        database.close()
        raise
    return database
