"""How long an agent's tasks take, by which a slow agent is told from its peers."""

import math
from collections import deque
from collections.abc import Iterable
from statistics import geometric_mean, median_low

from swarmgate.core import tuning

_SECONDS_MIN = 0.001


class TaskTimes:
    """Tasks differ by factors, so their geometric mean stands for them. One long task then moves it little."""

    def __init__(self) -> None:
        self.usual_seconds: float | None = None
        self._latest: deque[float] = deque(maxlen=tuning.TASKS_IN_USUAL_TIME)
        self._ended_at = -math.inf

    def note(self, seconds: float, now: float) -> None:
        self._latest.append(max(seconds, _SECONDS_MIN))
        self._ended_at = now
        self.usual_seconds = geometric_mean(self._latest)

    def seconds_now(self, open_seconds: Iterable[float], unless_known: float) -> float:
        """What a task would take now. An open task that is past the usual time will take at least as long as it has."""
        usual = self.usual_seconds or unless_known
        late = [seconds for seconds in open_seconds if seconds > usual]
        return geometric_mean([*self._latest, *late][-max(len(late), tuning.TASKS_IN_USUAL_TIME) :]) if late else usual

    def wants_timing(self, now: float) -> bool:
        """Whether a slow agent should have a task again. After a quick one it soon does, and so is soon cleared."""
        return bool(self._latest) and now - self._ended_at >= tuning.SLOW_PROBE_GAP_PER_COST * self._latest[-1]


def typical_seconds(peers: Iterable[TaskTimes]) -> float | None:
    known = [times.usual_seconds for times in peers if times.usual_seconds]
    return median_low(known) if known else None
