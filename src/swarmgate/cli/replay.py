"""`swarmgate replay`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.options import AsJson, ledger_named, ledger_of, load_config
from swarmgate.cli.output import console, fail, print_json, printable, table_of
from swarmgate.cli.progress import showing_progress
from swarmgate.config import Config
from swarmgate.store.ledger.database import Address

if TYPE_CHECKING:
    from swarmgate.sim.replay.comparison import Comparison, Section


def replay(
    recording: Annotated[
        str | None, typer.Argument(help="A ledger's file, folder or URL, or a CSV. Default: the config's ledger.")
    ] = None,
    config: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Repeat it to compare configs.")] = None,
    model: Annotated[str | None, typer.Option(help="As provider/model, for a CSV that names none.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """What one or more configs would have done with recorded traffic."""
    from swarmgate.sim.replay import page
    from swarmgate.store.ledger.connection import LedgerError

    config_files: list[Path | None] = [*config] if config else [None]
    configs = {str(file or "This folder's config"): load_config(file) for file in config_files}
    first_config = next(iter(configs.values()))
    source = ledger_named(recording) if recording else ledger_of(config_files[0])
    try:
        comparison = _compare(source, model or _first_model(first_config), configs)
    except (OSError, ValueError, LedgerError) as error:
        fail(f"{source} cannot be replayed: {error}")
    if as_json:
        print_json(comparison.as_json())
    else:
        _print_comparison(comparison)
    _warn_of_unpriced_models(comparison)
    if html:
        try:
            html.write_text(page.render(comparison), "utf-8")
        except OSError as error:
            fail(f"{html} cannot be written: {error.strerror}")


def _first_model(config: Config) -> str | None:
    """The first model that a config lists. A CSV's calls go to it if neither the file nor `--model` names one."""
    for provider_name, provider in config.providers.items():
        for model_name in provider.models:
            return f"{provider_name}/{model_name}"
    return None


def _compare(source: Address, model: str | None, configs: dict[str, Config]) -> "Comparison":
    from swarmgate.sim.replay import recordings
    from swarmgate.sim.replay.comparison import Comparison
    from swarmgate.sim.replay.replay import replay

    with showing_progress(f"Reading {source}") as progress:
        recording = recordings.read(source, model, progress)
    runs = {}
    for name, config in configs.items():
        with showing_progress(f"Replaying {name}") as progress:
            runs[name] = replay(recording, config, progress)
    return Comparison(recording, runs)


def _print_comparison(comparison: "Comparison") -> None:
    from swarmgate.sim.replay.notes import ASSUMPTIONS

    rows_and_runs = zip(comparison.summary(), comparison.runs.values(), strict=True)
    console().print(table_of([{**row, "Stepped most": run.most_stepped(3)} for row, run in rows_and_runs]))
    for section in (*comparison.caveats(), *comparison.details()):
        _print_section(section)
    print("\nThis is simulated, and assumes:", *ASSUMPTIONS, sep="\n- ")


def _print_section(section: "Section") -> None:
    title = printable(section.title)
    if section.rows:
        rows = [{heading or title: cell for heading, cell in row.items()} for row in section.rows]
        console().print("", table_of(rows))
    else:
        print(f"\n{title}:", *map(printable, section.lines), sep="\n- ")


def _warn_of_unpriced_models(comparison: "Comparison") -> None:
    unpriced = sorted({model for run in comparison.runs.values() for model in run.unpriced})
    if unpriced:
        print(
            f"These have no known price, so their calls are missing from the dollars: {', '.join(unpriced[:10])}",
            file=sys.stderr,
        )
