"""A gate's rest after a 429, and the single call that tests the provider before the others follow.

    state     moves to   when
    any       PAUSED     a 429 comes back, or the store says that another node has had one
    PAUSED    PROBING    the time is up, and the store grants the one ticket that was requested
    PROBING   OPEN       that ticket is accepted, or it has drawn no 429 for PROBE_SECONDS

The store enforces the length of the pause, so that it holds on every node.
"""

from enum import Enum, auto

PROBE_SECONDS = 0.5  # A 429 comes back quickly, so a probe that has drawn none by then was accepted.


class PauseState(Enum):
    """How many tickets a gate may request from its store."""

    OPEN = auto()  # Tickets are requested in batches.
    PAUSED = auto()  # One ticket is requested, which will be the probe.
    PROBING = auto()  # No ticket is requested.


OPEN, PAUSED, PROBING = PauseState


class Pause:
    """Where one gate is in that cycle."""

    def __init__(self) -> None:
        self.state = OPEN
        self.ends_at = 0.0
        self._probe_granted_at = 0.0

    @property
    def probe_ends_at(self) -> float:
        return self._probe_granted_at + PROBE_SECONDS

    def begin(self, ends_at: float) -> None:
        self.state = PAUSED
        self.ends_at = ends_at

    def note_time(self, now: float) -> None:
        if self.state is PROBING and now >= self.probe_ends_at:
            self.state = OPEN

    def note_grant(self, now: float) -> None:
        if self.state is PAUSED:
            self.state = PROBING
            self._probe_granted_at = now

    def note_accepted(self, granted_at: float) -> bool:
        """Returns whether that opens the gate. A call that was sent before the probe says nothing about now."""
        opens = self.state is PROBING and granted_at >= self._probe_granted_at
        if opens:
            self.state = OPEN
        return opens

    def tickets_allowed(self, batch_size: int) -> int:
        if self.state is OPEN:
            return batch_size
        return 1 if self.state is PAUSED else 0
