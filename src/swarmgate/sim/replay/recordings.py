"""Recorded traffic: from a ledger, or from a CSV of times and token counts as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar

from msgspec import Struct

from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.sim.replay import csv_cells
from swarmgate.store import reports

T = TypeVar("T")

CALLS_MAX = 2_000_000
LINE_LENGTH_MAX = 100_000
_TITLE_ROWS_MAX = 20
_SPAN_DAYS_MAX = 366
_SPREADSHEET_DAYS = (43_000, 55_000)  # the years 2017 to 2050, as a spreadsheet counts them
_NEEDED = ("timestamp", "input_tokens", "output_tokens")
# Each column's names, in lower case and less all but letters. The first that the file has is taken.
_COLUMNS = {
    "timestamp": ("timestamp", "startedat", "datetime", "time"),
    "input_tokens": ("inputtokens", "contexttokens", "prompttokens", "input"),
    "output_tokens": ("outputtokens", "generatedtokens", "completiontokens", "output"),
    "priority": ("priority",),
    "agent": ("agent", "agentname", "agentid"),
    "conversation": ("conversation", "conversationid"),
    "model": ("model", "modelname"),
}


class Recorded(Struct, gc=False):
    at: float
    model: str  # provider/model
    input_tokens: int
    output_tokens: int
    priority: Priority = Priority.STANDARD
    agent: str = ""
    conversation: str = ""
    task: str = ""
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cap: int | None = None
    asked_effort: str = ""
    effort: str = ""
    served_by: str = ""
    signed: bool = False
    pinned: bool = False
    queued_seconds: float = 0.0
    served_seconds: float | None = None


class _Header(Struct):
    delimiter: str
    places: dict[str, int]
    width: int
    line: int


def read(path: Path, model: str | None) -> list[Recorded]:
    """In order of time. `model` is for a CSV that names none. Raises OSError, ValueError or LedgerError."""
    is_ledger = path.is_dir() or path.suffix.lower() in (".sqlite3", ".sqlite", ".db")
    calls = list(_from_ledger(path) if is_ledger else _from_csv(path, model))
    if not calls:
        raise ValueError("it holds no answered model call")
    return sorted(calls, key=lambda call: call.at)


def _from_ledger(path: Path) -> Iterator[Recorded]:
    answered = "FROM calls WHERE kind = 'model' AND outcome = 'ok'"
    _check_count(next(reports.rows([path], f"SELECT count(*) {answered}"))[0])
    query = f"""
        SELECT started_at, asked, input_tokens, output_tokens, priority, agent, conversation, task, cached_tokens,
            reasoning_tokens, asked_cap, asked_effort, effort, served_by, signed, pinned,
            queued_ms / 1000, (duration_ms - queued_ms) / 1000 {answered}
    """
    for row in reports.rows([path], query):
        yield Recorded(*(*row[:4], BY_LABEL[row[4]], *row[5:]))  # type: ignore[arg-type, unused-ignore]


def _from_csv(path: Path, model: str | None) -> list[Recorded]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if file.seekable():  # a pipe can be read only once
                _check_count(sum(1 for _ in islice(_lines(file), CALLS_MAX + 2)) - 1)
                file.seek(0)
            lines = _lines(file)
            calls = list(islice(_rows(lines, _header(lines), model), CALLS_MAX + 1))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    _check_count(len(calls))
    if calls:
        _check_times(min(call.at for call in calls), max(call.at for call in calls))
    return calls


def _check_times(first: float, last: float) -> None:
    if _SPREADSHEET_DAYS[0] <= first <= last <= min(_SPREADSHEET_DAYS[1], first + _SPAN_DAYS_MAX):
        raise ValueError(f"a time such as {first:g} could be seconds, or a spreadsheet's days: {csv_cells.WRITE_IT_SO}")
    if (days := (last - first) / 86_400) > _SPAN_DAYS_MAX:
        raise ValueError(f"its times span {days:,.0f} days: look for a wrong year, or for seconds among dates")


def _check_count(calls: int) -> None:
    if calls > CALLS_MAX:
        raise ValueError(f"it holds more than {CALLS_MAX:,} calls: replay a part of it")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(LINE_LENGTH_MAX):
        if len(line) == LINE_LENGTH_MAX:
            raise ValueError(f"a line has {LINE_LENGTH_MAX:,} characters or more")
        yield line


def _header(lines: Iterator[str]) -> _Header:
    best: dict[str, int] = {}
    for number, line in enumerate(islice(lines, _TITLE_ROWS_MAX), 1):
        for delimiter in ",;\t":
            names = [re.sub(r"[^a-z]", "", cell.lower()) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            places = _places(names)
            if places.keys() >= set(_NEEDED):
                return _Header(delimiter, places, len(names), number)
            best = max(best, places, key=len)
    raise ValueError(f"no header names {' and '.join(column for column in _NEEDED if column not in best)}")


def _places(names: list[str]) -> dict[str, int]:
    found = {column: next((each for each in known if each in names), None) for column, known in _COLUMNS.items()}
    return {column: names.index(name) for column, name in found.items() if name}


def _rows(lines: Iterator[str], header: _Header, model: str | None) -> Iterator[Recorded]:
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    line = header.line + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row):
                yield _call(_cells(row, header), model)
            line = header.line + rows.line_num + 1
    except (ValueError, csv.Error) as cause:
        raise ValueError(f"line {line}: {cause}") from None


def _cells(row: list[str], header: _Header) -> dict[str, str]:
    if any(cell.strip() for cell in row[header.width :]):
        raise ValueError("it has more cells than the header: put quotes around a value that has a comma")
    cells = {column: row[place].strip() for column, place in header.places.items() if place < len(row)}
    if any("\n" in cell or "\r" in cell for cell in cells.values()):
        raise ValueError("a cell runs on into the next line: close its quote")
    if not any(map(str.isdigit, cells.get("timestamp", ""))):
        raise ValueError("it has no timestamp: remove a row of totals or notes")
    return cells


def _call(cells: dict[str, str], model: str | None) -> Recorded:
    def read(column: str, parse: Callable[[str], T], default: str = "") -> T:
        try:
            return parse(cells.get(column) or default)
        except ValueError as cause:
            raise ValueError(f"{column}: {cause}") from None

    if not (name := cells.get("model") or model):
        raise ValueError("it names no model: pass --model provider/model")
    return Recorded(
        at=read("timestamp", csv_cells.seconds),
        model=name,
        input_tokens=read("input_tokens", csv_cells.tokens),
        output_tokens=read("output_tokens", csv_cells.tokens),
        priority=read("priority", Priority.parse, "standard"),
        agent=cells.get("agent", ""),
        conversation=cells.get("conversation", ""),
    )
