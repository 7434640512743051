"""Recorded traffic: from a ledger, or from a CSV of times and token counts as spreadsheets save it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar

from msgspec import Struct

from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.sim.replay import csv_cells, csv_table
from swarmgate.store import reports
from swarmgate.store.ledger_tables import DEPLOYMENT

T = TypeVar("T")

CALLS_MAX = 2_000_000
_LEDGER_SUFFIXES = (".sqlite3", ".sqlite", ".db")
_SPAN_DAYS_MAX = 366
# A spreadsheet may save a date as its count of days. These counts stand for the years 2017 and 2050.
_SPREADSHEET_DAY_MIN = 43_000
_SPREADSHEET_DAY_MAX = 55_000


class RecordedCall(Struct, gc=False):
    """One model call that was answered. A CSV gives the fields up to `cached_tokens`, and a ledger gives them all."""

    at: float  # when it arrived, in seconds
    model: str  # what it asked for, as provider/model
    input_tokens: int
    output_tokens: int
    priority: Priority = Priority.STANDARD
    agent: str = ""
    conversation: str = ""
    cached_tokens: int = 0
    task: str = ""
    reasoning_tokens: int = 0
    cap: int | None = None  # the caller's own limit on output tokens
    asked_effort: str = ""
    effort: str = ""  # what it was served with, after any step
    served_by: str = ""
    signed: bool = False
    pinned: bool = False
    queued_seconds: float = 0.0
    served_seconds: float | None = None  # how long it took, apart from its wait at the gate
    deployment: str = ""  # of the model in `served_by`


def read(path: Path, model: str | None) -> list[RecordedCall]:
    """Gives the calls in order of time. `model` is for a CSV that names none.

    Raises OSError, ValueError or LedgerError.
    """
    is_ledger = path.is_dir() or path.suffix.lower() in _LEDGER_SUFFIXES
    calls = list(_from_ledger(path)) if is_ledger else _from_csv(path, model)
    if not calls:
        raise ValueError("it holds no answered model call")
    return sorted(calls, key=lambda call: call.at)


def _from_ledger(path: Path) -> Iterator[RecordedCall]:
    answered = "FROM calls WHERE kind = 'model' AND outcome = 'ok'"
    (count,) = next(reports.rows([path], f"SELECT count(*) {answered}"))
    _check_count(count)
    # The columns are in the order of Recorded's fields.
    query = f"""
        SELECT started_at, asked, input_tokens, output_tokens, priority, agent, conversation, cached_tokens, task,
            reasoning_tokens, asked_cap, asked_effort, effort, served_by, signed, pinned,
            queued_ms / 1000, (duration_ms - queued_ms) / 1000, {DEPLOYMENT} {answered}
    """
    for started_at, model, input_tokens, output_tokens, priority, *other_fields in reports.rows([path], query):
        yield RecordedCall(started_at, model, input_tokens, output_tokens, BY_LABEL[priority], *other_fields)


def _from_csv(path: Path, default_model: str | None) -> list[RecordedCall]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if file.seekable():  # A pipe can be read only once, so its calls are counted as they are read.
                _check_line_count(file)
            rows = csv_table.read_rows(file, partial(_call_in_row, default_model=default_model))
            calls = list(islice(rows, CALLS_MAX + 1))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    _check_count(len(calls))
    if calls:
        _check_times(min(call.at for call in calls), max(call.at for call in calls))
    return calls


def _check_line_count(file: TextIO) -> None:
    """Refuses a file that is too long before any time or memory is spent on its rows, and rewinds it."""
    lines = sum(1 for _ in islice(csv_table.bounded_lines(file), CALLS_MAX + 2))
    _check_count(lines - 1)  # One line is the header.
    file.seek(0)


def _check_count(calls: int) -> None:
    if calls > CALLS_MAX:
        raise ValueError(f"it holds more than {CALLS_MAX:,} calls: replay a part of it")


def _check_times(first: float, last: float) -> None:
    """Refuses times that each make sense alone, but that together suggest a wrong unit or a slip."""
    in_range_of_spreadsheet_days = first >= _SPREADSHEET_DAY_MIN and last <= _SPREADSHEET_DAY_MAX
    if in_range_of_spreadsheet_days and last <= first + _SPAN_DAYS_MAX:
        hint = csv_cells.TIME_FORMAT_HINT
        raise ValueError(f"a time such as {first:g} could be seconds, or a spreadsheet's days: {hint}")
    span_days = (last - first) / 86_400
    if span_days > _SPAN_DAYS_MAX:
        raise ValueError(f"its times span {span_days:,.0f} days: look for a wrong year, or for seconds among dates")


def _call_in_row(cells: dict[str, str], default_model: str | None) -> RecordedCall:
    def read_cell(column: str, parse: Callable[[str], T], default: str = "") -> T:
        try:
            return parse(cells.get(column) or default)
        except ValueError as cause:
            raise ValueError(f"{column}: {cause}") from None

    model = cells.get("model") or default_model
    if not model:
        raise ValueError("it names no model: pass --model provider/model")
    call = RecordedCall(
        at=read_cell("timestamp", csv_cells.seconds),
        model=model,
        input_tokens=read_cell("input_tokens", csv_cells.tokens),
        output_tokens=read_cell("output_tokens", csv_cells.tokens),
        priority=read_cell("priority", Priority.parse, "standard"),
        agent=cells.get("agent", ""),
        conversation=cells.get("conversation", ""),
        cached_tokens=read_cell("cached_tokens", csv_cells.tokens, "0"),
    )
    if call.cached_tokens > call.input_tokens:
        raise ValueError("cached_tokens exceeds input_tokens, which must include them")
    return call
