"""Recorded traffic: from a ledger, or from a CSV of times and token counts as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from msgspec import Struct

from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.store import reports

CALLS_MAX = 2_000_000
_TITLE_ROWS_MAX = 20
_WRITE_IT_SO = "write it as 2026-01-31 18:17:03.97"
_COLUMNS = {
    "time": ("timestamp", "time", "startedat", "datetime", "seconds"),
    "input": ("contexttokens", "inputtokens", "prompttokens", "input"),
    "output": ("generatedtokens", "outputtokens", "completiontokens", "output"),
    **{name: (name,) for name in ("priority", "agent", "conversation", "model")},
}
_SLASH_DATE = re.compile(
    r"(\d{1,2})[/.](\d{1,2})[/.](\d{4}) +(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([ap]m)?", re.IGNORECASE
)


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


def read(path: Path, model: str | None) -> list[Recorded]:
    """In order of time. `model` is for a CSV that names none. Raises OSError, ValueError or LedgerError."""
    is_ledger = path.is_dir() or path.suffix.lower() in (".sqlite3", ".sqlite", ".db")
    calls = list(islice(_from_ledger(path) if is_ledger else _from_csv(path, model), CALLS_MAX + 1))
    if not 0 < len(calls) <= CALLS_MAX:
        raise ValueError(f"it must hold from 1 to {CALLS_MAX:,} answered model calls")
    return sorted(calls, key=lambda call: call.at)


def _from_ledger(path: Path) -> Iterator[Recorded]:
    query = """
        SELECT started_at, asked, input_tokens, output_tokens, priority, agent, conversation, task, cached_tokens,
            reasoning_tokens, asked_cap, asked_effort, effort, served_by, signed, pinned,
            queued_ms / 1000, (duration_ms - queued_ms) / 1000
        FROM calls WHERE kind = 'model' AND outcome = 'ok'
    """
    for row in reports.rows([path], query):
        yield Recorded(*(*row[:4], BY_LABEL[row[4]], *row[5:]))  # type: ignore[arg-type, unused-ignore]


def _from_csv(path: Path, model: str | None) -> Iterator[Recorded]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            delimiter, places, skipped = _header(file)
            rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for row in rows:
                if any(cell.strip() for cell in row):
                    cells = {name: row[place].strip() for name, place in places.items() if place < len(row)}
                    yield _call(cells, model, skipped + rows.line_num)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    except csv.Error as error:
        raise ValueError(str(error)) from None


def _header(lines: Iterator[str]) -> tuple[str, dict[str, int], int]:
    """The delimiter, each column's place, and the header's line number."""
    for number, line in enumerate(islice(lines, _TITLE_ROWS_MAX), 1):
        for delimiter in ",;\t":
            names = [re.sub(r"[^a-z]", "", cell.lower()) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            places = {
                column: names.index(alias)
                for column, aliases in _COLUMNS.items()
                for alias in aliases[::-1]
                if alias in names
            }
            if {"time", "input", "output"} <= places.keys():
                return delimiter, places, number
    raise ValueError("no header names the columns timestamp, input_tokens and output_tokens")


def _call(cells: dict[str, str], model: str | None, line: int) -> Recorded:
    try:
        if not (name := cells.get("model") or model):
            raise ValueError("it names no model: pass --model provider/model")
        return Recorded(
            at=_seconds(cells.get("time", "")),
            model=name,
            input_tokens=_tokens(cells.get("input", "")),
            output_tokens=_tokens(cells.get("output", "")),
            priority=Priority.parse(cells.get("priority") or "standard"),
            agent=cells.get("agent", ""),
            conversation=cells.get("conversation", ""),
        )
    except ValueError as cause:
        raise ValueError(f"line {line}: {cause}") from None


def _tokens(text: str) -> int:
    """Tokens are whole, so a mark before three digits can only group thousands."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?[0-8]", text):
        return round(float(text))
    if not (match := re.fullmatch(r"([1-9]\d{0,2}(?:[,.\s']\d{3}){1,2}|\d{1,9})(?:[.,]00?)?", text)):
        raise ValueError(f"{text[:40]!r} is not a number of tokens")
    return int(re.sub(r"\D", "", match[1]))


def _seconds(text: str) -> float:
    if re.fullmatch(r"\d{1,11}([.,]\d+)?", text):
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}|4\d{4}[.,]\d{5,}", text):
            raise ValueError(f"the time {text} could be seconds, or a spreadsheet's own number: {_WRITE_IT_SO}")
        return float(text.replace(",", "."))
    if match := _SLASH_DATE.fullmatch(text):
        first, second, year, hour, minute = map(int, match.groups()[:5])
        if first != second and max(first, second) <= 12:
            raise ValueError(f"{text!r} could be day or month first: {_WRITE_IT_SO}")
        hour = hour % 12 + 12 * (match[7].lower() == "pm") if match[7] else hour
        moment = datetime(year, min(first, second), max(first, second), hour, minute, tzinfo=UTC)
        return moment.timestamp() + float((match[6] or "0").replace(",", "."))
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a whole date and time: {_WRITE_IT_SO}, or as seconds") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
