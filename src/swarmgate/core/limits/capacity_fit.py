"""Which capacity best explains a service's latency under different loads.

The model is that latency stays at its unloaded value up to the capacity, and grows in step with the load beyond it.
Neither the capacity nor the unloaded latency is known, and under one load they cannot be told apart: a small, fast
service with a queue looks like a large, slow one without.

So there is one *guess* for each of a range of capacities. A guess holds the unloaded latency that the rounds imply if
it is right, and its *misfit*, which sums how badly it has predicted them. A guess that predicts a round badly may
suppose that the capacity or the unloaded latency has just changed, at a fixed price in misfit.

In a textbook's terms, a guess is a Kalman filter, a misfit is a negative log-likelihood, and the choice among
explanations is Viterbi's. Latencies are logarithms throughout.
"""

import math
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.limits.latency_meter import Measurement

_CAPACITIES = sorted({round(2 ** (step / 4)) for step in range(45)})  # From 1 to 2,048, about a fifth apart.
# Rounds say nothing about capacities far from their load, so guesses there would outvote the others by mere number.
_NEAR_BELOW = 8
_NEAR_ABOVE = 2


class _Guess(NamedTuple):
    """Guesses compare by their misfit."""

    misfit: float
    unloaded: float
    variance: float  # Of `unloaded`.

    def after(self, unloaded: float, variance: float) -> "_Guess":
        """The guess after a round that implies this unloaded latency, with this variance."""
        own_variance = self.variance + tuning.LATENCY_DRIFT**2
        total = own_variance + variance
        surprise = unloaded - self.unloaded
        misfit = (surprise**2 / total + math.log(total / variance)) / 2
        gain = own_variance / total
        return _Guess(self.misfit + misfit, self.unloaded + surprise * gain, variance * gain)


class CapacityFit:
    """How likely each capacity is, given the rounds so far."""

    def __init__(self) -> None:
        self._guesses: dict[int, _Guess] = {}

    def add(self, measured: Measurement) -> None:
        if measured.noise_growth > 1:
            self._doubt_earlier_rounds(measured.noise_growth)
        best = min(self._guesses.values(), default=None)
        for capacity in _CAPACITIES:
            unloaded = measured.log_latency - math.log(max(1.0, measured.load / capacity))
            if best:
                self._guesses[capacity] = _best_explanation(self._guesses[capacity], best, unloaded, measured.variance)
            else:
                self._guesses[capacity] = _Guess(0.0, unloaded, measured.variance)
        least = min(self._guesses.values()).misfit
        for capacity, (misfit, unloaded, variance) in self._guesses.items():
            self._guesses[capacity] = _Guess((misfit - least) * tuning.MISFIT_MEMORY, unloaded, variance)

    def quantile(self, share: float, near: float) -> int:
        """The capacity that has this share of the likelihood at or below it, among those near a load of 1 or more."""
        likelihoods = {
            capacity: math.exp(-guess.misfit)
            for capacity, guess in self._guesses.items()
            if near / _NEAR_BELOW <= capacity <= near * _NEAR_ABOVE
        }
        left = share * sum(likelihoods.values())
        for capacity, likelihood in likelihoods.items():
            left -= likelihood
            if left <= 0:
                return capacity
        return _CAPACITIES[-1]

    def _doubt_earlier_rounds(self, noise_growth: float) -> None:
        """A service looks steady until its first slow calls come back, so earlier rounds were trusted too much."""
        for capacity, (misfit, unloaded, variance) in self._guesses.items():
            self._guesses[capacity] = _Guess(misfit / noise_growth, unloaded, variance * noise_growth)


def _best_explanation(guess: _Guess, best: _Guess, unloaded: float, variance: float) -> _Guess:
    nothing_changed = guess.after(unloaded, variance)
    capacity_changed = _Guess(tuning.CAPACITY_CHANGE_MISFIT, best.unloaded, best.variance).after(unloaded, variance)
    misfit_kept = min(guess.misfit, tuning.MISFIT_KEPT_MAX)
    latency_changed = _Guess(misfit_kept + tuning.LATENCY_CHANGE_MISFIT, unloaded, variance)
    return min(nothing_changed, capacity_changed, latency_changed)
