"""What is measured in a world, and how.

Everything but `peak_at_start` is measured inside the tool, from answer time 50 to the end. A call is *inside* while
the tool serves it or queues it.

Calls that are inside when capacity drops cannot be recalled, and the gate learns of the drop only from their
answers. So for 20 answer times after a drop, `peak_inside` goes by the capacity before it. No other figure makes
that allowance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from swarmgate.sim.scenarios.tool_worlds.world import ANSWER_TIMES, World

SETTLING_ANSWER_TIMES = 50
ALLOWANCE_ANSWER_TIMES = 20
PERIOD_ANSWER_TIMES = 5
USED_TARGET = 0.8
INSIDE_TARGET = 3.0


@dataclass(frozen=True)
class Period:
    """A few answer times of a run."""

    ends_at: int
    slots: int  # At its end.
    used: float
    most_inside: int


@dataclass(frozen=True)
class WorldFigures:
    """The outcome of one world. Figures about calls inside are multiples of the capacity at the time."""

    used: float  # The mean over time of the share of the slots that is busy.
    mean_inside: float
    peak_inside: float
    peak_without_allowance: float
    peak_at_start: float  # In the first 50 answer times, with the allowance.
    refused: float  # The share of the calls sent in the whole run that the tool refused for lack of room.
    periods: tuple[Period, ...]


def shares_on_target(worlds: Sequence[WorldFigures]) -> dict[str, float]:
    """The share of the worlds that meets each target."""
    targets: dict[str, Callable[[WorldFigures], bool]] = {
        "At least 80% used": lambda each: each.used >= USED_TARGET,
        "Mean inside at most 3x": lambda each: each.mean_inside <= INSIDE_TARGET,
        "Peak inside at most 3x": lambda each: each.peak_inside <= INSIDE_TARGET,
        "The same with no allowance for a drop": lambda each: each.peak_without_allowance <= INSIDE_TARGET,
        "Both 80% used and the peak": lambda each: each.used >= USED_TARGET and each.peak_inside <= INSIDE_TARGET,
    }
    return {name: sum(map(is_met, worlds)) / len(worlds) for name, is_met in targets.items()}


class Observer:
    """Follows the calls inside a tool, and sums them up by period. `now` gives the time in seconds."""

    def __init__(self, world: World, now: Callable[[], float]) -> None:
        self._world = world
        self._now = now
        self._slots = world.slots
        self._inside = 0
        self._changed_at = 0.0
        self._periods: list[Period] = []
        self._used_in_period = 0.0
        self._most_in_period = 0
        self._inside_sum = 0.0
        self._peak = 0.0
        self._peak_without_allowance = 0.0
        self._peak_at_start = 0.0

    def note_change(self, slots: int, inside: int) -> None:
        self._advance_to(self._now() / self._world.answer_seconds)
        self._slots = slots
        self._inside = inside

    def figures(self, refused: float) -> WorldFigures:
        """Ends the observation."""
        self._advance_to(ANSWER_TIMES)
        measured = [period.used for period in self._periods if period.ends_at > SETTLING_ANSWER_TIMES]
        return WorldFigures(
            used=sum(measured) / len(measured),
            mean_inside=self._inside_sum / (ANSWER_TIMES - SETTLING_ANSWER_TIMES),
            peak_inside=self._peak,
            peak_without_allowance=self._peak_without_allowance,
            peak_at_start=self._peak_at_start,
            refused=refused,
            periods=tuple(self._periods),
        )

    def _advance_to(self, time: float) -> None:
        while self._changed_at < min(time, ANSWER_TIMES):
            period_end = (len(self._periods) + 1) * PERIOD_ANSWER_TIMES
            self._add_span(min(time, period_end))
            if time >= period_end:
                used = self._used_in_period / PERIOD_ANSWER_TIMES
                self._periods.append(Period(period_end, self._slots, used, self._most_in_period))
                self._used_in_period = 0.0
                self._most_in_period = 0

    def _add_span(self, until: float) -> None:
        """Nothing has changed since the last span, and this one lies within a period."""
        length = until - self._changed_at
        self._changed_at = until
        fullness = self._inside / self._slots
        self._used_in_period += length * min(1.0, fullness)
        self._most_in_period = max(self._most_in_period, self._inside)
        allowed_fullness = self._inside / self._slots_with_allowance(until)
        if until <= SETTLING_ANSWER_TIMES:
            self._peak_at_start = max(self._peak_at_start, allowed_fullness)
            return
        self._inside_sum += length * fullness
        self._peak = max(self._peak, allowed_fullness)
        self._peak_without_allowance = max(self._peak_without_allowance, fullness)

    def _slots_with_allowance(self, time: float) -> int:
        shift = self._world.shift
        if shift and time <= shift.at + ALLOWANCE_ANSWER_TIMES:
            return max(self._slots, self._world.slots)
        return self._slots
