"""A gateway key's secret, its hash and its expiry, wherever they are made or read."""

import hashlib
import re
import secrets
from datetime import UTC, datetime

from swarmgate.config import schema
from swarmgate.core import dates

SHA256 = re.compile(r"[0-9a-fA-F]{64}")
GENERATED_SECRET = re.compile(r"sg-[A-Za-z0-9_-]{43}")  # What `new_secret` gives.
# A zone can put a time outside these, where it could not be printed.
_LAST_MOMENT = datetime(9999, 12, 31, 23, 59, 59, 999_000, UTC).timestamp()
_FIRST_MOMENT = datetime(1, 1, 1, tzinfo=UTC).timestamp()
_DURATION = re.compile(r"(\d{1,6}) ?(s|seconds?|min|minutes?|h|hours?|d|days?|w|weeks?)", re.ASCII)
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}  # by the unit's first letter
_DURATION_SECONDS_MAX = 100 * 366 * 86_400
_EXPECTED = "expected a date, such as 2027-06-30, or a date and time, such as 2027-06-30T17:00+02:00"


def new_secret() -> str:
    return f"sg-{secrets.token_urlsafe(32)}"


def sha256_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def hash_in(entry: schema.Key) -> str:
    """The hash of a config's key, whichever way the config gives it."""
    return entry.key_sha256.lower() if entry.key_sha256 else sha256_of(entry.key)


def read_expiry(written: str) -> float:
    """The last moment at which a key works, in seconds since the epoch. Raises ValueError, which says why.

    A date holds through the end of that day in UTC. A time that names no zone is in UTC too.
    """
    interval = dates.read_day_or_time(written)
    if interval is None:
        raise ValueError(f"{dates.why_unreadable(written)}; {_EXPECTED}")
    is_whole_day = interval.since < interval.until
    last_moment = interval.until - 0.001 if is_whole_day else interval.until
    if not _FIRST_MOMENT <= last_moment <= _LAST_MOMENT:
        raise ValueError(f"is not a date; {_EXPECTED}")
    return last_moment


def read_expiry_or_duration(written: str, now: float) -> float:
    """As `read_expiry`, but it also takes a time from now, such as `30d`. In a file that would never arrive."""
    duration = _DURATION.fullmatch(written.lower().strip())
    if duration is None:
        try:
            return read_expiry(written)
        except ValueError as cause:
            raise ValueError(f"{cause}, or a time from now, such as 90min, 12h, 30d or 2w") from None
    seconds = int(duration[1]) * _SECONDS_BY_UNIT[duration[2][0]]
    if seconds > _DURATION_SECONDS_MAX:
        raise ValueError("is more than 100 years away; leave it out for a key that never expires")
    return now + seconds


def moment_in_words(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
