"""`swarmgate demo` and `swarmgate replay`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.output import AsJson, console, fail, load_config, print_json, table
from swarmgate.cli.report import own_ledger
from swarmgate.config import Config
from swarmgate.core.priority import LABELS
from swarmgate.sim.kit.results import Results

if TYPE_CHECKING:
    from swarmgate.sim.replay.recordings import Recorded
    from swarmgate.sim.replay.replay import Replayed

_COLUMNS = {
    **{f"{label}_wait_p95_seconds": (f"Wait p95, {label}", "{:.1f} s") for label in LABELS},
    "mean_task_seconds": ("Mean task", "{:.1f} s"),
    "dollars": ("Dollars", "{:,.2f}"),
    "stepped": ("Stepped", "{:.0%}"),
    "refused": ("Refused", "{:,.0f}"),
}


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the dashboard. 0 takes a free one.")] = 0,
) -> None:
    """Drive a simulated swarm through a real gateway for about a minute. It needs no key."""
    from swarmgate.server import process
    from swarmgate.sim.demo import demo

    def announce(url: str) -> None:
        print(f"Watch it at {url}/\nThe provider and the database are simulated; the gateway and HTTP are real.")
        print("For half a minute the swarm goes through Swarmgate, and then it does without.\n", flush=True)

    try:
        without, with_it = process.run(demo.run(port, announce))
    except OSError as error:
        fail(f"The demo could not run: {error}")
    rows = [(name, without[name], with_it[name]) for name in with_it]
    console().print(table(("Measured in this run", "Without", "With Swarmgate"), rows))
    print(f"\nThe provider is simulated, with its clock sped up {demo.SPEED} times. No real model was called.")


def replay(
    recording: Annotated[Path | None, typer.Argument(help="A ledger or a CSV. Default: the config's ledger.")] = None,
    config: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Repeat it to compare configs.")] = None,
    model: Annotated[str | None, typer.Option(help="As provider/model, for a CSV that names none.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """What one or more configs would have done with recorded traffic."""
    from swarmgate.sim.replay import page as replay_page
    from swarmgate.sim.replay import recordings
    from swarmgate.store.ledger_format import LedgerError

    paths: list[Path | None] = [*config] if config else [None]
    configs = {str(path or "This folder's config"): load_config(path) for path in paths}
    recording = recording or own_ledger(paths[0])
    try:
        calls = recordings.read(recording, model or _first_model(next(iter(configs.values()))))
        runs = _replayed(calls, configs)
        results = Results(f"{len(calls):,} calls", _COLUMNS, 1, {name: run.figures() for name, run in runs.items()})
        if html:
            html.write_text(replay_page.page(results, runs), "utf-8")
    except (OSError, ValueError, LedgerError) as error:
        fail(f"{recording} cannot be replayed: {error}")
    _print_replay(results, runs, as_json)
    if unpriced := sorted({model for run in runs.values() for model in run.unpriced}):
        print(f"These have no known price, and count as $0: {', '.join(unpriced[:10])}", file=sys.stderr)


def _first_model(config: Config) -> str | None:
    return next((f"{name}/{model}" for name, provider in config.providers.items() for model in provider.models), None)


def _replayed(calls: "list[Recorded]", configs: dict[str, Config]) -> "dict[str, Replayed]":
    from rich.progress import Progress

    from swarmgate.sim.replay.replay import replay

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        advance = partial(progress.advance, progress.add_task("Replaying", total=len(calls) * len(configs)))
        return {name: replay(calls, config, advance) for name, config in configs.items()}


def _print_replay(results: Results, runs: "dict[str, Replayed]", as_json: bool) -> None:
    from swarmgate.sim.replay.replay import ASSUMPTIONS

    if as_json:
        stepped = {name: run.stepped for name, run in runs.items()}
        print_json({"rows": results.rows, "stepped": stepped, "assumptions": ASSUMPTIONS})
        return
    headings, *rows = results.cells()
    rows = [[*row, run.most_stepped(3)] for row, run in zip(rows, runs.values(), strict=True)]
    console().print(table([*headings, "Stepped most"], rows))
    print("\nThis is simulated, and assumes:", *ASSUMPTIONS, sep="\n- ")
