"""A scenario's results: a table of figures, each the median over the seeds."""

import math
import statistics
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from swarmgate.sim.kit import virtual_time

Figures = dict[str, float]
SEEDS = 5


@dataclass
class Results:
    title: str
    columns: dict[str, tuple[str, str]]  # by the figure's name: its heading, and its format
    seeds: int
    rows: dict[str, Figures] = field(default_factory=dict)

    def cells(self) -> list[list[str]]:
        """The headings, then each row."""
        rows = (
            [name, *(form.format(figures[key]) if key in figures else "" for key, (_, form) in self.columns.items())]
            for name, figures in self.rows.items()
        )
        return [[self.title, *(heading for heading, _ in self.columns.values())], *rows]

    def measure(
        self, row: str, scenario: Callable[[int], Coroutine[Any, Any, Figures]], seeds: int | None = None
    ) -> None:
        runs = [virtual_time.run(scenario(seed)) for seed in range(seeds or self.seeds)]
        self.rows[row] = {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]
