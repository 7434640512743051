"""The loss that is stated to people. Unlike the learned one it is pulled toward nothing, and has an interval."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from swarmgate.core.quality.losses import OUTCOMES_MIN, Loss, ScoreComparison, Scores, weighted_loss
from swarmgate.core.quality.outcomes import UNSTEPPED, Group, Outcome

_COVERED_SHARE_MIN = 0.5  # Of the calls that a loss is stated for, those whose group has scores on both sides.
_ScoresByStep = dict[tuple[Group, str], Scores]


class Measured(NamedTuple):
    """The mean loss of a stepped call. Unless it is from the control, busy times may have biased it."""

    loss: Loss
    is_from_control: bool


class MeasuredLosses:
    """Compares stepped work only with unstepped work of its own group."""

    def __init__(self, outcomes: Iterable[tuple[Group, Outcome]]) -> None:
        """Of several outcomes with one id, the latest counts."""
        latest: dict[int, tuple[Group, Outcome]] = {}
        for group, outcome in outcomes:
            if outcome.id not in latest or outcome.at >= latest[outcome.id][1].at:
                latest[outcome.id] = (group, outcome)
        self._counts = Counter((group, outcome.step) for group, outcome in latest.values())
        self._all = _scores_of_clusters(latest.values())
        self._control = _scores_of_clusters(each for each in latest.values() if each[1].is_control)

    def count(self, groups: Iterable[Group], step: str) -> int:
        return sum(self._counts[group, step] for group in groups)

    def loss(self, stepped_calls: Mapping[Group, int], step: str) -> Measured | None:
        """Each group weighs as much as it had calls stepped. None if there are too few outcomes."""
        of_all = _comparisons(self._all, stepped_calls, step)
        if not _are_enough(of_all, stepped_calls):
            return None
        of_control = _comparisons(self._control, stepped_calls, step)
        is_from_control = _are_enough(of_control, stepped_calls)
        # A group that the control has missed still counts. The control spares those that are known to lose most.
        comparisons = of_all | of_control if is_from_control else of_all
        loss = weighted_loss((stepped_calls[group], each.loss) for group, each in comparisons.items())
        return Measured(loss, is_from_control)


def _scores_of_clusters(outcomes: Iterable[tuple[Group, Outcome]]) -> _ScoresByStep:
    """Fifty scored turns of one conversation are one piece of evidence, and not fifty."""
    clusters: dict[tuple[Group, str, int], list[float]] = defaultdict(list)
    for group, outcome in outcomes:
        clusters[group, outcome.step, outcome.cluster].append(outcome.score)
    scores: _ScoresByStep = defaultdict(Scores)
    for (group, step, _), cluster_scores in clusters.items():
        scores[group, step].add(statistics.fmean(cluster_scores))
    return dict(scores)


def _comparisons(scores: _ScoresByStep, groups: Iterable[Group], step: str) -> dict[Group, ScoreComparison]:
    """Of the groups that have scores on both sides."""
    return {
        group: ScoreComparison(scores[group, UNSTEPPED], scores[group, step])
        for group in groups
        if (group, UNSTEPPED) in scores and (group, step) in scores
    }


def _are_enough(comparisons: dict[Group, ScoreComparison], stepped_calls: Mapping[Group, int]) -> bool:
    unstepped = sum(comparison.unstepped.count for comparison in comparisons.values())
    stepped = sum(comparison.stepped.count for comparison in comparisons.values())
    covered_share = sum(stepped_calls[group] for group in comparisons) / sum(stepped_calls.values())
    return min(unstepped, stepped) >= OUTCOMES_MIN and covered_share >= _COVERED_SHARE_MIN
