"""Finds the table of calls in a CSV file, as spreadsheets save it, and gives its rows as text by column."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TextIO, TypeVar

from msgspec import Struct

from swarmgate.sim.kit.lines import bounded_lines

T = TypeVar("T")

_HEADER_LINE_MAX = 20  # Titles and notes may come before the header.
_DELIMITERS = ",;\t"
_REQUIRED_COLUMNS = ("timestamp", "input_tokens", "output_tokens")
# The headings that each column may have, in lower case and with only their letters. The first that a file has is used.
_HEADINGS = {
    "timestamp": ("timestamp", "startedat", "datetime", "time"),
    "input_tokens": ("inputtokens", "contexttokens", "prompttokens", "input"),
    "output_tokens": ("outputtokens", "generatedtokens", "completiontokens", "output"),
    "cached_tokens": ("cachedtokens",),
    "priority": ("priority",),
    "agent": ("agent", "agentname", "agentid"),
    "conversation": ("conversation", "conversationid"),
    "model": ("model", "modelname"),
    "task": ("task", "taskid"),
    "key": ("keyname", "key"),
    "difficulty": ("difficulty",),
}


class _Header(Struct):
    """What a file's header row says about the rows beneath it."""

    delimiter: str
    positions: dict[str, int]  # of each column that is known
    width: int  # in cells, counting the unknown columns too
    line_number: int


def read_rows(file: TextIO, convert: Callable[[dict[str, str]], T]) -> Iterator[T]:
    """Gives `convert(cells by column)` for each row that is not blank. A ValueError gains the row's line number."""
    lines = bounded_lines(file)
    header = _find_header(lines)
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    # A quoted cell can span lines, so this is the line on which the row that is being read begins.
    line_number = header.line_number + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row):
                yield convert(_cells_by_column(row, header))
            line_number = header.line_number + rows.line_num + 1
    except (ValueError, csv.Error) as cause:
        raise ValueError(f"line {line_number}: {cause}") from None


def _find_header(lines: Iterator[str]) -> _Header:
    """Consumes lines up to the first that names all the required columns, with any of the delimiters."""
    closest: dict[str, int] = {}
    for line_number, line in enumerate(islice(lines, _HEADER_LINE_MAX), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter), [])
            positions = _column_positions(cells)
            if all(column in positions for column in _REQUIRED_COLUMNS):
                return _Header(delimiter, positions, len(cells), line_number)
            if len(positions) > len(closest):
                closest = positions
    missing = [column for column in _REQUIRED_COLUMNS if column not in closest]
    raise ValueError(f"no header names {' and '.join(missing)}")


def _column_positions(cells: list[str]) -> dict[str, int]:
    headings = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    positions = {}
    for column, known_headings in _HEADINGS.items():
        for heading in known_headings:
            if heading in headings:
                positions[column] = headings.index(heading)
                break
    return positions


def _cells_by_column(row: list[str], header: _Header) -> dict[str, str]:
    if any(cell.strip() for cell in row[header.width :]):
        raise ValueError("it has more cells than the header: put quotes around a value that has a comma")
    cells = {column: row[position].strip() for column, position in header.positions.items() if position < len(row)}
    if any("\n" in cell or "\r" in cell for cell in cells.values()):
        raise ValueError("a cell runs on into the next line: close its quote")
    if not any(map(str.isdigit, cells.get("timestamp", ""))):
        raise ValueError("it has no timestamp: remove a row of totals or notes")
    return cells
