"""What a node has yet to write to its ledger, and the batches in which that is written exactly once.

A commit may succeed although its answer is lost. So a node numbers its batches, and each transaction notes its batch's
number in the table `writers`. A batch that has been tried is never changed. It is sent again until the ledger either
takes it or shows that it already has.
"""

import secrets
import sqlite3
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec.structs import astuple

from swarmgate.core.budgets import Pot
from swarmgate.store.ledger.connection import Connection, RefusedValue, Row
from swarmgate.store.ledger.packed_calls import insert_packed_calls
from swarmgate.store.ledger.tables import ADD_SPEND, INSERT_CALL, Insert, LatestRows

BACKLOG_MAX = 100_000  # calls that are kept in memory while the ledger cannot be written
BACKLOG_POTS_MAX = 200_000  # and budget pots
BATCH_ROWS = 5_000  # of each table, so that no node holds the writers' lock for long
# What a row's own values can cause: an integer over 64 bits, text that is not Unicode, a type that SQL lacks.
ROW_ERRORS = (
    OverflowError,
    ValueError,
    RefusedValue,
    sqlite3.DataError,
    sqlite3.IntegrityError,
    sqlite3.InterfaceError,
    sqlite3.ProgrammingError,
)
_VALUES_PER_STATEMENT = 8_192
_CLAIM = """
    INSERT INTO writers (name, at, batch) VALUES (?, ?, ?)
    ON CONFLICT (name) DO UPDATE SET at = excluded.at, batch = excluded.batch WHERE writers.batch < excluded.batch
"""


@dataclass(frozen=True)
class Batch:
    """The rows of one transaction."""

    writer: str
    number: int
    rows: dict[Insert, list[Row]]  # No list is empty.

    def claim(self, database: Connection) -> bool:
        """Call this in the transaction that is to write it. Returns False if an earlier one has."""
        return database.execute(_CLAIM, (self.writer, time.time(), self.number)).rowcount > 0


class Backlog:
    """Keeps the newest rows, up to a limit for each table. Only the ledger's thread changes it."""

    def __init__(self) -> None:
        self.dropped = 0  # Calls and pots.
        self._calls: deque[Row] = deque()
        self._spend: dict[str, tuple[Pot, float]] = {}  # By the pot's key.
        self._latest: dict[LatestRows, dict[object, Row]] = {}  # By table, and then by key.
        self._writer = secrets.token_hex(8)
        self._batches_written = 0
        self._batch: Batch | None = None

    def __bool__(self) -> bool:
        return bool(self._batch or self._calls or self._spend or any(self._latest.values()))

    @property
    def calls_and_pots(self) -> tuple[int, int]:
        batch = self._batch
        tried = batch.rows if batch else {}
        return len(self._calls) + len(tried.get(INSERT_CALL, ())), len(self._spend) + len(tried.get(ADD_SPEND, ()))

    def add_call(self, row: Row) -> None:
        self._calls.append(row)
        if len(self._calls) > BACKLOG_MAX:
            self._calls.popleft()
            self.dropped += 1

    def add_spend(self, spent: Iterable[tuple[Pot, float]]) -> None:
        for pot, amount in spent:
            _, earlier_amount = self._spend.pop(pot.key, (pot, 0.0))
            self._spend[pot.key] = (pot, earlier_amount + amount)
        self.dropped += len(_pop_oldest(self._spend, len(self._spend) - BACKLOG_POTS_MAX))

    def add_latest(self, rows: Iterable[tuple[LatestRows, Row]]) -> None:
        for table, row in rows:
            unwritten = self._latest.setdefault(table, {})
            unwritten.pop(row[0], None)
            unwritten[row[0]] = row
        for table, unwritten in self._latest.items():
            # These are not counted as lost, since the ledger keeps no more rows than this either.
            _pop_oldest(unwritten, len(unwritten) - table.rows_max)

    def next_batch(self) -> Batch | None:
        """It is the same one until `note_written`."""
        if self._batch is None and self:
            spend = _pop_oldest(self._spend, BATCH_ROWS)
            # No call is written before its spend. A budget would take the difference for spend that it has missed.
            calls = 0 if self._spend else min(len(self._calls), BATCH_ROWS)
            rows = {
                ADD_SPEND: [(*astuple(pot), amount) for pot, amount in spend],
                INSERT_CALL: [self._calls.popleft() for _ in range(calls)],
                **{table.replace: _pop_oldest(unwritten, BATCH_ROWS) for table, unwritten in self._latest.items()},
            }
            filled = {insert: some for insert, some in rows.items() if some}
            self._batch = Batch(self._writer, self._batches_written + 1, filled)
        return self._batch

    def note_written(self) -> None:
        self._batches_written += 1
        self._batch = None


def write_rows(database: Connection, insert: Insert, rows: Sequence[Row]) -> None:
    """A statement takes many rows. Each is a round trip, and has to win the interpreter lock back from the loop."""
    if insert is INSERT_CALL and database.dialect == "postgres":
        insert_packed_calls(database, rows)
        return
    written = 0
    while written < len(rows):
        count = min(len(rows) - written, _VALUES_PER_STATEMENT // len(insert.columns))
        if database.dialect == "sqlite":
            # Its driver keeps a compiled statement for each count, of up to a megabyte. Powers of two are few.
            count = 2 ** (count.bit_length() - 1)
        some = rows[written : written + count]
        database.execute(insert.statement(count), [value for row in some for value in row])
        written += count


def write_sound_rows(database: Connection, insert: Insert, rows: Sequence[Row]) -> list[Exception]:
    """Call this in a transaction. Leaves out the rows that the database refuses, and returns the error of each."""
    errors: list[Exception] = []
    database.execute("SAVEPOINT some_rows")
    try:
        write_rows(database, insert, rows)
    except ROW_ERRORS as error:
        database.execute("ROLLBACK TO some_rows")
        errors = [error]
    database.execute("RELEASE some_rows")
    if errors and (half := len(rows) // 2):
        return write_sound_rows(database, insert, rows[:half]) + write_sound_rows(database, insert, rows[half:])
    return errors


def _pop_oldest(backlog: dict[Any, Any], count: int) -> list[Any]:
    return [backlog.pop(key) for key in list(islice(backlog, max(0, count)))]
