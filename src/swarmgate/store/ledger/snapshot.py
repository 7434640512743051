"""Reads sums over any range of time from one ledger.

The middle of the range is read from the totals of the longest periods that fit into it, and what is left on each side
from ever shorter ones. The very edges are read from the calls' own rows, as are the calls that await being totalled.
"""

import math
import sqlite3
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.connection import Connection, LedgerError
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, distinct, open_ledger
from swarmgate.store.ledger.total_marks import Marks
from swarmgate.store.ledger.total_tables import DAY, FORTNIGHT, NAMES, TotalsTable, positions, whole_seconds

Source = Address | Connection  # Whoever gives an open connection can interrupt it.
END_OF_TIME = 200_000 * FORTNIGHT  # In the year 9636. Like 0, it is the beginning of a period of every span.
_DATE_FORMATS = {
    "sqlite": {"day": "date({}, 'unixepoch')", "month": "strftime('%Y-%m', {}, 'unixepoch')"},
    "postgres": {
        "day": "to_char(to_timestamp({}) AT TIME ZONE 'UTC', 'YYYY-MM-DD')",
        "month": "to_char(to_timestamp({}) AT TIME ZONE 'UTC', 'YYYY-MM')",
    },
}


class TimeRange(NamedTuple):
    """From `since` up to, but not including, `until`. Both are seconds since the epoch."""

    since: float = 0
    until: float = END_OF_TIME

    @classmethod
    def of(cls, since: float, until: float | None) -> "TimeRange":
        """No call is older than the epoch, so any time before it stands for it."""
        since = min(max(since, 0), END_OF_TIME)
        return cls(since, END_OF_TIME if until is None else min(max(until, since), END_OF_TIME))


ALL_TIME = TimeRange()


class Question(NamedTuple):
    """What is asked of a table of totals."""

    table: TotalsTable
    by: Sequence[str | int]  # Names, "day", "month", or the seconds of a bucket, which is given by its beginning.
    where: Mapping[str, str] = {}  # The value that each of some names must have.
    prefers_calls: bool = False  # It is slow, but their own rows have the names that a crowded period has lost.

    @property
    def spans(self) -> list[int]:
        """Those whose periods each lie within one group."""
        lengths = [DAY if each in ("day", "month") else each for each in self.by if each not in NAMES]
        return [span for span in self.table.spans if all(int(length) % span == 0 for length in lengths)]


class _Piece(NamedTuple):
    span: int | None  # None for a piece that is read from the calls.
    time: TimeRange


class Snapshot:
    """A ledger as it was at one moment, so that a call which is totalled meanwhile is counted once."""

    def __init__(self, database: Connection) -> None:
        self.database = database
        self.marks = Marks(database)

    def answerable(self, question: Question, time: TimeRange) -> TimeRange:
        """The range itself, but an edge that needs calls which have been deleted is moved out to midnight."""
        since, until = time
        if not self._has_period_at(question, since) and since <= self.marks.calls_deleted_until:
            since = _floor(since, DAY)
        last_period = _floor(until, min(self._spans_at(question, until), default=DAY))
        if last_period < until and max(since, last_period) <= self.marks.calls_deleted_until:
            until = _ceiling(until, DAY)
        return TimeRange(since, until)

    def rows(self, question: Question, time: TimeRange, top: int | None = None) -> list[Any]:
        """For each group: its values of `by`, and the table's figures. With `top`, only that many of the dearest."""
        return list(self.stream(question, time, top))

    def stream(self, question: Question, time: TimeRange, top: int | None = None) -> Generator[Any, None, None]:
        """As `rows`, for more than should be in memory at once. Finish it or close it before the next question."""
        pieces = self._pieces_for(question, time)
        parts = [self._from_totals(question, *each) for each in pieces if each.span]
        parts += [
            self._from_calls(question, "started_at >= ? AND started_at < ?", *at) for span, at in pieces if not span
        ]
        if totalled := [each.time for each in pieces if each.span]:
            # The plus keeps the search to the index by id. With both of its ends PostgreSQL expects few rows.
            untotalled = "id > ? AND id <= (SELECT max(id) FROM calls) AND +started_at >= ? AND +started_at < ?"
            since, until = min(each.since for each in totalled), max(each.until for each in totalled)
            parts.append(self._from_calls(question, untotalled, self.marks.totalled_id, since, until))
        if not parts:
            return
        groups = [f"group_{index}" for index in range(len(question.by))]
        query = f"""
            SELECT {", ".join([*groups, question.table.figures_of_totals])}
            FROM ({" UNION ALL ".join(part for part, _ in parts)}) AS parts {_grouping(question)}
        """
        if top is not None:
            query += f" ORDER BY {', '.join(['dollars DESC', 'calls DESC', *groups])} LIMIT {top:d}"
        with closing(self.database.stream(query, [value for _, values in parts for value in values])) as found:
            yield from (row for row in found if row[len(groups)])  # Sums without groups have a row even for no calls.

    def _spans_at(self, question: Question, at: float) -> list[int]:
        return [span for span in question.spans if _floor(at, span) >= self._kept_since(span)]

    def _has_period_at(self, question: Question, at: float) -> bool:
        return any(at % span == 0 for span in self._spans_at(question, at))

    def _kept_since(self, span: int) -> float:
        """Nothing outlasts the daily totals, so they have all that there is of any day."""
        if span == DAY:
            return 0
        return max(0, self.marks.kept_since(span), self.marks.kept_since(DAY))

    def _pieces_for(self, question: Question, time: TimeRange) -> list[_Piece]:
        if not question.prefers_calls:
            return self._pieces(time, question.spans)
        first_whole_day = _floor(max(self.marks.calls_deleted_until, -1), DAY) + DAY
        border = min(max(time.since, first_whole_day), time.until)
        older = self._pieces(TimeRange(time.since, border), question.spans)
        return older + self._pieces(TimeRange(border, time.until), ())

    def _pieces(self, time: TimeRange, spans: Sequence[int]) -> list[_Piece]:
        if time.since >= time.until:
            return []
        if not spans:
            return [_Piece(None, time)]
        *shorter, span = spans
        middle = TimeRange(_ceiling(max(time.since, self._kept_since(span)), span), _floor(time.until, span))
        if middle.since >= middle.until:
            return self._pieces(time, shorter)
        before = self._pieces(TimeRange(time.since, middle.since), shorter)
        return [*before, _Piece(span, middle), *self._pieces(TimeRange(middle.until, time.until), shorter)]

    def _from_totals(self, question: Question, span: int | None, time: TimeRange) -> tuple[str, list[object]]:
        table = question.table
        columns = [*self._groups(question, {name: name for name in table.names}, "began_at"), table.figures_of_totals]
        conditions = ["span = ? AND began_at >= ? AND began_at < ?", *(f"{name} = ?" for name in question.where)]
        query = f"SELECT {', '.join(columns)} FROM {table.name} WHERE {' AND '.join(conditions)} {_grouping(question)}"
        return query, [span, *time, *question.where.values()]

    def _from_calls(self, question: Question, condition: str, *values: float) -> tuple[str, list[object]]:
        table = question.table
        columns = [*self._groups(question, NAMES, whole_seconds(self.database.dialect)), table.figures_of_calls]
        conditions = [condition, table.condition, *(f"{NAMES[name]} = ?" for name in question.where)]
        query = f"SELECT {', '.join(columns)} FROM calls WHERE {' AND '.join(conditions)} {_grouping(question)}"
        return query, [*values, *question.where.values()]

    def _groups(self, question: Question, names: Mapping[str, str], seconds: str) -> list[str]:
        """`names` and `seconds` are the SQL for a row's names and for its time."""
        known = {name: each.format(seconds) for name, each in _DATE_FORMATS[self.database.dialect].items()} | dict(
            names
        )
        groups = [known[each] if isinstance(each, str) else f"{seconds} / {each} * {each}" for each in question.by]
        return [f"{group} AS group_{index}" for index, group in enumerate(groups)]


@contextmanager
def snapshot_of(ledger: Source) -> Iterator[Snapshot]:
    """Raises LedgerError."""
    try:
        with ExitStack() as stack:
            if isinstance(ledger, Path | PostgresUrl):
                database = stack.enter_context(closing(open_ledger(ledger, write=False)))
            else:
                database = ledger
            database.execute("BEGIN" if database.dialect == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            stack.callback(_end_transaction, database)
            if database.dialect == "postgres":
                database.execute("SET LOCAL jit = off")  # Compiling so many sums takes longer than computing them.
            yield Snapshot(database)
    except (sqlite3.Error, OSError) as error:
        raise LedgerError(f"{ledger} cannot be read as a ledger: {error}") from error


def each_once(ledgers: Sequence[Source]) -> list[Source]:
    """As `distinct`, of ledgers that may be open already."""
    addresses = [each for each in ledgers if isinstance(each, Path | PostgresUrl)]
    return [*distinct(addresses), *(each for each in ledgers if each not in addresses)]


def _end_transaction(database: Connection) -> None:
    with suppress(*DATABASE_ERRORS):  # An error may have ended it already, and that error is the one to tell.
        database.execute("ROLLBACK")


def _grouping(question: Question) -> str:
    return f"GROUP BY {positions(len(question.by))}" if question.by else ""


def _floor(at: float, span: int) -> int:
    return math.floor(at) // span * span


def _ceiling(at: float, span: int) -> int:
    return -_floor(-at, span)
