"""Copies a SQLite ledger into another ledger, which gateways may be writing meanwhile.

The source is read in one snapshot. The target is written in short transactions, each of which also notes how far the
copy has come. So a run that follows an interrupted or a finished one brings only what is still missing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from swarmgate.store.ledger import budget_tables, call_indexes, key_tables, totals
from swarmgate.store.ledger.batches import write_rows, write_sound_rows
from swarmgate.store.ledger.connection import Connection, Row
from swarmgate.store.ledger.copy_state import CopyState
from swarmgate.store.ledger.database import Address, open_ledger
from swarmgate.store.ledger.snapshot import Snapshot, snapshot_of
from swarmgate.store.ledger.tables import ADD_SPEND, INSERT_CALL, LATEST_ROWS, Insert
from swarmgate.store.ledger.total_marks import Marks
from swarmgate.store.ledger.total_tables import TOTALS_TABLES

STEP_ROWS = 5_000
_TOTALS_PER_STEP = 1_000
_NOTE_POTS = Insert(
    "copied_pots", ("source", "key", "spent"), "ON CONFLICT (source, key) DO UPDATE SET spent = excluded.spent"
)
_ADD_WARNINGS = Insert("budget_warnings", tuple(budget_tables.TABLES["budget_warnings"]), "ON CONFLICT DO NOTHING")
_ADD_USES = Insert(
    "key_uses",
    ("key_id", "used_at"),
    "ON CONFLICT (key_id) DO UPDATE SET used_at = excluded.used_at WHERE excluded.used_at > key_uses.used_at",
)
_KEY_COLUMNS = tuple(name for name in key_tables.TABLES["gateway_keys"] if name != "revision")
# A key that either ledger has revoked is revoked.
_ADD_KEYS = Insert(
    "gateway_keys",
    (*_KEY_COLUMNS, "revision"),
    """ON CONFLICT (sha256) DO UPDATE
    SET revoked_at = excluded.revoked_at, revoked_by = excluded.revoked_by, revision = excluded.revision
    WHERE gateway_keys.revoked_at IS NULL AND excluded.revoked_at IS NOT NULL""",
)

Progress = Callable[[int, int], None]  # It is told how many calls are done, and of how many.


@dataclass
class Copied:
    """What one run has brought."""

    calls: int = 0
    earlier_calls: int = 0  # The source's calls that earlier runs had brought.
    pots: int = 0
    keys: int = 0  # Those that are new to the target, or newly revoked.
    refused_rows: int = 0  # They have a value that the target does not take.


def copy_ledger(source: Path, target: Address, progress: Progress) -> Copied:
    """Raises one of DATABASE_ERRORS."""
    with snapshot_of(source) as snapshot, closing(open_ledger(target, write=True)) as database:
        return _Copy(snapshot, database).run(progress)


class _Copy:
    """One run of the copy of one source."""

    def __init__(self, snapshot: Snapshot, target: Connection) -> None:
        self._source = snapshot.database
        self._source_marks = snapshot.marks
        self._target = target
        self._state = CopyState(self._source, target)
        self._copied = Copied()

    def run(self, progress: Progress) -> Copied:
        self._copy_keys()
        # Pots come before calls and totals. A budget takes calls that its pot lacks for spend that it has missed.
        self._copy_pots()
        for insert in (_ADD_WARNINGS, _ADD_USES, *(table.replace for table in LATEST_ROWS)):
            for rows in self._read(insert.table, insert.columns):
                with self._state.step():
                    self._write(insert, rows)
        if self._state.totalled_id is None:
            self._bring_totals()
        self._add_totals()
        self._copy_calls(progress)
        return self._copied

    def _copy_keys(self) -> None:
        """They get a new revision, by which running nodes notice them."""
        for rows in self._read(_ADD_KEYS.table, _KEY_COLUMNS):
            with self._state.step():
                revision = self._target.execute("SELECT coalesce(max(revision), 0) + 1 FROM gateway_keys").fetchone()[0]
                self._write(_ADD_KEYS, [(*row, revision) for row in rows])
                changed = "SELECT count(*) FROM gateway_keys WHERE revision = ?"
                self._copied.keys += self._target.execute(changed, [revision]).fetchone()[0]

    def _copy_pots(self) -> None:
        """Each pot gets what it has spent in the source since the last run."""
        name = self._state.name
        earlier = dict(self._target.execute("SELECT key, spent FROM copied_pots WHERE source = ?", [name]).fetchall())
        for rows in self._read(ADD_SPEND.table, ADD_SPEND.columns):
            grown = [row for row in rows if row[-1] > earlier.get(row[0], 0.0)]
            with self._state.step():
                added = [(key, *fields, spent - earlier.get(key, 0.0)) for key, *fields, spent in grown]
                self._copied.pots += self._write(ADD_SPEND, added)
                write_sound_rows(self._target, _NOTE_POTS, [(name, key, spent) for key, *_, spent in grown])

    def _bring_totals(self) -> None:
        """Totals change as the source grows, so a later run could not take over halfway. They are set aside first."""
        name = self._state.name
        with self._state.step():
            self._target.execute("DELETE FROM arriving_totals WHERE source = ?", [name])
        insert = Insert("arriving_totals", ("source", "name", "packed"))
        for table in TOTALS_TABLES:
            for rows in self._read(table.name, table.columns, count=_TOTALS_PER_STEP):
                with self._state.step():
                    write_rows(self._target, insert, [(name, table.name, msgspec.msgpack.encode(rows))])
        with self._state.step():
            Marks(self._target).note_deletions_of(self._source_marks)
            self._state.totalled_id = self._source_marks.totalled_id

    def _add_totals(self) -> None:
        tables = {table.name: table for table in TOTALS_TABLES}
        waiting = self._target.execute("SELECT id FROM arriving_totals WHERE source = ?", [self._state.name])
        for part_id in waiting.fetchall():
            with self._state.step():
                taken = self._target.execute("DELETE FROM arriving_totals WHERE id = ? RETURNING name, packed", part_id)
                for name, packed in taken.fetchall():
                    totals.add_rows(self._target, tables[name], msgspec.msgpack.decode(packed))

    def _copy_calls(self, progress: Progress) -> None:
        """The calls get new ids. Those that came in the source's totals must not be totalled again."""
        state = self._state
        counts = f"SELECT count(*), count(CASE WHEN id <= {state.last_call_id} THEN 1 END) FROM calls"
        total, self._copied.earlier_calls = self._source.execute(counts).fetchone()
        for are_totalled in (True, False):
            ids = f"id > {state.last_call_id} AND id {'<=' if are_totalled else '>'} {state.totalled_id}"
            for rows in self._read(f"calls WHERE {ids} ORDER BY id", ("id", *INSERT_CALL.columns)):
                with state.step():
                    with totals.already_totalled(self._target) if are_totalled else nullcontext():
                        self._copied.calls += self._write(INSERT_CALL, [row[1:] for row in rows])
                    totals.catch_up(self._target)
                    call_indexes.catch_up(self._target)
                    state.last_call_id = rows[-1][0]
                progress(self._copied.earlier_calls + self._copied.calls, total)

    def _read(self, table: str, columns: Sequence[str], count: int | None = None) -> Iterator[list[Any]]:
        """The source's rows, in lists of one step each."""
        rows = iter(self._source.execute(f"SELECT {', '.join(columns)} FROM {table}"))
        while some := list(islice(rows, count or STEP_ROWS)):
            yield some

    def _write(self, insert: Insert, rows: Sequence[Row]) -> int:
        """Returns how many rows the target did not refuse."""
        refused = len(write_sound_rows(self._target, insert, rows))
        self._copied.refused_rows += refused
        return len(rows) - refused
