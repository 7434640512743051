"""How long an agent's tasks take, by which a slow agent is told from its peers."""

import bisect
import math
from collections.abc import Iterable
from statistics import geometric_mean, median_low
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.health.track_record import SentTask

_SECONDS_MIN = 0.001


class _Timed(NamedTuple):
    sent_at: float
    seconds: float


class TaskTimes:
    """The tasks that were sent last. Those that ended last would be the longest, whenever the agent runs dry.

    Tasks differ by factors, so their geometric mean stands for them. One long task then moves it little.
    """

    def __init__(self) -> None:
        self.usual_seconds: float | None = None
        self._latest: list[_Timed] = []
        self._ended_at = -math.inf

    def note(self, task: SentTask, now: float) -> None:
        bisect.insort(self._latest, _Timed(task.at, max(now - task.at, _SECONDS_MIN)))
        del self._latest[: -tuning.TASKS_IN_USUAL_TIME]
        self._ended_at = now
        self.usual_seconds = geometric_mean(each.seconds for each in self._latest)

    def seconds_too_slow(self, typical_seconds: float, open_tasks: list[SentTask], now: float) -> float:
        """How much longer than `typical_seconds` a task would take, or 0 if that may be chance.

        An open task that is late will take at least as long as it has. One quick task clears the agent.
        """
        slow_from = _slow_from(typical_seconds)
        late = [_Timed(task.at, now - task.at) for task in open_tasks if now - task.at > slow_from]
        latest = sorted([*self._latest, *late])[-tuning.TASKS_IN_USUAL_TIME :] if late else self._latest
        if not latest or latest[-1].seconds <= slow_from:
            return 0.0
        for count in range(len(latest), 0, -1):
            seconds = geometric_mean(each.seconds for each in latest[-count:])
            # The fewer tasks a mean covers, the further chance can take it.
            chance = tuning.SLOW_AFTER ** math.sqrt(tuning.TASKS_IN_USUAL_TIME / count)
            if seconds > max(slow_from, chance * typical_seconds):
                return seconds - typical_seconds
        return 0.0

    def wants_timing(self, typical_seconds: float, patience: float, now: float) -> bool:
        """Whether a slow agent should have a task again. The slower it is, the more that task has to lose."""
        excess_seconds = self.seconds_too_slow(typical_seconds, [], now) + typical_seconds - _slow_from(typical_seconds)
        return now - self._ended_at >= patience * excess_seconds


def typical_seconds(peers: Iterable[TaskTimes]) -> float | None:
    known = [times.usual_seconds for times in peers if times.usual_seconds]
    return median_low(known) if known else None


def orphan_seconds(typical_seconds: float) -> float:
    """A task that has run for this long is taken to hang, if nobody waits for it any more."""
    return max(tuning.ORPHAN_SECONDS_MIN, tuning.ORPHAN_TASKS * typical_seconds)


def _slow_from(typical_seconds: float) -> float:
    return max(tuning.SLOW_AFTER * typical_seconds, typical_seconds + tuning.SLOW_SECONDS_MIN)
