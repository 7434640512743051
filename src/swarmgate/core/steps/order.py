"""Who takes a step first: the calls that lose least by it.

A step's `when` says how many calls are stepped, and this module chooses which. If lately 40% of the calls have been
stepped, the 40% that lose least should be the ones. So a call outside that share is spared although it meets the
`when`, and for each call that is spared, one inside the share steps early. No call steps early for any other reason.
Where all calls are alike, none is outside the share, and nothing changes.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

from swarmgate.core import tuning
from swarmgate.core.steps.step import Load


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
        self._share_stepped = 0.0
        self._steps_owed = 0.0  # Calls that were spared, less those that have stepped early in their place.

    def place(self, group: Hashable, stake: float, when: Load, load: Load) -> Timing:
        """Count a call that has just come, and give its timing. `stake` is what it stands to lose, in any unit."""
        self._remember(group, stake)
        timing = self._timing(stake, when, load)
        steps = threshold(when, timing).is_reached_by(load)
        fade = 1 - 1 / tuning.ORDER_CALLS
        self._share_stepped = fade * self._share_stepped + (1 - fade) * steps
        self._steps_owed = fade * self._steps_owed + when.is_reached_by(load) - steps
        return timing

    def _timing(self, stake: float, when: Load, load: Load) -> Timing:
        share = self._share_stepped + tuning.ORDER_SHARE_MARGIN + tuning.ORDER_SHARE_FOR_EACH_OWED * self._steps_owed
        calls_ahead = sum([callers.calls for callers in self._by_group.values() if callers.stake < stake])
        if calls_ahead > share * len(self._recent):
            return Timing.LATE
        if self._steps_owed < 0.5 or when.is_reached_by(load):
            return Timing.AS_CONFIGURED
        return Timing.EARLY if threshold(when, Timing.EARLY).is_reached_by(load) else Timing.AS_CONFIGURED

    def _remember(self, group: Hashable, stake: float) -> None:
        callers = self._by_group.setdefault(group, _Callers(0, stake))
        callers.calls += 1
        callers.stake = stake
        self._recent.append(group)
        if len(self._recent) > tuning.ORDER_CALLS:
            oldest = self._recent.popleft()
            self._by_group[oldest].calls -= 1
            if not self._by_group[oldest].calls:
                del self._by_group[oldest]


def threshold(when: Load, timing: Timing) -> Load:
    """The load from which a call with this timing takes the step."""
    if timing is Timing.EARLY:
        # Pressure falls slowly. With no queue at all, the call would be stepped while the model has room for it.
        queue_length = max(1, (when.queue_length or 0) // tuning.ORDER_STRETCH)
        return Load(_lower_share(when.pressure), queue_length, _lower_share(when.utilization))
    if timing is Timing.LATE:
        # A limit is full as soon as one call waits, so utilization alone would spare no call a step.
        queue_length = when.queue_length or int(bool(when.utilization))
        return Load(
            _raise_share(when.pressure), tuning.ORDER_STRETCH * queue_length or None, _raise_share(when.utilization)
        )
    return when


def _lower_share(share: float | None) -> float | None:
    return None if share is None else round(share * (1 - 1 / tuning.ORDER_STRETCH), 2)


def _raise_share(share: float | None) -> float | None:
    """Pressure and utilization end at 1, so it is their distance from 1 that shrinks."""
    return None if share is None else max(share, round(1 - (1 - share) / tuning.ORDER_STRETCH, 2))
