"""`swarmgate report`."""

import csv
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import astuple

from swarmgate.cli.options import BAD_USAGE, AsJson, ConfigFile, ledger_named, ledger_of
from swarmgate.cli.output import console, fail, print_json, table_of
from swarmgate.cli.quality_tables import print_quality
from swarmgate.cli.time_range import moment_text, time_range
from swarmgate.store.ledger import reports
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import Address
from swarmgate.store.ledger.quality_report import QualityLine, quality_report
from swarmgate.store.ledger.snapshot import ALL_TIME, TimeRange
from swarmgate.store.ledger.sums import GroupName
from swarmgate.telemetry.deployment_rows import HEADING, indented, percent
from swarmgate.telemetry.spend import dollars_text, unpriced_cell, unpriced_note

if TYPE_CHECKING:
    from swarmgate.cli.text_table import TextTable

_BY_HELP = f"One or more of {', '.join(reports.GROUPS)}, with commas between them. Default: agent."
_EMPTY_NAMES = {"team": "(no team)", "deployment": "(none)"}
_Rows = list[Sequence[object]]


def report(
    ledgers: Annotated[list[str] | None, typer.Argument(help="Files, folders or URLs. Default: the config's.")] = None,
    config: ConfigFile = None,
    by: Annotated[list[str] | None, typer.Option(metavar="GROUPS", help=_BY_HELP)] = None,
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    month: Annotated[str | None, typer.Option(metavar="2026-11", help="Only this month, in UTC.")] = None,
    first: Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first day, in UTC.")] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last day, which is included.")] = None,
    quality: Annotated[bool, typer.Option("--quality", help="What each step lost and saved, by agent.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Spend, waits and steps, from the ledger."""
    try:
        groups = _groups_in(by or ["agent"])
        asked = time_range(time.time(), days, month, first, last)
    except ValueError as error:
        fail(str(error), BAD_USAGE)
    if quality and groups != ["agent"]:
        fail("--quality is always by agent, model and step, so it takes no --by.")
    addresses = [ledger_named(name) for name in ledgers] if ledgers else [ledger_of(config)]
    try:
        covered = asked if quality else reports.answerable(addresses, asked)
        if as_json or as_csv:
            columns, rows = _quality_rows(addresses, asked) if quality else _spend_rows(addresses, groups, covered)
            if as_json:
                print_json([dict(zip(columns, row, strict=True)) for row in rows])
            else:
                _print_csv(columns, rows)
        elif quality:
            print_quality(quality_report(addresses, *asked))
        else:
            _print_tables(addresses, groups, covered)
            if days is None and asked != ALL_TIME:
                print(f"\nThese are the calls that began {_range_text(covered)}.")
        if warning := _missing_calls_warning(addresses, asked) if quality else _widening_warning(asked, covered):
            print(warning, file=sys.stderr)
    except LedgerError as error:
        fail(str(error))


def _groups_in(values: list[str]) -> list[GroupName]:
    """Raises ValueError, with a message for the user."""
    known = {spelling: name for name in reports.GROUPS for spelling in (name, f"{name}s".replace("tys", "ties"))}
    words = " ".join(values).replace(",", " ").split() or [""]
    for word in words:
        if word.lower() not in known:
            raise ValueError(f"--by: {word!r} is not one of {', '.join(reports.GROUPS)}.")
    return list(dict.fromkeys(known[word.lower()] for word in words))


def _range_text(covered: TimeRange) -> str:
    since = "" if covered.since == ALL_TIME.since else f"from {moment_text(covered.since)} "
    until = "" if covered.until == ALL_TIME.until else f"until {moment_text(covered.until)} "
    return f"{since}{until}UTC" if since or until else "at any time"


def _widening_warning(asked: TimeRange, covered: TimeRange) -> str | None:
    if covered == asked:
        return None
    cause = "The ledger has only daily totals left for an edge of that range"
    return f"{cause}, so the whole of that day is counted: the report is of the calls {_range_text(covered)}."


def _missing_calls_warning(ledgers: list[Address], asked: TimeRange) -> str | None:
    deleted_until = reports.calls_deleted_until(ledgers)
    if deleted_until < asked.since:
        return None
    return (
        f"--quality needs the calls' own rows, and the ledger has deleted those up to {moment_text(deleted_until)} UTC."
    )


def _spend_rows(ledgers: list[Address], by: list[GroupName], covered: TimeRange) -> tuple[list[str], _Rows]:
    """For JSON and CSV. The first columns are named for what the calls are grouped by."""
    _names, *figures = reports.Line.__struct_fields__
    if by != ["deployment"]:
        return [*by, *figures], [_cells(line) for line in reports.report(ledgers, *by, time=covered)]
    return ["model", "deployment", *figures, "calls_share", "cached_share"], [
        (*_cells(line), calls_share, line.cached_share)
        for model in reports.deployments(ledgers, covered)
        for line, calls_share in model.deployments
    ]


def _cells(line: reports.Line) -> Sequence[object]:
    names, *figures = astuple(line)
    return (*names, *figures)


def _quality_rows(ledgers: list[Address], asked: TimeRange) -> tuple[list[str], _Rows]:
    return list(QualityLine.__struct_fields__), [astuple(line) for line in quality_report(ledgers, *asked)]


def _print_csv(columns: list[str], rows: _Rows) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row])


def _escape_formula(name: str) -> str:
    """Callers choose their own names, and a spreadsheet would run one that begins like a formula."""
    return f"'{name}" if name.lstrip()[:1] in ("=", "+", "-", "@") else name


def _table_row(by: list[GroupName], line: reports.Line) -> dict[str, str]:
    names = zip(by, line.names, strict=True)
    return {
        **{group.title(): name or _EMPTY_NAMES.get(group, "(unnamed)") for group, name in names},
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


def _deployments_table(models: list[reports.ModelLines]) -> "TextTable | str":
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


def _print_tables(ledgers: list[Address], by: list[GroupName], covered: TimeRange) -> None:
    if by == ["deployment"]:
        models = reports.deployments(ledgers, covered)
        lines = [model.total for model in models]
        console().print(_deployments_table(models))
    else:
        lines = reports.report(ledgers, *by, time=covered)
        console().print(table_of([_table_row(by, line) for line in lines], "The ledger has no calls in that time."))
    if by in (["agent"], ["model"]) and reports.has_pools(ledgers, covered):
        print()
        pooled = [model for model in reports.deployments(ledgers, covered) if model.is_pooled]
        console().print(_deployments_table(pooled))
    _print_notes(lines)


def _print_notes(lines: list[reports.Line]) -> None:
    unpriced_calls = sum(line.unpriced_calls for line in lines)
    if unpriced_calls:
        print(f"\n{unpriced_note(unpriced_calls)}")
    answers_cut = sum(line.answers_cut for line in lines)
    if answers_cut:
        print(f"\n{answers_cut:,} answers were cut short by a step's lower cap.")
