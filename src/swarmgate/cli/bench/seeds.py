"""Runs a generator's seeds on all cores, with a progress bar, and shows how their figures are spread."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from swarmgate.cli.output import console, table
from swarmgate.sim.kit.results import percentile

T = TypeVar("T")

_PERCENTILES = {"Least": 0.0, "5%": 0.05, "Median": 0.5, "95%": 0.95, "Most": 1.0}


def run_seeds(run: Callable[[int], T], seeds: range) -> dict[int, T]:
    from concurrent.futures import ProcessPoolExecutor

    from rich.progress import track

    with ProcessPoolExecutor() as processes:
        outcomes = zip(seeds, processes.map(run, seeds), strict=True)
        return dict(track(outcomes, "Seeds", total=len(seeds), console=console(stderr=True), transient=True))


def print_percentiles(runs: Collection[object], noun: str, figures: Mapping[str, tuple[str, str]]) -> None:
    """`figures` has a heading and a format for each attribute of a run that is shown."""
    rows = []
    for name, (heading, template) in figures.items():
        values = [getattr(each, name) for each in runs]
        rows.append([heading, *(template.format(percentile(values, share)) for share in _PERCENTILES.values())])
    console().print(table([f"{len(runs):,} {noun}", *_PERCENTILES], rows))
    print()
