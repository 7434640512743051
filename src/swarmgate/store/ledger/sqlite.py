"""A ledger in a SQLite file, with its format's version in `user_version`.

A writer adds whatever the file lacks of `layout.py`. A reader changes nothing, and sees an older file as if it had been
migrated.
"""

import sqlite3
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.layout import FORMAT_VERSION, TABLES, additions

FILE_NAME = "ledger.sqlite3"
LOCK_SECONDS = 5.0  # Workers share the file, and one of them may be deleting a day's calls.


class SqliteConnection(sqlite3.Connection):
    """A connection whose transactions take the file's lock as they begin."""

    dialect: Literal["sqlite", "postgres"] = "sqlite"

    def stream(self, query: str, parameters: Sequence[Any] = (), /) -> Generator[Any, None, None]:
        yield from self.execute(query, parameters)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self:
            self.execute("BEGIN IMMEDIATE")
            yield


def open_file(path: Path, *, write: bool) -> SqliteConnection:
    """With `write` it is created or migrated first. Raises LedgerError, sqlite3.Error or OSError."""
    if write:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise LedgerError(f"There is no ledger at {path}.")
    uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else 'ro'}"
    database = sqlite3.connect(
        uri, uri=True, timeout=LOCK_SECONDS, check_same_thread=False, isolation_level=None, factory=SqliteConnection
    )
    try:
        if write:
            _prepare_to_write(database, path)
        else:
            _prepare_to_read(database, path)
    except BaseException:
        database.close()
        raise
    return database


def _prepare_to_write(database: SqliteConnection, path: Path) -> None:
    version = _known_version(database, path)
    _use_write_ahead_log(database)
    if version == FORMAT_VERSION and not _additions(database):
        return
    # This is one transaction, so a process that dies in it leaves the file as it was.
    with database.transaction():
        # Another process may have migrated the file while this one waited for the lock, so it is examined again.
        _known_version(database, path)
        for statement in _additions(database):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """When workers switch a new file at the same moment, SQLite refuses all but one without waiting for the lock."""
    give_up_at = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                raise
        time.sleep(0.01)


def _additions(database: sqlite3.Connection) -> list[str]:
    indexes = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'index'")}
    return additions(partial(_columns_in, database), indexes)


def _prepare_to_read(database: sqlite3.Connection, path: Path) -> None:
    """Temporary views stand in for what the file lacks. They hide tables of the same name, and are not in the file."""
    if _known_version(database, path) == 0 or not _columns_in(database, "calls"):
        raise LedgerError(f"{path} is not a Swarmgate ledger.")
    for table, columns in TABLES.items():
        present = _columns_in(database, table)
        if not present.issuperset(columns):
            values = ", ".join(name if name in present else f"NULL AS {name}" for name in columns)
            source = f"FROM main.{table}" if present else "WHERE 0"
            database.execute(f"CREATE TEMP VIEW {table} AS SELECT {values} {source}")


def _known_version(database: sqlite3.Connection, path: Path) -> int:
    """It is 0 for a new file. Raises LedgerError for a format that is newer than ours."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise LedgerError(f"{path} has format {version}, from a newer Swarmgate; this one reads {FORMAT_VERSION}.")
    return version


def _columns_in(database: sqlite3.Connection, table: str) -> set[str]:
    """Empty if the file has no such table."""
    return {name for _, name, *_ in database.execute(f"PRAGMA main.table_info({table})")}
