"""Recorded traffic: from a ledger, or from a CSV of times and token counts as spreadsheets save it."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar

from swarmgate.core.difficulty import parse_difficulty
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import csv_cells
from swarmgate.sim.kit.lines import bounded_lines
from swarmgate.sim.replay import csv_table, ledger_rows
from swarmgate.sim.replay.recorded import Progress, RecordedCall, Recording, no_progress
from swarmgate.store.ledger.database import Address
from swarmgate.store.ledger.outcomes import outcomes_in

T = TypeVar("T")

CALLS_MAX = 2_000_000
_LEDGER_SUFFIXES = (".sqlite3", ".sqlite", ".db")
_SPAN_DAYS_MAX = 366
# A spreadsheet may save a date as its count of days. These counts stand for the years 2017 and 2050.
_SPREADSHEET_DAY_MIN = 43_000
_SPREADSHEET_DAY_MAX = 55_000


def read(source: Address, model: str | None, progress: Progress = no_progress) -> Recording:
    """`model` is for a CSV that names none. Raises OSError, ValueError or LedgerError."""
    if isinstance(source, Path) and not source.is_dir() and source.suffix.lower() not in _LEDGER_SUFFIXES:
        recording = _from_csv(source, model, progress)
    else:
        recording = _from_ledger(source, progress)
    if not any(call.kind == "model" for call in recording.calls):
        raise ValueError("it holds no answered model call")
    return recording


def _from_ledger(ledger: Address, progress: Progress) -> Recording:
    counts = ledger_rows.count_by_kind(ledger)
    _check_count(counts["model"])
    with_tools = counts["model"] + counts["tool"] <= CALLS_MAX
    recording = ledger_rows.read_ledger(ledger, counts, progress, with_tools=with_tools)
    recording.outcomes = list(outcomes_in([ledger]))
    return recording


def _from_csv(path: Path, default_model: str | None, progress: Progress) -> Recording:
    calls: list[RecordedCall] = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            # A pipe can be read only once, so its calls are counted as they are read.
            total = _count_rows(file) if file.seekable() else None
            rows = csv_table.read_rows(file, partial(_call_in_row, default_model=default_model))
            for call in islice(rows, CALLS_MAX + 1):
                calls.append(call)
                progress(len(calls), total)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    _check_count(len(calls))
    calls.sort(key=lambda call: call.at)
    if calls:
        _check_times(calls[0].at, calls[-1].at)
    return Recording(calls)


def _count_rows(file: TextIO) -> int:
    """Refuses a file that is too long before any time or memory is spent on its rows, and rewinds it."""
    lines = sum(1 for _ in islice(bounded_lines(file), CALLS_MAX + 2))
    rows = lines - 1  # One line is the header.
    _check_count(rows)
    file.seek(0)
    return rows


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
        input_tokens=read_cell("input_tokens", csv_cells.count),
        output_tokens=read_cell("output_tokens", csv_cells.count),
        priority=read_cell("priority", Priority.parse) if cells.get("priority") else None,
        agent=cells.get("agent", ""),
        conversation=cells.get("conversation", ""),
        cached_tokens=read_cell("cached_tokens", csv_cells.count, "0"),
        task=cells.get("task", ""),
        key=cells.get("key", ""),
        difficulty=read_cell("difficulty", parse_difficulty) if cells.get("difficulty") else None,
    )
    if call.cached_tokens > call.input_tokens:
        raise ValueError("cached_tokens exceeds input_tokens, which must include them")
    return call
