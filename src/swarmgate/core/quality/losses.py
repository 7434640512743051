"""A loss is how much lower stepped work scores than unstepped work of the same group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

OUTCOMES_MIN = 20  # On each side. With fewer, an interval that assumes a normal error cannot be trusted.
TOO_FEW = "too few outcomes"
_STANDARD_ERRORS_IN_INTERVAL = 1.96  # It holds the truth 95% of the time.
# A few equal scores do not show that all will be equal. This is the scatter that one 0 and one 1 would add.
_SCATTER_ASSUMED = 0.5


class Loss(NamedTuple):
    """An estimate, on the scale of the scores, with the variance of its error."""

    mean: float
    variance: float

    @property
    def low(self) -> float:
        return max(-1.0, self.mean - self._margin)

    @property
    def high(self) -> float:
        return min(1.0, self.mean + self._margin)

    @property
    def _margin(self) -> float:
        return _STANDARD_ERRORS_IN_INTERVAL * math.sqrt(self.variance)


@dataclass(slots=True)
class Scores:
    """The sums from which the mean of some scores and its error follow."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, score: float) -> None:
        self.count += 1
        self.total += score
        self.squares += score * score

    def remove(self, score: float) -> None:
        self.count -= 1
        self.total -= score
        self.squares -= score * score

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def scatter(self) -> float:
        """The sum of the squared distances from the mean."""
        return max(0.0, self.squares - self.total * self.mean)

    @property
    def variance_of_mean(self) -> float:
        return (self.scatter + _SCATTER_ASSUMED) / (self.count + 1) / self.count


class ScoreComparison(NamedTuple):
    """The scores of one group without a step, and with it."""

    unstepped: Scores
    stepped: Scores

    @property
    def smaller_count(self) -> int:
        return min(self.unstepped.count, self.stepped.count)

    @property
    def loss(self) -> Loss:
        """Both sides must have a score."""
        variance = self.unstepped.variance_of_mean + self.stepped.variance_of_mean
        return Loss(self.unstepped.mean - self.stepped.mean, variance)


def weighted_loss(weighted: Iterable[tuple[float, Loss]]) -> Loss:
    """The mean of independent losses, each of which comes after its weight. The weights must not all be zero."""
    pairs = list(weighted)
    total = sum(weight for weight, _ in pairs)
    mean = sum(weight * loss.mean for weight, loss in pairs) / total
    return Loss(mean, sum(weight**2 * loss.variance for weight, loss in pairs) / total**2)
