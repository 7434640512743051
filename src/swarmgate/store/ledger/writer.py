"""Writes the ledger from a thread of its own, so that a slow, full or locked disk holds up no call.

The event loop only appends to queues. Twice a second the thread moves what is queued into its backlog, and writes
the backlog in one transaction. That can fail in two ways:

- The disk refuses the transaction. The backlog is kept, up to a limit, and is tried again.
- SQLite refuses a value in one row. Trying again would never help, so that row is dropped and the others are written.
"""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from msgspec.structs import astuple

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.record import CallRecord
from swarmgate.store.ledger import totals
from swarmgate.store.ledger.connection import Connection, Row
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, open_ledger
from swarmgate.store.ledger.tables import ADD_SPEND, FEEDBACK, INSERT_CALL, LATEST_ROWS, LatestRows, row_of

FLUSH_SECONDS = 0.5
BACKLOG_MAX = 100_000  # calls that are kept in memory while the disk refuses them
BACKLOG_POTS_MAX = 200_000  # and budget pots
_PRUNE_SECONDS = 60.0
_ROWS_PER_STATEMENT = 128
# What a row's own values can cause: an integer over 64 bits, text that is not Unicode, a type that SQLite lacks.
_ROW_ERRORS = (
    OverflowError,
    ValueError,
    sqlite3.DataError,
    sqlite3.IntegrityError,
    sqlite3.InterfaceError,
    sqlite3.ProgrammingError,
)

log = logging.getLogger(__name__)


class Ledger:
    """One node's lasting record of its calls, of what its budgets have spent, and of the feedback on its agents.

    `error` says why the ledger cannot be written, and is None while it can. `rows_dropped` counts what was lost.
    """

    def __init__(self, address: Address, settings: schema.Ledger) -> None:
        self.settings = settings
        self.error: str | None = None
        self.rows_dropped = 0
        self.address = address
        self._database: Connection | None = None
        # The event loop appends to these queues, and the thread pops from them. A deque needs no lock for that.
        self._queued_calls: deque[CallRecord] = deque()
        self._queued_spend: deque[tuple[Pot, float]] = deque()
        self._queued_rows: deque[tuple[LatestRows, Row]] = deque()
        # This is the backlog, the oldest first. Only the thread touches it.
        self._unwritten_calls: list[Row] = []
        self._unwritten_spend: dict[str, tuple[Pot, float]] = {}  # by the pot's key
        self._unwritten_rows: dict[LatestRows, dict[object, Row]] = {}  # by table, and then by key
        self._totals_are_behind = False
        self._pruned_at = -_PRUNE_SECONDS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)

    def start(self) -> tuple[list[tuple[Pot, float]], list[tuple[str, bytes]]]:
        """Start the thread. Returns what has been spent of the pots that are still open, and each agent's feedback."""
        try:
            return _spend_and_feedback(self._open())
        except DATABASE_ERRORS as error:
            self._note_failure(error)
            # A lock or a full disk may hold up a migration. Budgets must not begin again from nothing because of that.
            with suppress(*DATABASE_ERRORS), closing(open_ledger(self.address, write=False)) as database:
                return _spend_and_feedback(database)
            return [], []
        finally:
            self._thread.start()

    def stop(self) -> None:
        """Write what is left, and close the file. This blocks until the thread has ended."""
        self._stopping.set()
        self._thread.join()

    def add(self, record: CallRecord) -> None:
        """Record a call that has ended."""
        self._queued_calls.append(record)

    def add_spend(self, spent: list[tuple[Pot, float]]) -> None:
        """Add each amount to what its pot has spent."""
        self._queued_spend.extend(spent)

    def keep_feedback(self, agent: str, vectors: bytes) -> None:
        """Replace all that is stored of the feedback on this agent."""
        self.keep(FEEDBACK, (agent, time.time(), vectors))

    def keep(self, table: LatestRows, row: Row) -> None:
        """Write a row, in place of any that has the same key."""
        self._queued_rows.append((table, row))

    def _run(self) -> None:
        while not self._stopping.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()
        if self._database:
            self._database.close()

    def _open(self) -> Connection:
        if self._database is None:
            self._database = open_ledger(self.address, write=True)
        return self._database

    def _flush(self) -> None:
        """This never raises. If the thread ended, nothing more would be written and the queues would only grow."""
        try:
            self._collect_calls()
            self._collect_spend()
            self._collect_rows()
            has_backlog = self._unwritten_calls or self._unwritten_spend or self._unwritten_rows
            if has_backlog or self.error or self._totals_are_behind or self._prune_is_due:
                self._write_backlog()
        except Exception as error:
            self._note_failure(error)

    def _collect_calls(self) -> None:
        errors = []
        for _ in range(len(self._queued_calls)):
            try:
                self._unwritten_calls.append(row_of(self._queued_calls.popleft()))
            except Exception as error:
                errors.append(error)
        self._note_unwritable_rows(errors)
        self.rows_dropped += max(0, len(self._unwritten_calls) - BACKLOG_MAX)
        del self._unwritten_calls[:-BACKLOG_MAX]

    def _collect_spend(self) -> None:
        for _ in range(len(self._queued_spend)):
            pot, amount = self._queued_spend.popleft()
            _, earlier_amount = self._unwritten_spend.pop(pot.key, (pot, 0.0))
            self._unwritten_spend[pot.key] = (pot, earlier_amount + amount)
        self.rows_dropped += _drop_oldest(self._unwritten_spend, BACKLOG_POTS_MAX)

    def _collect_rows(self) -> None:
        for _ in range(len(self._queued_rows)):
            table, row = self._queued_rows.popleft()
            unwritten = self._unwritten_rows.setdefault(table, {})
            unwritten.pop(row[0], None)
            unwritten[row[0]] = row
        for table, unwritten in self._unwritten_rows.items():
            # These are not counted as lost, since the file keeps no more rows than this either.
            _drop_oldest(unwritten, table.rows_max)

    def _write_backlog(self) -> None:
        spend_rows = [(*astuple(pot), amount) for pot, amount in self._unwritten_spend.values()]
        database = self._open()
        with database.transaction():
            errors = _insert_calls(database, self._unwritten_calls)
            errors += _write_each(database, ADD_SPEND, spend_rows)
            for table, rows in self._unwritten_rows.items():
                errors += _write_each(database, table.replace, rows.values())
            self._totals_are_behind = totals.catch_up(database)
            if self._prune_is_due:
                self._prune(database)
        self._unwritten_calls = []
        self._unwritten_spend = {}
        self._unwritten_rows = {}
        self.error = None
        self._note_unwritable_rows(errors)

    @property
    def _prune_is_due(self) -> bool:
        return time.monotonic() - self._pruned_at > _PRUNE_SECONDS

    def _prune(self, database: Connection) -> None:
        """Delete the calls that are too old or too many, the pots that have ended, and the oldest of other rows."""
        self._pruned_at = time.monotonic()
        now = time.time()
        totals.prune(database, self.settings, now)
        database.execute("DELETE FROM outcomes WHERE at < ?", (now - self.settings.retention_days * 86_400,))
        database.execute("DELETE FROM pots WHERE ends_at < ?", (now,))
        for table in LATEST_ROWS:
            database.execute(table.prune)

    def _note_failure(self, error: Exception) -> None:
        """Only the first failure in a row is logged, with a traceback if the disk does not explain it."""
        if self.error is None:
            traceback = None if isinstance(error, DATABASE_ERRORS) else error
            log.warning("The ledger at %s cannot be written: %s. Calls go on.", self.address, error, exc_info=traceback)
        self.error = str(error) or type(error).__name__

    def _note_unwritable_rows(self, errors: list[Exception]) -> None:
        if errors:
            self.rows_dropped += len(errors)
            log.error("The ledger dropped %d of its rows as unwritable. The first error: %s", len(errors), errors[0])


def _spend_and_feedback(database: Connection) -> tuple[list[tuple[Pot, float]], list[tuple[str, bytes]]]:
    query = "SELECT key, label, measure, cap, ends_at, spent FROM pots WHERE ends_at > ?"
    pots = [(Pot(*fields), spent) for *fields, spent in database.execute(query, (time.time(),))]
    feedback = database.execute("SELECT agent, vectors FROM feedback ORDER BY at").fetchall()
    return pots, feedback


def _insert_calls(database: Connection, rows: list[Row]) -> list[Exception]:
    """Returns the error of each row that SQLite refuses."""
    # Each statement hands the interpreter lock to the event loop and has to win it back, so one inserts many rows.
    insert, _, placeholders = INSERT_CALL.partition("VALUES")
    errors = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        batch = rows[start : start + _ROWS_PER_STATEMENT]
        statement = f"{insert}VALUES{','.join([placeholders] * len(batch))}"
        try:
            database.execute(statement, [value for row in batch for value in row])
        except _ROW_ERRORS:
            # A statement that fails writes nothing, so no row is written twice.
            errors += _write_each(database, INSERT_CALL, batch)
    return errors


def _write_each(database: Connection, statement: str, rows: Iterable[Row]) -> list[Exception]:
    """Run the statement once for each row. Returns the error of each row that SQLite refuses."""
    errors: list[Exception] = []
    for row in rows:
        try:
            database.execute(statement, row)
        except _ROW_ERRORS as error:
            errors.append(error)
    return errors


def _drop_oldest(backlog: dict[Any, Any], size_max: int) -> int:
    """Returns how many entries were dropped."""
    excess = max(0, len(backlog) - size_max)
    for key in list(islice(backlog, excess)):
        del backlog[key]
    return excess
