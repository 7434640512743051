"""Limits that a provider states in its headers, for as long as its behaviour bears them out.

A header gives a figure for a minute, and what remains. It does not say how the provider counts, and the figure may
be about something else. So each reading is compared with the level that we expected:

    the provider has            so                                             and the gate
    about what we expected      it is a bucket that refills steadily           keeps its usual room in it
    less, again and again       it is a window, or may be one                  keeps almost no room, which would be lost
    all of it, whatever we use  the figure is not for a minute, or is made up  drops the limit for a while
"""

import math

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.limits.limit import Limit, Room, per_minute

_BURST_SECONDS_MIN = 0.25
_SAME_SIZE_SHARE = 0.2  # Reset times are rounded, so a bucket whose size differs by less than this is the same one.
_VERDICT_SECONDS = 600.0
_FADE_SECONDS = 20.0
_FULL_SHARE = 0.9
_LOW_SHARE = 0.7
_BUCKETS_OF_DRIFT = 3
_FULL_READINGS_MIN = 4
_FULL_CALLS_MIN = 8
_ROUNDING_SECONDS = 2.0


class LimitReading(Struct, frozen=True, gc=False):
    """What a provider said about one of its per-minute limits, as of the moment when it admitted the call."""

    name: str
    per_minute: float
    remaining: float
    full_in_seconds: float | None = None

    @property
    def refill_per_second(self) -> float:
        return self.per_minute / 60

    @property
    def bucket_seconds(self) -> float | None:
        """The size of the limit in seconds of refill, if it is a bucket: what is left, and what it still lacks."""
        if self.full_in_seconds is None:
            return None
        return self.remaining / self.refill_per_second + self.full_in_seconds

    @property
    def is_for_longer_period(self) -> bool:
        """Some providers give a day's limit in the same headers. A minute's is whole again within about a minute."""
        return self.full_in_seconds is not None and self.full_in_seconds > 130


class HeaderWatch:
    """The evidence on one limit that a provider's headers state."""

    def __init__(self) -> None:
        self.figure = 0.0
        self._newest_sent_at = -math.inf
        self._most_seen = 0.0
        self._last_bucket_seconds: float | None = None
        self._checked_at = -math.inf
        self._missing_seconds = 0.0  # Of refill that we counted on and the provider did not have. It fades.
        self._low_at: float | None = None  # When a call that we had held last found little left.
        self._full_readings = 0
        self._charged_while_full = 0.0
        self._doubts = 0
        self._unsteady_until = -math.inf
        self._doubted_until = -math.inf

    def is_steady(self, now: float) -> bool:
        return now >= self._unsteady_until

    def is_doubted(self, now: float) -> bool:
        return now < self._doubted_until

    def takes(self, reading: LimitReading, sent_at: float) -> bool:
        """A slow answer may tell of a limit that has changed since."""
        if reading.per_minute != self.figure:
            if sent_at < self._newest_sent_at:
                return False
            self.figure = reading.per_minute
            self._most_seen = 0.0
            self._last_bucket_seconds = None
            self._checked_at = -math.inf
        self._newest_sent_at = max(self._newest_sent_at, sent_at)
        return True

    def note_shortfall(self, reading: LimitReading, shortfall: float, now: float) -> None:
        """The provider had this much less than we thought. No single surprise is enough for a verdict."""
        seconds = now - self._checked_at
        self._checked_at = now
        if self._is_plainly_a_bucket(reading):  # Then our estimates were low, or others have used it.
            shortfall = 0.0
        self._add_missing(min(max(0.0, shortfall) * 60 / self.figure, _surprise_seconds_max()), seconds, now)

    def note_accepted(self, reading: LimitReading, charge: float, now: float, *, was_held: bool) -> None:
        """`charge` is what the call took of this limit, and `was_held` whether it had to wait for that."""
        self._check_reset_time(reading, now)
        had = reading.remaining + charge
        self._most_seen = max(self._most_seen, had)
        # A bucket of a few calls is nearly full whenever it takes one, so that proves nothing.
        is_full = had >= _FULL_SHARE * self._most_seen and self._most_seen >= _FULL_CALLS_MIN * charge
        if was_held and had < _LOW_SHARE * self._most_seen:
            self._low_at = self._newest_sent_at
        if not (is_full and was_held):
            self._full_readings = 0
            self._charged_while_full = 0.0
            return
        self._full_readings += 1
        self._charged_while_full += charge
        # A window is that full too, for the first few calls of each.
        is_proof = self._full_readings >= _FULL_READINGS_MIN and self._charged_while_full > self._most_seen / 5
        # A provider that took long to pull ahead of our count differs from it by little more than rounding.
        seconds_to_fill = 0.0 if self._low_at is None else self._newest_sent_at - self._low_at
        is_drift = seconds_to_fill * reading.refill_per_second > _BUCKETS_OF_DRIFT * self._most_seen
        if is_proof and not is_drift and not self.is_doubted(now):
            self._doubts += 1
            self._doubted_until = now + _VERDICT_SECONDS

    def note_refused(self, reading: LimitReading, charge: float, now: float) -> None:
        """A limit that has run out gets the benefit of the doubt, once."""
        self._check_reset_time(reading, now)
        if reading.remaining < charge and self._doubts == 1:
            self._doubted_until = -math.inf

    def limit(self, reading: LimitReading, known: Limit | None, now: float) -> Limit:
        """Some providers enforce a minute's limit over a few seconds, so its size is found apart from its rate."""
        # Gemini names a limit only when it refuses, which shows neither its size nor how it refills.
        is_steady = self.is_steady(now) and (self._most_seen > 0 or reading.bucket_seconds is not None)
        burst_seconds = reading.bucket_seconds if is_steady else None
        if burst_seconds is None:
            burst_seconds = self._most_seen / reading.refill_per_second or 60.0
        burst_seconds = min(60.0, max(_BURST_SECONDS_MIN, burst_seconds))
        room = Room.USUAL if is_steady else Room.LITTLE
        limit = per_minute(reading.name, reading.per_minute, burst_seconds, learned=True, room=room)
        is_same_kind = known and known.refill_per_second == limit.refill_per_second and known.room is room
        return known if known and is_same_kind and abs(limit.size / known.size - 1) < _SAME_SIZE_SHARE else limit

    def adopt(self, limit: Limit, now: float) -> None:
        """Take in what another node has made of the same headers."""
        if limit.room is Room.LITTLE and self.is_steady(now) and self._most_seen:
            self._unsteady_until = now + _VERDICT_SECONDS

    def _is_plainly_a_bucket(self, reading: LimitReading) -> bool:
        """Whether its reset time is just what a steady refill would take to bring back the most that was ever left."""
        if reading.bucket_seconds is None:
            return False
        size = reading.bucket_seconds * reading.refill_per_second
        return abs(size - self._most_seen) <= _SAME_SIZE_SHARE / 2 * size

    def _check_reset_time(self, reading: LimitReading, now: float) -> None:
        """A bucket has one size, whenever it is asked. A window's reset time gives another each time."""
        seconds = reading.bucket_seconds
        before = self._last_bucket_seconds
        self._last_bucket_seconds = seconds
        if seconds is not None and before is not None:
            tolerance = max(_ROUNDING_SECONDS, _SAME_SIZE_SHARE * before) + 1 / reading.refill_per_second
            if abs(seconds - before) > tolerance:
                self._add_missing(_surprise_seconds_max(), 0.0, now)

    def _add_missing(self, missing_seconds: float, seconds_passed: float, now: float) -> None:
        self._missing_seconds = self._missing_seconds * math.exp(-seconds_passed / _FADE_SECONDS) + missing_seconds
        if self._missing_seconds > tuning.UNSTEADY_SHARE * _FADE_SECONDS:
            self._unsteady_until = now + _VERDICT_SECONDS


def _surprise_seconds_max() -> float:
    return 0.4 * tuning.UNSTEADY_SHARE * _FADE_SECONDS
