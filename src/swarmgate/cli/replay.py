"""`swarmgate replay`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.options import AsJson, ledger_of, load_config
from swarmgate.cli.output import console, fail, print_json, table, table_of
from swarmgate.config import Config
from swarmgate.core.priority import LABELS
from swarmgate.sim.kit.results import Results
from swarmgate.telemetry.deployment_rows import use_rows
from swarmgate.telemetry.spend import UNKNOWN, UNPRICED_HEADING

if TYPE_CHECKING:
    from swarmgate.sim.replay.recordings import RecordedCall
    from swarmgate.sim.replay.replay import Replayed

_COLUMNS = {
    **{f"{label}_wait_p95_seconds": (f"Wait p95, {label}", "{:.1f} s") for label in LABELS},
    "mean_task_seconds": ("Mean task", "{:.1f} s"),
    "dollars": ("Dollars", "{:,.2f}"),
    "unpriced_calls": (UNPRICED_HEADING, "{:,.0f}"),
    "stepped": ("Stepped", "{:.0%}"),
    "refused": ("Refused", "{:,.0f}"),
}


class _Comparison(Results):
    """A row for each config."""

    def cells(self) -> list[list[str]]:
        cells = super().cells()
        dollars = cells[0].index("Dollars")
        for row in cells:
            row[dollars] = row[dollars] or UNKNOWN
        return cells


def replay(
    recording: Annotated[Path | None, typer.Argument(help="A ledger or a CSV. Default: the config's ledger.")] = None,
    config: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Repeat it to compare configs.")] = None,
    model: Annotated[str | None, typer.Option(help="As provider/model, for a CSV that names none.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """What one or more configs would have done with recorded traffic."""
    from swarmgate.sim.replay import page, recordings
    from swarmgate.store.ledger_format import LedgerError

    config_files: list[Path | None] = [*config] if config else [None]
    configs = {str(file or "This folder's config"): load_config(file) for file in config_files}
    first_config = next(iter(configs.values()))
    recording = recording or ledger_of(config_files[0])
    try:
        calls = recordings.read(recording, model or _first_model(first_config))
        runs = _replay_with_progress(calls, configs)
        rows = {name: run.figures() for name, run in runs.items()}
        columns = dict(_COLUMNS)
        if not any(run.unpriced for run in runs.values()):
            del columns["unpriced_calls"]
        results = _Comparison(f"{len(calls):,} calls", columns, seeds=1, rows=rows)
        if html:
            html.write_text(page.render(results, runs), "utf-8")
    except (OSError, ValueError, LedgerError) as error:
        fail(f"{recording} cannot be replayed: {error}")
    _print_replay(results, runs, as_json)
    _warn_of_unpriced_models(runs)


def _first_model(config: Config) -> str | None:
    """The first model that a config lists. A CSV's calls go to it if neither the file nor `--model` names one."""
    for provider_name, provider in config.providers.items():
        for model_name in provider.models:
            return f"{provider_name}/{model_name}"
    return None


def _replay_with_progress(calls: "list[RecordedCall]", configs: dict[str, Config]) -> "dict[str, Replayed]":
    from rich.progress import Progress

    from swarmgate.sim.replay.replay import replay

    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        bar = progress.add_task("Replaying", total=len(calls) * len(configs))
        advance = partial(progress.advance, bar)
        return {name: replay(calls, config, advance) for name, config in configs.items()}


def _print_replay(results: Results, runs: "dict[str, Replayed]", as_json: bool) -> None:
    from swarmgate.sim.replay.replay import ASSUMPTIONS, pooled_models

    if as_json:
        stepped = {name: run.stepped for name, run in runs.items()}
        deployments = {name: run.deployments() for name, run in runs.items()}
        figures = {name: {**row, "dollars": row.get("dollars")} for name, row in results.rows.items()}
        print_json({"rows": figures, "stepped": stepped, "deployments": deployments, "assumptions": ASSUMPTIONS})
        return
    headings, *rows = results.cells()
    rows = [[*row, run.most_stepped(3)] for row, run in zip(rows, runs.values(), strict=True)]
    console().print(table([*headings, "Stepped most"], rows))
    pooled = pooled_models(runs.values())
    for name, run in runs.items():
        if deployment_rows := list(use_rows(run.use, pooled, f"Deployments under {name}")):
            console().print("", table_of(deployment_rows))
    print("\nThis is simulated, and assumes:", *ASSUMPTIONS, sep="\n- ")


def _warn_of_unpriced_models(runs: "dict[str, Replayed]") -> None:
    unpriced = sorted({model for run in runs.values() for model in run.unpriced})
    if unpriced:
        print(
            f"These have no known price, so their calls are missing from the dollars: {', '.join(unpriced[:10])}",
            file=sys.stderr,
        )
