"""Writes the ledger from a thread of its own, so that a slow, full, locked or absent database holds up no call.

The event loop only appends to queues. Twice a second the thread moves what is queued into its backlog, and writes
the backlog in batches. A batch can fail in two ways:

- The database refuses the transaction, or does not answer. The backlog is kept, up to a limit, and is tried again.
- It refuses a value in one row. Trying again would never help, so that row is dropped and the others are written.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.record import CallRecord
from swarmgate.store.ledger import call_indexes, totals
from swarmgate.store.ledger.batches import ROW_ERRORS, Backlog, Batch, write_rows, write_sound_rows
from swarmgate.store.ledger.connection import Connection, Row
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, open_ledger
from swarmgate.store.ledger.tables import FEEDBACK, LATEST_ROWS, LatestRows, row_of

T = TypeVar("T")

FLUSH_SECONDS = 0.5
START_SECONDS = 5.0  # A node waits this long for PostgreSQL, and then serves without it.
LAST_TRIES_SECONDS = 3.0  # A node that stops goes on trying for this long, if the ledger refuses it.
STOP_SECONDS = 10.0  # It waits this long for a ledger that neither refuses a batch nor takes it.
_PRUNE_SECONDS = 60.0
_WRITERS_KEPT_SECONDS = 30 * 86_400.0  # No node is expected to be cut off for longer.

log = logging.getLogger(__name__)


class Earlier(NamedTuple):
    """What a node takes up from its ledger."""

    pots: list[tuple[Pot, float]]  # Those that are still open, each with what has been spent of it.
    feedback: list[tuple[str, bytes]]  # Entries by name, the oldest first.


class Ledger:
    """One node's lasting record of its calls, of what its budgets have spent, and of the feedback on its agents.

    `error` says why the ledger cannot be written, and is None while it can. `rows_dropped` counts what was lost.
    `was_read` says whether what earlier runs left in it has been handed over.
    """

    def __init__(self, address: Address, settings: schema.Ledger) -> None:
        self.settings = settings
        self.error: str | None = None
        self.was_read = False
        self.address = address
        self._database: Connection | None = None
        # The event loop appends to these queues, and the thread pops from them. A deque needs no lock for that.
        self._queued_calls: deque[CallRecord] = deque()
        self._queued_spend: deque[tuple[Pot, float]] = deque()
        self._queued_rows: deque[tuple[LatestRows, Row]] = deque()
        self._backlog = Backlog()
        self._unwritable_rows = 0
        self._transactions = 0
        self._upkeep_is_behind = False
        self._pruned_at = -_PRUNE_SECONDS
        self._first_read: Future[Earlier | None] = Future()
        self._hand_over_late: Callable[[Earlier], object] | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)

    @property
    def rows_dropped(self) -> int:
        return self._unwritable_rows + self._backlog.dropped

    def start(self, on_late_read: Callable[[Earlier], None] | None = None) -> Earlier:
        """Start the thread, and return what earlier runs have left.

        If that cannot be read now, nothing is returned, and `on_late_read` is called on this event loop once it can.
        Its amounts include all that this run has spent by then. So they replace a lower balance, and are not added.
        """
        self._thread.start()
        try:
            # A file's only long wait is its migration, and budgets must not begin again from nothing because of that.
            earlier = self._first_read.result(None if isinstance(self.address, Path) else START_SECONDS)
        except TimeoutError:
            self._note_failure(TimeoutError(f"{self.address}: no answer within {START_SECONDS:g} s"))
            earlier = None
        self.was_read = earlier is not None
        if on_late_read and not self.was_read:
            loop = asyncio.get_running_loop()
            self._hand_over_late = lambda late: loop.call_soon_threadsafe(self._hand_over, on_late_read, late)
        return earlier or Earlier([], [])

    def stop(self) -> None:
        """Write what is left, and log what could not be. This blocks, but no longer than STOP_SECONDS for a batch."""
        self._stopping.set()
        transactions = None
        while self._thread.is_alive() and transactions != self._transactions:
            transactions = self._transactions
            self._thread.join(STOP_SECONDS)
        calls, pots = self._backlog.calls_and_pots
        calls += len(self._queued_calls)
        pots += len({pot.key for pot, _ in self._queued_spend.copy()})
        if calls or pots:
            message = "Stopping while the ledger at %s cannot be written. Calls lost: %d. Pots that lose spend: %d."
            log.error(message, self.address, calls, pots)

    def add(self, record: CallRecord) -> None:
        """Record a call that has ended."""
        self._queued_calls.append(record)

    def add_spend(self, spent: list[tuple[Pot, float]]) -> None:
        """Add each amount to what its pot has spent."""
        self._queued_spend.extend(spent)

    def keep_feedback(self, name: str, value: bytes) -> None:
        """Replace the entry of feedback that has this name."""
        self.keep(FEEDBACK, (name, time.time(), value))

    def keep(self, table: LatestRows, row: Row) -> None:
        """Write a row, in place of any earlier one that has the same key."""
        self._queued_rows.append((table, row))

    def _run(self) -> None:
        self._first_read.set_result(self._read_at_start())
        while not self._stopping.wait(FLUSH_SECONDS):
            self._flush()
        give_up_at = time.monotonic() + LAST_TRIES_SECONDS
        self._flush()
        while self._backlog and time.monotonic() < give_up_at:
            time.sleep(FLUSH_SECONDS)
            self._flush()
        self._close()

    def _read_at_start(self) -> Earlier | None:
        try:
            return _earlier_in(self._open())
        except Exception as error:
            self._note_failure(error)
        # A ledger that is locked, full or read-only can still be read.
        with suppress(Exception), closing(open_ledger(self.address, write=False)) as database:
            return _earlier_in(database)
        return None

    def _hand_over(self, on_late_read: Callable[[Earlier], None], earlier: Earlier) -> None:
        """The backlog had been written when the pots were read. So only the spend that is still queued is missing."""
        pots = {pot.key: (pot, spent) for pot, spent in earlier.pots}
        for pot, amount in self._queued_spend.copy():
            if pot.key in pots:
                pots[pot.key] = (pot, pots[pot.key][1] + amount)
        self.was_read = True
        if not self._stopping.is_set():
            on_late_read(earlier._replace(pots=list(pots.values())))

    def _open(self) -> Connection:
        if self._database is None:
            self._database = open_ledger(self.address, write=True)
        return self._database

    def _close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _flush(self) -> None:
        """This never raises. If the thread ended, nothing more would be written and the queues would only grow."""
        try:
            self._collect()
            if self._backlog or self.error or self._upkeep_is_behind or self._prune_is_due:
                self._write_backlog()
            if self._hand_over_late and not self._stopping.is_set():
                self._hand_over_late(_earlier_in(self._open()))
                self._hand_over_late = None
        except Exception as error:
            self._note_failure(error)
            if not isinstance(self.address, Path):
                self._close()  # Its server may be gone, or be no longer the one that takes writes.

    def _collect(self) -> None:
        """Calls come first, so that the spend of each is collected with it."""
        errors = []
        for record in _popped(self._queued_calls):
            try:
                self._backlog.add_call(row_of(record))
            except Exception as error:
                errors.append(error)
        self._note_unwritable_rows(errors)
        self._backlog.add_spend(_popped(self._queued_spend))
        self._backlog.add_latest(_popped(self._queued_rows))

    def _write_backlog(self) -> None:
        database = self._open()
        if not self._backlog:
            with database.transaction():
                self._keep_up(database)
        while batch := self._backlog.next_batch():
            self._write(database, batch)
            self._backlog.note_written()
            self._transactions += 1
        if self.error:
            log.info("The ledger at %s is written again.", self.address)
        self.error = None

    def _write(self, database: Connection, batch: Batch) -> None:
        """A refused value ends a transaction. Savepoints prevent that, but cost round trips, so they come second."""
        with suppress(*ROW_ERRORS), database.transaction():
            if batch.claim(database):
                for insert, rows in batch.rows.items():
                    write_rows(database, insert, rows)
            self._keep_up(database)
            return
        errors = []
        with database.transaction():
            if batch.claim(database):
                for insert, rows in batch.rows.items():
                    errors += write_sound_rows(database, insert, rows)
        self._upkeep_is_behind = True  # It was left out, since it may be what failed.
        self._note_unwritable_rows(errors)

    @property
    def _prune_is_due(self) -> bool:
        return time.monotonic() - self._pruned_at > _PRUNE_SECONDS

    def _keep_up(self, database: Connection) -> None:
        """Bring up to date what is derived from the calls, and now and then delete what is too old."""
        totals_are_behind = totals.catch_up(database)
        summaries_are_behind = call_indexes.catch_up(database)
        self._upkeep_is_behind = totals_are_behind or summaries_are_behind
        if self._prune_is_due:
            self._pruned_at = time.monotonic()
            _prune(database, self.settings, time.time())

    def _note_failure(self, error: Exception) -> None:
        """Only the first failure in a row is logged, with a traceback if the database does not explain it."""
        if self.error is None:
            traceback = None if isinstance(error, DATABASE_ERRORS) else error
            cause = str(error).removeprefix(f"{self.address}: ").rstrip(".")
            log.warning("The ledger at %s cannot be written: %s. Calls go on.", self.address, cause, exc_info=traceback)
        self.error = str(error) or type(error).__name__

    def _note_unwritable_rows(self, errors: list[Exception]) -> None:
        if errors:
            self._unwritable_rows += len(errors)
            log.error("The ledger dropped %d of its rows as unwritable. The first error: %s", len(errors), errors[0])


def _popped(queue: deque[T]) -> Iterator[T]:
    """What is in it now. The event loop may go on appending."""
    return (queue.popleft() for _ in range(len(queue)))


def _earlier_in(database: Connection) -> Earlier:
    query = "SELECT key, label, measure, cap, ends_at, spent FROM pots WHERE ends_at > ?"
    pots = [(Pot(*fields), spent) for *fields, spent in database.execute(query, (time.time(),))]
    return Earlier(pots, database.execute("SELECT agent, vectors FROM feedback ORDER BY at").fetchall())


def _prune(database: Connection, settings: schema.Ledger, now: float) -> None:
    """Delete the calls that are too old or too many, the pots that have ended, and the oldest of other rows."""
    totals.prune(database, settings, now)
    call_indexes.prune(database)
    database.execute("DELETE FROM outcomes WHERE at < ?", (now - settings.retention_days * 86_400,))
    database.execute("DELETE FROM pots WHERE ends_at < ?", (now,))
    database.execute("DELETE FROM writers WHERE at < ?", (now - _WRITERS_KEPT_SECONDS,))
    for table in LATEST_ROWS:
        database.execute(table.prune)
