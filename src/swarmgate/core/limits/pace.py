"""A provider's rate, measured from 429s that carry no figures."""

from swarmgate.core import tuning

_CALLS_MIN = 2
_SECONDS_MIN = 0.5


class PaceMeter:
    """429s come in bursts. The calls that were accepted between two bursts show how fast the provider takes calls."""

    def __init__(self) -> None:
        self.last_burst_at = -tuning.PACE_LIFETIME_SECONDS
        self._sent_since_burst = 0
        self._accepted_between_bursts = 0
        self._seconds_between_bursts = 0.0

    def note_sent(self) -> None:
        self._sent_since_burst += 1

    def begin_burst(self, now: float) -> None:
        self._accepted_between_bursts = self._sent_since_burst
        self._seconds_between_bursts = now - self.last_burst_at
        self._sent_since_burst = 0
        self.last_burst_at = now

    def note_refused(self) -> None:
        """Each 429 of a burst answers a call that had been counted as accepted."""
        self._accepted_between_bursts -= 1

    def calls_per_second(self) -> float | None:
        """None where the last two bursts were too close together, or too far apart, to say."""
        seconds = self._seconds_between_bursts
        if self._accepted_between_bursts < _CALLS_MIN or not _SECONDS_MIN <= seconds < tuning.PACE_LIFETIME_SECONDS:
            return None
        return self._accepted_between_bursts / seconds
