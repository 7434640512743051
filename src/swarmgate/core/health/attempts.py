"""A gate's latest attempts, in the order in which they were sent.

Replies come in another order: a refusal takes a moment, and an answer may take minutes. Judged by its replies,
a provider that refuses one call in twenty would seem to refuse them all until the first answer came. So every
judgement is made on this log, in which an attempt counts as accepted until it is refused.
"""

from collections import deque
from collections.abc import Iterator
from enum import Enum, auto

from msgspec import Struct

from swarmgate.core.priority import Priority

ATTEMPTS_KEPT = 256  # Beside the young ones. In a flood, those alone would fill the log before any was refused.
_YOUNG_SECONDS = 0.5
_ATTEMPTS_KEPT_MAX = 4096
_TOGETHER_SECONDS = 0.005  # Attempts that are sent within this time may arrive in any order.


class Fate(Enum):
    """What has become of an attempt so far."""

    OPEN = auto()  # Nothing has come back.
    ACCEPTED = auto()  # Its answer has begun.
    UNKNOWN = auto()  # It ended without showing anything, as when its caller left.
    THROTTLED = auto()  # It drew a 429, which may be a stray one.
    LIMITED = auto()  # It drew a 429 that others have confirmed.
    FAILED = auto()  # It drew another error.
    EXCUSED = auto()  # It was refused for a reason of its own, which says nothing about other calls.

    __hash__ = object.__hash__


OPEN, ACCEPTED, UNKNOWN, THROTTLED, LIMITED, FAILED, EXCUSED = Fate
REFUSED = frozenset([THROTTLED, LIMITED, FAILED, EXCUSED])


class Origin(Struct, frozen=True, gc=False):
    """What a call has in common with others, and so what its errors might belong to. Empty names are unknown."""

    agent: str = ""
    path: str = ""
    priority: Priority = Priority.STANDARD


class SentAttempt(Struct, gc=False, eq=False):
    """One entry of the log."""

    at: float
    origin: Origin
    # The attempts before it that had not been answered, on all nodes. Those that were refused on this node count too.
    unanswered_before: int
    fate: Fate = OPEN
    is_retry: bool = False

    def was_accepted(self, quick_seconds: float, now: float) -> bool:
        """`quick_seconds` is how soon a refusal would have come."""
        return self.fate is ACCEPTED or (self.fate is OPEN and now >= self.at + quick_seconds)


class AttemptLog:
    """The attempts of one gate on this node."""

    def __init__(self) -> None:
        # Both count over the gate's life.
        self.accepted = 0
        self.refused = 0
        self._attempts: deque[SentAttempt] = deque(maxlen=_ATTEMPTS_KEPT_MAX)

    def add(self, origin: Origin, others_running: int, now: float, *, is_retry: bool) -> SentAttempt:
        sent = SentAttempt(now, origin, others_running + self.refused, is_retry=is_retry)
        attempts = self._attempts
        attempts.append(sent)
        while len(attempts) > ATTEMPTS_KEPT and attempts[ATTEMPTS_KEPT].at < now - _YOUNG_SECONDS:
            attempts.popleft()
        self.accepted += 1
        return sent

    def note_refused(self, sent: SentAttempt, fate: Fate) -> None:
        sent.fate = fate
        self.accepted -= 1
        self.refused += 1

    def newest_first(self) -> Iterator[SentAttempt]:
        return reversed(self._attempts)

    def known_by_now(self, refused: SentAttempt) -> Iterator[SentAttempt]:
        """Newest first, without those that were sent after this one and may be about to be refused too."""
        too_young = refused.at + _TOGETHER_SECONDS
        return (each for each in reversed(self._attempts) if each.fate is not OPEN or each.at <= too_young)

    def latest_accepted(self, quick_seconds: float, now: float) -> SentAttempt | None:
        return next((each for each in reversed(self._attempts) if each.was_accepted(quick_seconds, now)), None)

    def with_calls_inside(self) -> Iterator[tuple[SentAttempt, int]]:
        """Newest first, each with the number of accepted calls that were running when it was sent."""
        refused_before = self.refused
        for each in reversed(self._attempts):
            refused_before -= each.fate in REFUSED
            yield each, each.unanswered_before - refused_before
