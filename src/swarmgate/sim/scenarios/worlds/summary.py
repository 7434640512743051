"""The distribution of many worlds' figures, and the worst of those worlds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from swarmgate.sim.kit.results import percentile
from swarmgate.sim.scenarios.worlds.runs import Comparison
from swarmgate.sim.scenarios.worlds.world import World

WORST_SHOWN = 3
# Each gives the share of worlds that are at least that good.
POINTS = {"Median": 0.5, "75%": 0.75, "95%": 0.95, "Worst": 1.0}


class Measure(NamedTuple):
    """One figure of a `Comparison`, over the worlds to which it applies."""

    title: str
    figure: str
    applies_to: Callable[[World], bool] = lambda world: True

    def worst_first(self, comparisons: Sequence[Comparison]) -> list[tuple[int, float]]:
        """Each world's seed and figure."""
        figures = [(each.world.seed, getattr(each, self.figure)) for each in comparisons if self.applies_to(each.world)]
        return sorted(figures, key=lambda pair: pair[1], reverse=self.figure != "answers")


class Distribution(NamedTuple):
    """A measure's figures at `POINTS`, and the seeds of its worst worlds."""

    worlds: int
    points: dict[str, float]
    worst_seeds: list[int]


MEASURES = [
    Measure("Answers, times backoff's", "answers"),
    Measure(
        "The same: no neighbour, and limits that hold over 4 calls",
        "answers",
        lambda world: world.has_roomy_limits and world.trouble != "neighbour",
    ),
    Measure("The same: no limit", "answers", lambda world: not world.limits),
    Measure("Critical p95, times backoff's", "critical_beside_backoff"),
    Measure("Critical p95, times alone", "critical_beside_alone"),
    Measure("Refusals, times backoff's", "refusals"),
    Measure("Share of attempts refused after two minutes", "settled_refused_share"),
    Measure("The same: true headers", "settled_refused_share", lambda world: world.has_true_headers),
    Measure("Failed calls, beyond backoff's", "failures"),
]


def distributions(comparisons: Sequence[Comparison]) -> dict[str, Distribution]:
    """By title. A measure that applies to none of these worlds is left out."""
    found = {}
    for measure in MEASURES:
        if ranked := measure.worst_first(comparisons):
            best_first = [figure for _, figure in reversed(ranked)]
            ranks = range(len(best_first))
            points = {name: best_first[int(percentile(ranks, share))] for name, share in POINTS.items()}
            found[measure.title] = Distribution(len(ranked), points, [seed for seed, _ in ranked[:WORST_SHOWN]])
    return found
