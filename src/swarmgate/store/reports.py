"""Reads ledgers: one, or those of several nodes together."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from swarmgate.store.ledger_format import FILE_NAME, LedgerError, open_ledger

GROUPS = {
    "agent": "agent",
    "priority": "priority",
    "model": "coalesce(nullif(served_by, ''), asked)",
    "day": "date(started_at, 'unixepoch')",
    "key": "key_name",
}
_TOTALS = """
    count(*), sum(outcome != 'ok'), sum(step > 0), sum(spoiled),
    sum(kind = 'model' AND dollars IS NULL AND input_tokens > 0),
    sum(input_tokens), sum(cached_tokens), sum(output_tokens),
    total(dollars), total(dollars_saved), total(queued_ms), max(queued_ms)
"""


class Line(Struct):
    name: str
    calls: int
    failed: int
    stepped_share: float
    answers_cut: int
    unpriced_calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    dollars: float
    estimated_dollars_saved: float
    mean_wait_ms: float
    max_wait_ms: float


def rows(ledgers: Sequence[Path], query: str, parameters: Sequence[object] = ()) -> Iterator[Any]:
    """Each ledger is a file, or a data folder. Raises LedgerError."""
    for path in dict.fromkeys((path / FILE_NAME if path.is_dir() else path).resolve() for path in ledgers):
        try:
            with closing(open_ledger(path, write=False)) as database:
                yield from database.execute(query, parameters)
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"{path} cannot be read as a ledger: {error}") from error


def report(ledgers: Sequence[Path], by: str, since: float = 0.0) -> list[Line]:
    parts: dict[str, list[Sequence[Any]]] = defaultdict(list)
    query = f"SELECT {GROUPS[by]}, {_TOTALS} FROM calls WHERE started_at >= ? GROUP BY 1"
    for name, *totals in rows(ledgers, query, [since]):
        parts[name].append(totals)
    lines = [_line(name, totals) for name, totals in sorted(parts.items())]
    return lines if by in ("day", "priority") else sorted(lines, key=lambda line: (-line.dollars, -line.calls))


def _line(name: str, parts: list[Sequence[Any]]) -> Line:
    *summed, longest_waits = zip(*parts, strict=True)
    calls, failed, stepped, cut, unpriced, tokens_in, cached, tokens_out, dollars, saved, waited_ms = map(sum, summed)
    return Line(
        name, calls, failed, round(stepped / calls, 4), cut, unpriced, tokens_in, cached, tokens_out,
        round(dollars, 6), round(saved, 6), round(waited_ms / calls, 1), round(max(longest_waits), 1),
    )  # fmt: skip
