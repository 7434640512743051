"""What a self-hosted server's gauges mean: its pressure, and how many of its calls did not come through the gateway.

The calls from outside are the server's count less ours. The two counts are never taken at the same instant, since
a gauge lags and so does our news of other nodes. So a reading gives two figures:

    at least    the server's count, less the most that we have lately had running there
    about       the server's count, less what we have running there now

The estimate rises only to the first, and only once two readings in a row agree. Our own calls then do not pass for
outside ones. It falls only to the second. Were it to follow the first down, then giving up slots would look like the
outside calls leaving, and the gate would take the slots back every few seconds.
"""

import math
from typing import NamedTuple

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.advice import REPORT_TTL_SECONDS


class Gauges(Struct, frozen=True):
    """One reading of a server, over all its engines and models."""

    running: int
    waiting: int
    cache_share: float | None = None  # What running calls hold. Prefixes that are only kept for reuse are not in it.


class OwnCalls(NamedTuple):
    """The gateway's calls at a server, on all nodes."""

    running: int
    most_running: int  # Since the reading before.


class ServerLoad(Struct, frozen=True):
    """What the gates of one server are told about it."""

    gauges: Gauges | None = None  # None unless there is a recent reading.
    pressure: float = 0.0
    outside: int = 0  # Its calls that did not come through the gateway.
    outside_waiting: int = 0  # How much of its queue would be gone without them.
    slots: int | None = None  # As the server states them.
    problem: str = ""  # Why its gauges cannot be read.


NO_LOAD = ServerLoad()


class ServerWatch:
    """Follows the readings of one server. `load` is what they show."""

    def __init__(self) -> None:
        self.load = NO_LOAD
        self._read_at = -math.inf
        self._most_own_before = 0  # Between the two readings before this one.
        self._most_own_at_reading = 0  # What the reading before was set against.

    def note_gauges(self, gauges: Gauges, own: OwnCalls | None, slots: int | None, now: float) -> None:
        """`own` is None while our calls cannot be counted. None of the server's are then taken to be from outside."""
        before = self.load.gauges
        calls = gauges.running + gauges.waiting
        own = own or OwnCalls(calls, calls)
        most_own = max(own.most_running, self._most_own_before)
        # SGLang may go on showing its last batch for half a minute. While calls really run, their cache grows.
        is_frozen = gauges == before and bool(gauges.cache_share)
        if is_frozen:
            most_own = max(most_own, self._most_own_at_reading)

        # The reading before is judged again, since we may have heard only now of a call that another node had in it.
        calls_before = before.running + before.waiting if before else 0
        at_least_before = calls_before - max(self._most_own_at_reading, own.most_running)
        at_least = min(calls - most_own, at_least_before)
        about = calls - own.running
        outside = max(0, at_least, min(about, self.load.outside))
        # A call may wait for an instant at a server that has room, so a queue counts once it has been seen twice.
        outside_waiting = min(outside, gauges.waiting, before.waiting if before else 0)
        shows_only_ended_calls = is_frozen and not (outside or own.running)
        pressure = 0.0 if shows_only_ended_calls else _pressure_of(gauges)

        self.load = ServerLoad(gauges, pressure, outside, outside_waiting, slots)
        self._read_at = now
        self._most_own_before = own.most_running
        self._most_own_at_reading = most_own

    def note_problem(self, problem: str, slots: int | None, now: float) -> None:
        """The last reading holds for a while, since llama.cpp does not answer while it reads a long prompt."""
        if now - self._read_at >= REPORT_TTL_SECONDS:
            self.load = ServerLoad(slots=slots, problem=problem)


def _pressure_of(gauges: Gauges) -> float:
    """A gate keeps a short queue at its server on purpose, so at a large one the queue is set against what runs."""
    queue = gauges.waiting / max(tuning.SERVER_SATURATED_WAITING, gauges.running)
    cache = (gauges.cache_share or 0.0) if gauges.running else 0.0
    return min(1.0, max(queue, cache))
