"""Who takes a step first: the calls that lose least by it.

A step's `when` says how many calls are stepped, and this module chooses which. If lately 40% of the calls have met
the `when`, the 40% that lose least should be the ones. So a call outside that share is spared although it meets the
`when`, and for each call that is spared, one inside the share steps early. No call steps early for any other reason.
Where all calls are alike, none is outside the share, and nothing changes.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

from swarmgate.core.steps.step import Load

CALLS_REMEMBERED = 200
STRETCH = 3  # A spared call holds out until the queue is this many times as long as the `when` says.
_FADE = 1 - 1 / CALLS_REMEMBERED
_SHARE_MIN = 0.05  # So that a handful of easy calls do not hold all the others back as the load begins.
_SHARE_FOR_EACH_OWED = 0.005  # The share widens while fewer calls are stepped than the load asks for.


class Timing(Enum):
    """When a call takes a step, beside what the step's `when` says."""

    EARLY = auto()
    AS_CONFIGURED = auto()
    LATE = auto()


@dataclass(slots=True)
class _Callers:
    """The recent calls of one group, and what its latest call stood to lose."""

    calls: int
    stake: float


class StepOrder:
    """The recent calls that could take one step."""

    def __init__(self) -> None:
        self._recent: deque[Hashable] = deque()
        self._by_group: dict[Hashable, _Callers] = {}
        self._share_that_met = 0.0
        self._steps_owed = 0.0  # Calls that were spared, less those that have stepped early in their place.

    def place(self, group: Hashable, stake: float, when: Load, load: Load) -> Timing:
        """Count a call that has just come, and give its timing. `stake` is what it stands to lose, in any unit."""
        self._remember(group, stake)
        has_met = when.is_reached_by(load)
        self._share_that_met = _FADE * self._share_that_met + (1 - _FADE) * has_met
        self._steps_owed *= _FADE
        share = _SHARE_MIN + self._share_that_met + _SHARE_FOR_EACH_OWED * self._steps_owed
        calls_ahead = sum([callers.calls for callers in self._by_group.values() if callers.stake < stake])
        if calls_ahead > share * len(self._recent):
            if has_met and not threshold(when, Timing.LATE).is_reached_by(load):
                self._steps_owed += 1
            return Timing.LATE
        if not has_met and self._steps_owed >= 0.5 and threshold(when, Timing.EARLY).is_reached_by(load):
            self._steps_owed -= 1
            return Timing.EARLY
        return Timing.AS_CONFIGURED

    def _remember(self, group: Hashable, stake: float) -> None:
        callers = self._by_group.setdefault(group, _Callers(0, stake))
        callers.calls += 1
        callers.stake = stake
        self._recent.append(group)
        if len(self._recent) > CALLS_REMEMBERED:
            oldest = self._recent.popleft()
            self._by_group[oldest].calls -= 1
            if not self._by_group[oldest].calls:
                del self._by_group[oldest]


def threshold(when: Load, timing: Timing) -> Load:
    """The load from which a call with this timing takes the step."""
    if timing is Timing.AS_CONFIGURED:
        return when
    move_share = _lower_share if timing is Timing.EARLY else _raise_share
    queue_length = when.queue_length
    if queue_length:
        queue_length = max(1, queue_length // STRETCH) if timing is Timing.EARLY else queue_length * STRETCH
    return Load(move_share(when.pressure), queue_length, move_share(when.utilization))


def _lower_share(share: float | None) -> float | None:
    return None if share is None else round(share * (1 - 1 / STRETCH), 2)


def _raise_share(share: float | None) -> float | None:
    """Pressure and utilization end at 1, so it is their distance from 1 that shrinks."""
    return None if share is None else max(share, round(1 - (1 - share) / STRETCH, 2))
