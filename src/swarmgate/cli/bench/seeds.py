"""Runs a generator's seeds on all cores, with a progress bar."""

from collections.abc import Callable
from typing import TypeVar

from swarmgate.cli.output import console

T = TypeVar("T")


def run_seeds(run: Callable[[int], T], seeds: range) -> dict[int, T]:
    from concurrent.futures import ProcessPoolExecutor

    from rich.progress import track

    with ProcessPoolExecutor() as processes:
        outcomes = zip(seeds, processes.map(run, seeds), strict=True)
        return dict(track(outcomes, "Seeds", total=len(seeds), console=console(stderr=True), transient=True))
