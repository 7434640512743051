"""`swarmgate report`."""

import csv
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import astuple

from swarmgate.cli.options import AsJson, ConfigFile, ledger_of
from swarmgate.cli.output import console, fail, print_json, table_of
from swarmgate.store import reports
from swarmgate.store.ledger_format import LedgerError


class GroupBy(StrEnum):
    """What a report has one line for."""

    AGENT = "agent"
    PRIORITY = "priority"
    MODEL = "model"
    DAY = "day"
    KEY = "key"


def report(
    ledgers: Annotated[list[Path] | None, typer.Argument(help="Files or folders. Default: the config's.")] = None,
    config: ConfigFile = None,
    by: Annotated[GroupBy, typer.Option(case_sensitive=False)] = GroupBy.AGENT,
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Spend, waits and steps, from the ledger."""
    ledgers = ledgers or [ledger_of(config)]
    since = 0 if days is None else time.time() - days * 86_400
    try:
        lines = reports.report(ledgers, by, since)
    except LedgerError as error:
        fail(str(error))
    if as_json:
        print_json([dict(zip(_column_names(by), astuple(line), strict=True)) for line in lines])
    elif as_csv:
        _print_csv(by, lines)
    else:
        _print_table(by, lines)


def _column_names(by: GroupBy) -> list[str]:
    """The columns of JSON and CSV output. The first is named for what the calls are grouped by."""
    _name, *figures = reports.Line.__struct_fields__
    return [by.value, *figures]


def _print_csv(by: GroupBy, lines: list[reports.Line]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(_column_names(by))
    for line in lines:
        name, *figures = astuple(line)
        writer.writerow([_escape_formula(name), *figures])


def _escape_formula(name: str) -> str:
    """Callers choose their own names, and a spreadsheet would run one that begins like a formula."""
    return f"'{name}" if name.lstrip()[:1] in ("=", "+", "-", "@") else name


def _table_row(by: GroupBy, line: reports.Line) -> dict[str, str]:
    return {
        by.title(): line.name or "(unnamed)",
        "Calls": f"{line.calls:,}",
        "Failed": f"{line.failed:,}",
        "Stepped": f"{line.stepped_share:.0%}",
        "Mean wait": f"{line.mean_wait_ms / 1000:.2f} s",
        "Max wait": f"{line.max_wait_ms / 1000:.2f} s",
        "Tokens in": f"{line.input_tokens:,}",
        "Tokens out": f"{line.output_tokens:,}",
        "Dollars": f"{line.dollars:,.4f}",
        "Saved (estimate)": f"{line.estimated_dollars_saved:,.4f}",
    }


def _print_table(by: GroupBy, lines: list[reports.Line]) -> None:
    console().print(table_of([_table_row(by, line) for line in lines], "The ledger has no calls in that time."))
    unpriced_calls = sum(line.unpriced_calls for line in lines)
    if unpriced_calls:
        print(f"\n{unpriced_calls:,} calls went to models with no known price, and count as $0.")
    answers_cut = sum(line.answers_cut for line in lines)
    if answers_cut:
        print(f"\n{answers_cut:,} answers were cut short by a step's lower cap.")
