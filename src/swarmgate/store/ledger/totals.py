"""Keeps the totals in step with the calls, and deletes the calls and totals that are too old.

Calls are totalled in the order of their ids, some thousands at a time, because the calls of a large batch share more
rows of totals. Readers add the calls that have not been totalled yet, so the delay does not show.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from swarmgate.config import schema
from swarmgate.store.ledger.connection import Connection, Row
from swarmgate.store.ledger.total_marks import Marks
from swarmgate.store.ledger.total_tables import (
    DAY,
    HOUR,
    MINUTE,
    NAMES,
    OTHER,
    TOTALS_TABLES,
    TotalsTable,
    positions,
    whole_seconds,
)

DAYS_BEYOND_CALLS = 400  # Daily totals outlive the calls' rows by this, which is more than any 13 months.
_DAYS_KEPT = {MINUTE: 8, HOUR: 100}
# These two are for one transaction, so that none holds the ledger's lock for long.
STEP_CALLS = 5_000
_PRUNE_ROWS_MAX = 200_000
# The names that callers can invent, each with how many of the dearest are always kept. Many keys make many rows too,
# and that is no reason to forget the few names that they share.
NAMES_KEPT = {"agent": 500, "model": 50, "asked": 50}


def catch_up(database: Connection) -> bool:
    """Call this in the transaction that has written calls. Returns whether it should soon be called again."""
    marks = Marks(database)
    latest_id = _latest_id(database)
    if latest_id < marks.totalled_id:  # Somebody has deleted the latest calls by hand, and their ids are in use again.
        marks.note_totalled(latest_id)
    if latest_id - marks.totalled_id >= STEP_CALLS:
        _total_next_calls(database, marks)
    return latest_id - marks.totalled_id >= STEP_CALLS


def prune(database: Connection, settings: schema.Ledger, now: float) -> None:
    """Call this in a transaction. No call is deleted before it has been totalled."""
    marks = Marks(database)
    _total_next_calls(database, marks)
    too_old = "started_at < ? AND +id <= ? ORDER BY started_at, id"  # The plus keeps the search to the index by time.
    _delete_calls(database, marks, too_old, [now - settings.retention_days * DAY, marks.totalled_id])
    last_surplus_id = min(_latest_id(database) - settings.max_rows, marks.totalled_id)
    _delete_calls(database, marks, "id <= ? ORDER BY id", [last_surplus_id])
    # If the latest calls were deleted, the next ones are given their ids.
    marks.note_totalled(min(marks.totalled_id, _latest_id(database)))
    for table in TOTALS_TABLES:
        for span in table.spans:
            days = _DAYS_KEPT.get(span, settings.retention_days + DAYS_BEYOND_CALLS)
            before = int(max(0, now - days * DAY)) // span * span
            database.execute(f"DELETE FROM {table.name} WHERE span = ? AND began_at < ?", [span, before])
            marks.note_totals_deleted(span, before)


@contextmanager
def already_totalled(database: Connection) -> Iterator[None]:
    """The calls that are inserted inside this are not totalled, since `add_rows` brings their totals.

    Use it in a transaction.
    """
    marks = Marks(database)
    while _total_next_calls(database, marks):
        pass
    yield
    marks.note_totalled(_latest_id(database))


def add_rows(database: Connection, table: TotalsTable, rows: Sequence[Row]) -> None:
    """Add up to a thousand of another ledger's rows of totals, each with the values of `table.columns`."""
    placeholders = f"({', '.join('?' * len(table.columns))})"
    statement = table.adding(f"VALUES {', '.join([placeholders] * len(rows))}")
    database.execute(statement, [value for row in rows for value in row])


def _latest_id(database: Connection) -> int:
    return database.execute("SELECT max(id) FROM calls").fetchone()[0] or 0


def _total_next_calls(database: Connection, marks: Marks) -> bool:
    """Returns whether there were any."""
    batch = "SELECT id, started_at FROM calls WHERE id > ? ORDER BY id LIMIT ?"
    query = f"SELECT max(id), min(started_at), max(started_at) FROM ({batch}) AS batch"
    last_id, earliest, latest = database.execute(query, [marks.totalled_id, STEP_CALLS]).fetchone()
    if last_id is None:
        return False
    for table in TOTALS_TABLES:
        database.execute(_adding_calls(table, database.dialect), [marks.totalled_id, last_id])
        # A call adds at most one row to a period, so to look this seldom keeps it within about twice its limit.
        if table.rows_max and last_id // table.rows_max > marks.totalled_id // table.rows_max:
            for span, began_at in _crowded_periods(database, table, earliest, latest):
                _fold_cheapest_names(database, table, span, began_at)
    marks.note_totalled(last_id)
    return True


def _adding_calls(table: TotalsTable, dialect: str) -> str:
    """It takes the id before the first call, and that of the last. The calls are read once for all the spans."""
    shortest = table.spans[0]
    names = ", ".join(f"{NAMES[name]} AS {name}" for name in table.names)
    batch = f"""
        SELECT {whole_seconds(dialect)} / {shortest} * {shortest} AS began_at, {names}, {table.figures_of_calls}
        FROM calls WHERE id > ? AND id <= ? AND {table.condition} GROUP BY {positions(1 + len(table.names))}
    """
    spans = " UNION ALL ".join(f"SELECT {span} AS span" for span in table.spans)
    return table.adding(f"""
        SELECT span, began_at / span * span, {", ".join(table.names)}, {table.figures_of_totals}
        FROM ({batch}) AS batch CROSS JOIN ({spans}) AS spans GROUP BY {positions(len(table.key_columns))}
    """)


def _crowded_periods(database: Connection, table: TotalsTable, earliest: float, latest: float) -> list[tuple[int, int]]:
    """The span and the beginning of each period between these times that has too many rows."""
    query = f"""
        SELECT span, began_at FROM {table.name} WHERE span = ? AND began_at > ? AND began_at <= ?
        GROUP BY 1, 2 HAVING count(*) > {table.rows_max}
    """
    return [row for span in table.spans for row in database.execute(query, [span, int(earliest) - span, int(latest)])]


def _fold_cheapest_names(database: Connection, table: TotalsTable, span: int, began_at: int) -> None:
    """Rename agents or models as OTHER, until the period has about half of the rows that it may have."""
    of_period = f"FROM {table.name} WHERE span = {span} AND began_at = {began_at}"

    def count(what: str) -> int:
        return int(database.execute(f"SELECT count({what}) {of_period}").fetchone()[0])

    counts = {name: count(f"DISTINCT {name}") for name in table.names if name in NAMES_KEPT}
    for name in sorted(counts, key=counts.__getitem__, reverse=True):
        if counts[name] <= 2 * NAMES_KEPT[name] or count("*") <= table.rows_max:
            continue
        ranked = f"""
            SELECT {name}, row_number() OVER dearest AS place, sum(count(*)) OVER dearest AS rows_so_far
            {of_period} AND {name} != '{OTHER}' GROUP BY 1
            WINDOW dearest AS (ORDER BY sum(dollars) DESC, sum(calls) DESC, {name})
        """
        is_cheap = f"place > {NAMES_KEPT[name]} AND rows_so_far > {table.rows_max // 2}"
        cheapest = f"{of_period} AND {name} IN (SELECT {name} FROM ({ranked}) AS ranked WHERE {is_cheap})"
        renamed = {name: f"CAST('{OTHER}' AS TEXT)"}
        if name == "model":  # An invented model is its own deployment, unless it was never sent.
            renamed["deployment"] = f"CASE WHEN deployment = '' THEN '' ELSE '{OTHER}' END"
        columns = ", ".join(renamed.get(column, column) for column in table.key_columns)
        groups = positions(len(table.key_columns))
        database.execute(table.adding(f"SELECT {columns}, {table.figures_of_totals} {cheapest} GROUP BY {groups}"))
        database.execute(f"DELETE {cheapest}")


def _delete_calls(database: Connection, marks: Marks, condition: str, parameters: Sequence[float]) -> None:
    """`condition` ends with an order, so that both statements find the same rows."""
    chosen = f"FROM calls WHERE {condition} LIMIT {_PRUNE_ROWS_MAX}"
    (latest,) = database.execute(
        f"SELECT max(started_at) FROM (SELECT started_at {chosen}) AS old", parameters
    ).fetchone()
    if latest is not None:
        database.execute(f"DELETE FROM calls WHERE id IN (SELECT id {chosen})", parameters)
        marks.note_calls_deleted(latest)
