"""`swarmgate report`."""

import csv
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from swarmgate import config as configs
from swarmgate.cli.output import AsJson, ConfigFile, console, fail, print_json, table_of
from swarmgate.store import reports
from swarmgate.store.ledger_format import FILE_NAME, LedgerError


class By(StrEnum):
    AGENT = "agent"
    PRIORITY = "priority"
    MODEL = "model"
    DAY = "day"
    KEY = "key"


def report(
    ledgers: Annotated[list[Path] | None, typer.Argument(help="Files or folders. Default: the config's.")] = None,
    config: ConfigFile = None,
    by: Annotated[By, typer.Option(case_sensitive=False)] = By.AGENT,
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Spend, waits and steps, from the ledger."""
    try:
        lines = reports.report(ledgers or [own_ledger(config)], by, 0 if days is None else time.time() - days * 86_400)
    except LedgerError as error:
        fail(str(error))
    headings = (by.value, *reports.Line.__struct_fields__[1:])
    if as_json:
        print_json([dict(zip(headings, msgspec.structs.astuple(line), strict=True)) for line in lines])
    elif as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerows([headings, *((_as_text(line.name), *msgspec.structs.astuple(line)[1:]) for line in lines)])
    else:
        _print_table(by, lines)


def own_ledger(config: Path | None) -> Path:
    try:
        return configs.data_dir(config) / FILE_NAME
    except configs.ConfigError as error:
        fail(str(error))


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{name}" if name.lstrip()[:1] in ("=", "+", "-", "@") else name


def _row(by: By, line: reports.Line) -> dict[str, str]:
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


def _print_table(by: By, lines: list[reports.Line]) -> None:
    console().print(table_of([_row(by, line) for line in lines], "The ledger has no calls in that time."))
    if unpriced := sum(line.unpriced_calls for line in lines):
        print(f"\n{unpriced:,} calls went to models with no known price, and count as $0.")
    if cut := sum(line.answers_cut for line in lines):
        print(f"\n{cut:,} answers were cut short by a step's lower cap.")
