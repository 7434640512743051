"""A scenario's results: a table of figures, each the median over the seeds."""

import math
import statistics
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from swarmgate.sim.kit import virtual_time

Figures = dict[str, float]  # what one run measured, by the name of each figure
SEEDS = 5


@dataclass
class Results:
    """The table that a benchmark prints: a row for each variant of its scenario, and a column for each figure.

    A row may hold figures that have no column. Those appear only in the JSON output and in tests.
    """

    title: str
    columns: dict[str, tuple[str, str]]  # by the figure's name: its heading, and its format string
    seeds: int
    rows: dict[str, Figures] = field(default_factory=dict)

    def cells(self) -> list[list[str]]:
        """The table as text: first the headings, then each row."""
        headings = [heading for heading, _ in self.columns.values()]
        rows = [[name, *self._formatted(figures)] for name, figures in self.rows.items()]
        return [[self.title, *headings], *rows]

    def _formatted(self, figures: Figures) -> list[str]:
        return [
            template.format(figures[name]) if name in figures else "" for name, (_, template) in self.columns.items()
        ]

    def measure(
        self, row: str, scenario: Callable[[int], Coroutine[Any, Any, Figures]], seeds: int | None = None
    ) -> None:
        """Runs `scenario(seed)` in virtual time for each seed, and adds a row with the median of each figure."""
        runs = [virtual_time.run(scenario(seed)) for seed in range(seeds or self.seeds)]
        self.rows[row] = {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def percentile(values: Sequence[float], share: float) -> float:
    """The smallest of the values that at least `share` of them do not exceed."""
    rank = math.ceil(share * len(values))
    return sorted(values)[max(0, rank - 1)]
