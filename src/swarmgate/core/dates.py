"""Reads months, days and times as people type them: in a config, on a command line or in a URL.

Days and months are those of UTC, and so is a time that names no zone.
"""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_DAY_SECONDS = 86_400
_LENGTH_MAX = 80  # No date is longer, and the pattern of a time is slow to refuse a long text.
# These are matched after each run of punctuation has become one space.
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_THEN_CLOCK = re.compile(r"(.+?)[\sT,]+(\d\d?):(\d\d\S*(?:\s*[-+][\d:]+)?)(?:\s*(?:UTC|GMT|Z))?", re.IGNORECASE)


class Interval(NamedTuple):
    """From `since` up to, but not including, `until`, in seconds since the epoch. For a time of day they are equal."""

    since: float
    until: float


def read_month(text: str, now: float) -> Interval | None:
    """Such as `2026-11`, `Nov 2026`, `this` or `last`."""
    this_month = datetime.fromtimestamp(now // _DAY_SECONDS * _DAY_SECONDS, UTC).replace(day=1)
    relative = {"this": this_month, "last": (this_month - timedelta(days=1)).replace(day=1)}
    first_day = relative.get(_words(text).removesuffix(" month")) or _parsed(text, _MONTH_FORMATS)
    if first_day is None:
        return None
    _, day_count = monthrange(first_day.year, first_day.month)
    return Interval(first_day.timestamp(), first_day.timestamp() + day_count * _DAY_SECONDS)


def read_day_or_time(text: str, now: float | None = None) -> Interval | None:
    """Such as `2026-11-30`, `30 Nov 2026` or `2026-11-30 14:00`. Given `now`, it also takes `today` and `yesterday`."""
    if len(text) > _LENGTH_MAX:
        return None
    return _day(text, now) or _time(text, now)


def why_unreadable(text: str) -> str:
    """The end of a sentence about a text that could not be read."""
    is_ambiguous = re.fullmatch(r"\d\d? \d\d? \d{2,4}", _words(text))
    return "does not show which number is the month" if is_ambiguous else "is not a date"


def _day(text: str, now: float | None) -> Interval | None:
    if now is not None and (days_ago := _DAYS_AGO.get(_words(text))) is not None:
        since = (now // _DAY_SECONDS - days_ago) * _DAY_SECONDS
    elif day := _parsed(re.sub(r"^\s*(\d{4})(\d\d)(\d\d)\s*$", r"\1 \2 \3", text), _DAY_FORMATS):
        since = day.timestamp()
    else:
        return None
    return Interval(since, since + _DAY_SECONDS)


def _time(text: str, now: float | None) -> Interval | None:
    match = _DAY_THEN_CLOCK.fullmatch(text.strip())
    if not match or not (day := _day(match[1], now)):
        return None
    try:
        clock = datetime.fromisoformat(f"1970-01-01T{match[2]:0>2}:{match[3].upper().replace(' ', '')}")
    except ValueError:
        return None
    at = day.since + clock.replace(tzinfo=clock.tzinfo or UTC).timestamp()
    return Interval(at, at)


def _parsed(text: str, formats: tuple[str, ...]) -> datetime | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(_words(text), each).replace(tzinfo=UTC)
    return None


def _words(text: str) -> str:
    without_ordinals = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    return re.sub(r"[^\w:]+", " ", without_ordinals).strip()
