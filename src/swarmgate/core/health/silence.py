"""Notices a service that takes calls and says nothing. Its errors would come only when their time-outs had run out."""

import math

from swarmgate.core import tuning

_TIMES_KEPT_MAX = 32


class Silence:
    """The attempts that were sent since the service was last heard from.

    Earlier ones do not count. Those that are still open are merely the longest of their time.
    """

    def __init__(self) -> None:
        self._sent_at: list[float] = []
        self._last_sent_at = -math.inf

    def note_sent(self, now: float) -> None:
        self._last_sent_at = now
        if len(self._sent_at) < _TIMES_KEPT_MAX:
            self._sent_at.append(now)

    def note_withdrawn(self, sent_at: float) -> None:
        """The attempt ended too soon for an answer to have been due."""
        if sent_at in self._sent_at:
            self._sent_at.remove(sent_at)

    def note_heard(self) -> None:
        self._sent_at.clear()

    def holds(self, usual_seconds: float, patience: float, now: float) -> bool:
        """It lifts for one call at a time, as a probe, after `patience` times a gap that grows with the silence."""
        if len(self._sent_at) < tuning.SILENT_CALLS:
            return False
        seconds = now - self._sent_at[tuning.SILENT_CALLS - 1]
        overdue_seconds = max(tuning.SILENT_SECONDS_MIN, tuning.SILENT_AFTER * usual_seconds)
        probe_gap_seconds = max(overdue_seconds, min(seconds / 2, tuning.COSTLY_PROBE_SECONDS_MAX))
        return seconds > overdue_seconds and now - self._last_sent_at < patience * probe_gap_seconds
