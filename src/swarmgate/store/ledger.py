"""Writes the ledger from a thread of its own, so that a slow, full or locked disk holds up no call."""

import logging
import sqlite3
import threading
import time
from collections import deque
from pathlib import Path

from msgspec.structs import astuple

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.record import CallRecord
from swarmgate.store.ledger_format import ADD_SPEND, INSERT_CALL, LedgerError, open_ledger, row_of

FLUSH_SECONDS = 0.5
BACKLOG_MAX = 100_000  # rows kept in memory while the disk refuses them
FEEDBACK_AGENTS_MAX = 2_000
_PRUNE_SECONDS = 60.0
_PRUNE_ROWS_MAX = 200_000
_DISK_ERRORS = (sqlite3.Error, OSError, LedgerError)

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, path: Path, settings: schema.Ledger) -> None:
        self.settings = settings
        self.error: str | None = None
        self.rows_dropped = 0
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._records: deque[CallRecord] = deque()
        self._spends: deque[tuple[Pot, float]] = deque()
        self._feedback: deque[tuple[str, bytes]] = deque()
        self._unwritten_feedback: dict[str, bytes] = {}
        self._rows: list[tuple[object, ...]] = []
        self._unwritten_spend: dict[str, tuple[Pot, float]] = {}
        self._pruned_at = -_PRUNE_SECONDS
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)

    def start(self) -> tuple[list[tuple[Pot, float]], list[tuple[str, bytes]]]:
        """Returns what has been spent of the pots that are still open, and each agent's feedback."""
        try:
            query = "SELECT key, label, measure, cap, ends_at, spent FROM pots WHERE ends_at > ?"
            pots = [(Pot(*row[:5]), row[5]) for row in self._open().execute(query, (time.time(),))]
            return pots, self._open().execute("SELECT agent, vectors FROM feedback ORDER BY at").fetchall()
        except _DISK_ERRORS as error:
            self._failed(error)
            return [], []
        finally:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def add(self, record: CallRecord) -> None:
        self._records.append(record)

    def add_spend(self, spent: list[tuple[Pot, float]]) -> None:
        self._spends.extend(spent)

    def keep_feedback(self, agent: str, vectors: bytes) -> None:
        self._feedback.append((agent, vectors))

    def _run(self) -> None:
        while not self._stopping.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()
        if self._database:
            self._database.close()

    def _open(self) -> sqlite3.Connection:
        self._database = self._database or open_ledger(self._path, write=True)
        return self._database

    def _flush(self) -> None:
        self._collect()
        if not (self._rows or self._unwritten_spend or self._unwritten_feedback or self.error or self._prune_is_due):
            return
        try:
            with self._open() as database:
                _insert(database, self._rows)
                database.executemany(ADD_SPEND, [(*astuple(pot), n) for pot, n in self._unwritten_spend.values()])
                feedback = [(agent, time.time(), vectors) for agent, vectors in self._unwritten_feedback.items()]
                database.executemany("REPLACE INTO feedback VALUES (?, ?, ?)", feedback)
                if self._prune_is_due:
                    self._prune(database)
        except _DISK_ERRORS as error:
            self._failed(error)
        else:
            self._rows, self._unwritten_spend, self._unwritten_feedback, self.error = [], {}, {}, None

    def _collect(self) -> None:
        self._rows += [row_of(self._records.popleft()) for _ in range(len(self._records))]
        self.rows_dropped += max(0, len(self._rows) - BACKLOG_MAX)
        del self._rows[:-BACKLOG_MAX]
        self._unwritten_feedback.update(self._feedback.popleft() for _ in range(len(self._feedback)))
        for _ in range(len(self._spends)):
            pot, amount = self._spends.popleft()
            self._unwritten_spend[pot.key] = pot, amount + self._unwritten_spend.get(pot.key, (pot, 0.0))[1]

    @property
    def _prune_is_due(self) -> bool:
        return time.monotonic() - self._pruned_at > _PRUNE_SECONDS

    def _prune(self, database: sqlite3.Connection) -> None:
        self._pruned_at, now = time.monotonic(), time.time()
        too_old = "DELETE FROM calls WHERE id IN (SELECT id FROM calls WHERE started_at < ? LIMIT ?)"
        database.execute(too_old, (now - self.settings.retention_days * 86_400, _PRUNE_ROWS_MAX))
        database.execute("DELETE FROM calls WHERE id <= (SELECT max(id) FROM calls) - ?", (self.settings.max_rows,))
        database.execute("DELETE FROM pots WHERE ends_at < ?", (now,))
        oldest = "SELECT agent FROM feedback ORDER BY at DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM feedback WHERE agent IN ({oldest})", (FEEDBACK_AGENTS_MAX,))

    def _failed(self, error: Exception) -> None:
        if self.error is None:
            log.warning("The ledger at %s cannot be written: %s. Calls go on.", self._path, error)
        self.error = str(error)


def _insert(database: sqlite3.Connection, rows: list[tuple[object, ...]]) -> None:
    # Many rows a statement: each statement hands the interpreter lock to the event loop and has to win it back.
    head, _, values = INSERT_CALL.partition("VALUES")
    for start in range(0, len(rows), 128):
        batch = rows[start : start + 128]
        database.execute(f"{head}VALUES{','.join([values] * len(batch))}", [value for row in batch for value in row])
