"""What the nodes have inferred about one gate from its 429s, and the limits that follow from that."""

import math

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.health.breaker import probe_gap_seconds
from swarmgate.core.limits.cap import Cap
from swarmgate.core.limits.limit import AT_ONCE, PACE, PAUSE, Limit, Room
from swarmgate.core.limits.pace import Pace
from swarmgate.core.limits.standing_aside import Restraint

LONG_AGO = -1e9
LONGEST_WINDOW_SECONDS = 70.0  # A minute, and some time to notice its end.
LONGEST_GAP_SECONDS = 8.0  # Between two probes. It is the SDKs' longest backoff.


class Findings(Struct, frozen=True, gc=False, array_like=True):
    """Any node may make the next version, and the highest wins. The order of its fields is the store's format."""

    version: int = 0
    author: float = 0.0  # The clock of the node that made this version, which tells nodes apart.
    cycle: int = 0  # It counts the changes of `reopened_at`.
    paused_at: float | None = None
    reopened_at: float = LONG_AGO
    pace: Pace | None = None  # It has grown since `reopened_at`.
    cap: Cap | None = None
    cap_set_at: float = LONG_AGO
    lead: int = 0  # By how many the 429s that began the last pause outnumbered acceptances.
    restraint: Restraint = Restraint()  # If the gate stands aside, it has done so since `reopened_at`.

    def outranks(self, other: "Findings") -> bool:
        """Two nodes may make the same version at once. Any rule will do for that, if both apply it."""
        return self.version > other.version or (self.version == other.version and self.author > other.author)

    def shifted(self, seconds: float) -> "Findings":
        """Each node has its own clock, so times travel as their distance from now."""
        paused_at = None if self.paused_at is None else self.paused_at + seconds
        reopened_at = self.reopened_at + seconds
        return replace(self, paused_at=paused_at, reopened_at=reopened_at, cap_set_at=self.cap_set_at + seconds)

    def pace_at(self, moment: float) -> float:
        return self.pace.after(moment - self.reopened_at) if self.pace else math.inf

    def pace_has_lapsed(self, moment: float) -> bool:
        """Whether the last pause was too long ago to measure from."""
        is_long_ago = moment - self.reopened_at > LONGEST_WINDOW_SECONDS
        return self.pace is None or (is_long_ago and self.pace_at(moment) == math.inf)

    def is_within_proven_rate(self, moment: float) -> bool:
        """Whether a 429 would then be a surprise, and so show how often the provider sends strays."""
        if self.paused_at is not None or self.restraint.is_trial:
            return False
        if self.pace is None or self.pace_has_lapsed(moment):
            return True
        return self.pace_at(moment) <= self.pace.proven_rate

    def slots_at(self, moment: float) -> float:
        """The cap, and during its trial a few more."""
        if self.cap is None:
            return math.inf
        is_trial = moment >= self.cap_set_at + self.cap.wait_seconds
        return self.cap.slots + self.cap.trial_slots if is_trial else self.cap.slots

    def limits_at(self, now: float) -> tuple[Limit, ...]:
        """A pause is a bucket that lets one probe through in each gap, whichever node sends it."""
        if self.restraint.aside_seconds:
            return ()
        limits = []
        rate = self.pace_at(now if self.paused_at is None else self.paused_at)
        if self.paused_at is not None:
            gap_seconds = _gap_seconds(now - self.paused_at, rate)
            limits.append(Limit(PAUSE, "calls", 1, 1 / gap_seconds, learned=True, inferred=True, room=Room.NONE))
        if rate < math.inf:
            size = 1 + rate * tuning.PACE_BURST_SECONDS
            limits.append(Limit(PACE, "calls", size, rate, learned=True, inferred=True, room=Room.NONE))
        if self.cap:
            slots = self.slots_at(now)
            room = Room.NONE if slots > self.cap.slots else Room.USUAL  # Kept room would leave a trial untried.
            limits.append(Limit(AT_ONCE, "slots", slots, learned=True, inferred=True, room=room))
        return tuple(limits)


def _gap_seconds(seconds_paused: float, calls_per_second: float) -> float:
    """Refusals may use quota, so probes must come more slowly than a slow provider takes calls."""
    if seconds_paused > LONGEST_WINDOW_SECONDS:
        return LONGEST_GAP_SECONDS
    return min(LONGEST_GAP_SECONDS, max(probe_gap_seconds(seconds_paused), tuning.PROBE_GAP_CALLS / calls_per_second))
