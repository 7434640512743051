"""`swarmgate demo` and `swarmgate replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from swarmgate.cli.output import AsJson, console, fail, load_config, print_json, table
from swarmgate.cli.report import own_ledger
from swarmgate.core.priority import LABELS
from swarmgate.sim.results import Results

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
    from swarmgate.sim import demo

    def announce(url: str) -> None:
        print(f"Watch it at {url}/\nThe provider and the database are simulated; the gateway and HTTP are real.")
        print("For half a minute the swarm goes through Swarmgate, and then it does without.\n", flush=True)

    try:
        without, with_it = process.run(demo.run(port, announce))
    except OSError as error:
        fail(f"The demo could not run: {error}")
    console().print(
        table(
            ("Measured in this run", "Without", "With Swarmgate"),
            [(name, without[name], with_it[name]) for name in with_it],
        )
    )
    print(f"\nThe provider is simulated, with its clock sped up {demo.SPEED} times. No real model was called.")


def replay(
    recording: Annotated[
        Path | None, typer.Argument(help="A ledger, a data folder or a CSV. Default: the config's ledger.")
    ] = None,
    config: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Repeat it to compare configs.")] = None,
    model: Annotated[str | None, typer.Option(help="As provider/model, for a CSV that names none.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """What one or more configs would have done with recorded traffic."""
    from rich.progress import Progress

    from swarmgate.sim import recordings, replay, replay_page
    from swarmgate.store.ledger_format import LedgerError

    paths: list[Path | None] = [*config] if config else [None]
    configs = {str(path or "This folder's config"): load_config(path) for path in paths}
    recording = recording or own_ledger(paths[0])
    listed = [
        f"{name}/{each}"
        for name, provider in next(iter(configs.values())).providers.items()
        for each in provider.models
    ]
    try:
        calls = recordings.read(recording, model or next(iter(listed), None))
        with Progress(
            console=(errors := console(stderr=True)), transient=True, disable=not errors.is_terminal
        ) as progress:
            bar = progress.add_task("Replaying", total=len(calls) * len(configs))
            runs = {name: replay.replay(calls, each, partial(progress.advance, bar)) for name, each in configs.items()}
        results = Results(f"{len(calls):,} calls", _COLUMNS, 1, {name: run.figures() for name, run in runs.items()})
        if html:
            html.write_text(replay_page.page(results, runs), "utf-8")
    except (OSError, ValueError, LedgerError) as error:
        fail(f"{recording} cannot be replayed: {error}")
    if as_json:
        print_json(
            {
                "rows": results.rows,
                "stepped": {name: run.stepped for name, run in runs.items()},
                "assumptions": replay.ASSUMPTIONS,
            }
        )
        return
    headings, *rows = results.cells()
    whose = [", ".join(f"{agent} ({count:,})" for agent, count in run.stepped.most_common(3)) for run in runs.values()]
    console().print(
        table([*headings, "Stepped most"], [[*row, agents] for row, agents in zip(rows, whose, strict=True)])
    )
    print("\nThis is simulated, and assumes:", *replay.ASSUMPTIONS, sep="\n- ")
