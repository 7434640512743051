"""`swarmgate report`."""

import csv
import sys
import time
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import astuple

from swarmgate.cli.options import AsJson, ConfigFile, ledger_of
from swarmgate.cli.output import console, fail, print_json, table_of
from swarmgate.cli.quality_tables import print_quality
from swarmgate.store.ledger import reports
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.quality_report import QualityLine, quality_report
from swarmgate.telemetry.deployment_rows import HEADING, indented, percent
from swarmgate.telemetry.spend import dollars_text, unpriced_cell, unpriced_note

if TYPE_CHECKING:
    from rich.table import Table


class GroupBy(StrEnum):
    """What a report has one line for."""

    AGENT = "agent"
    PRIORITY = "priority"
    MODEL = "model"
    DEPLOYMENT = "deployment"
    DAY = "day"
    KEY = "key"


def report(
    ledgers: Annotated[list[Path] | None, typer.Argument(help="Files or folders. Default: the config's.")] = None,
    config: ConfigFile = None,
    by: Annotated[GroupBy, typer.Option(case_sensitive=False)] = GroupBy.AGENT,
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    quality: Annotated[bool, typer.Option("--quality", help="What each step lost and saved, by agent.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Spend, waits and steps, from the ledger."""
    ledgers = ledgers or [ledger_of(config)]
    since = 0 if days is None else time.time() - days * 86_400
    if quality and by is not GroupBy.AGENT:
        fail("--quality is always by agent, model and step, so it takes no --by.")
    try:
        if as_json or as_csv:
            columns, rows = _quality_rows(ledgers, since) if quality else _columns_and_rows(ledgers, by, since)
            if as_json:
                print_json([dict(zip(columns, row, strict=True)) for row in rows])
            else:
                _print_csv(columns, rows)
        elif quality:
            print_quality(quality_report(ledgers, since))
        else:
            _print_tables(ledgers, by, since)
    except LedgerError as error:
        fail(str(error))


def _columns_and_rows(ledgers: list[Path], by: GroupBy, since: float) -> tuple[list[str], list[Sequence[object]]]:
    """For JSON and CSV. The first columns are named for what the calls are grouped by."""
    _name, *figures = reports.Line.__struct_fields__
    if by is not GroupBy.DEPLOYMENT:
        return [by.value, *figures], [astuple(line) for line in reports.report(ledgers, by, since)]
    return ["model", "deployment", *figures, "calls_share", "cached_share"], [
        (model.total.name, *astuple(line), calls_share, line.cached_share)
        for model in reports.deployments(ledgers, since)
        for line, calls_share in model.deployments
    ]


def _quality_rows(ledgers: list[Path], since: float) -> tuple[list[str], list[Sequence[object]]]:
    return list(QualityLine.__struct_fields__), [astuple(line) for line in quality_report(ledgers, since)]


def _print_csv(columns: list[str], rows: list[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row])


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
        "Dollars": dollars_text(line.dollars),
        "Saved (estimate)": dollars_text(line.estimated_dollars_saved),
        **unpriced_cell(line.unpriced_calls),
    }


def _deployments_table(models: list[reports.ModelLines]) -> "Table | str":
    rows = []
    for model in models:
        rows.append(_deployment_row(model.total.name, model.total, None))
        if model.is_pooled:
            rows += [
                _deployment_row(indented(line.name or "(never sent)"), line, calls_share)
                for line, calls_share in model.deployments
            ]
    return table_of(rows, "The ledger has no model calls in that time.")


def _deployment_row(name: str, line: reports.Line, calls_share: float | None) -> dict[str, str]:
    return {
        HEADING: name,
        "Calls": f"{line.calls:,}",
        "Share of calls": percent(calls_share),
        "Failed": f"{line.failed:,}",
        "Mean wait": f"{line.mean_wait_ms / 1000:.2f} s",
        "Tokens in": f"{line.input_tokens:,}",
        "Input cached": percent(line.cached_share),
        "Dollars": dollars_text(line.dollars),
        **unpriced_cell(line.unpriced_calls),
    }


def _print_tables(ledgers: list[Path], by: GroupBy, since: float) -> None:
    if by is GroupBy.DEPLOYMENT:
        models = reports.deployments(ledgers, since)
        lines = [model.total for model in models]
        console().print(_deployments_table(models))
    else:
        lines = reports.report(ledgers, by, since)
        console().print(table_of([_table_row(by, line) for line in lines], "The ledger has no calls in that time."))
    if by in (GroupBy.AGENT, GroupBy.MODEL) and reports.has_pools(ledgers, since):
        print()
        console().print(_deployments_table([model for model in reports.deployments(ledgers, since) if model.is_pooled]))
    _print_notes(lines)


def _print_notes(lines: list[reports.Line]) -> None:
    unpriced_calls = sum(line.unpriced_calls for line in lines)
    if unpriced_calls:
        print(f"\n{unpriced_note(unpriced_calls)}")
    answers_cut = sum(line.answers_cut for line in lines)
    if answers_cut:
        print(f"\n{answers_cut:,} answers were cut short by a step's lower cap.")
