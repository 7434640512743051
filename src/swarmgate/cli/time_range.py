"""The range of time that `--days`, `--month`, `--from` and `--to` stand for. Days and months are those of UTC."""

import math
import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from swarmgate.store.ledger.snapshot import TimeRange
from swarmgate.store.ledger.total_tables import DAY

# These are matched after each run of punctuation has become one space.
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_THEN_CLOCK = re.compile(r"(.+?)[\sT,]+(\d\d?):(\d\d\S*(?:\s*[-+][\d:]+)?)(?:\s*(?:UTC|GMT|Z))?", re.IGNORECASE)


def time_range(now: float, days: float | None, month: str | None, first: str | None, last: str | None) -> TimeRange:
    """`first` and `last` are `--from` and `--to`. Raises ValueError, with a message for the user."""
    flags = {"--days": days, "--month": month, "--from": first, "--to": last}
    given = [flag for flag, value in flags.items() if value is not None]
    if len(given) > 1 and given != ["--from", "--to"]:
        raise ValueError(f"{given[0]} and {given[1]} contradict each other. Give --days, --month, or --from and --to.")
    if days is not None:
        if math.isnan(days):
            raise ValueError("--days must be a number.")
        return TimeRange.of(now - days * DAY, None)
    if month is not None:
        if (whole_month := _month(month, now)) is None:
            raise ValueError(f"--month: {month!r} is not a month. Write it as 2026-11, `Nov 2026`, `this` or `last`.")
        return TimeRange.of(*whole_month)
    since = 0 if first is None else _stretch("--from", first, now).since
    until = None if last is None else _stretch("--to", last, now).until
    if first is not None and until is not None and until <= since:
        raise ValueError(f"--from {first} is not before --to {last}.")
    return TimeRange.of(since, until)


def moment_text(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _stretch(flag: str, text: str, now: float) -> TimeRange:
    """The month or the day that is named, or a moment, which has no length."""
    if stretch := _day(text, now) or _month(text, now) or _moment(text, now):
        return stretch
    is_ambiguous = re.fullmatch(r"\d\d? \d\d? \d{2,4}", _words(text))
    cause = "does not show which number is the month" if is_ambiguous else "is not a date"
    raise ValueError(f"{flag}: {text!r} {cause}. Write it as 2026-11-30, `30 Nov 2026` or `2026-11-30 14:00`.")


def _month(text: str, now: float) -> TimeRange | None:
    this_month = datetime.fromtimestamp(now // DAY * DAY, UTC).replace(day=1)
    relative = {"this": this_month, "last": (this_month - timedelta(days=1)).replace(day=1)}
    first_day = relative.get(_words(text).removesuffix(" month")) or _parsed(text, _MONTH_FORMATS)
    if first_day is None:
        return None
    _, day_count = monthrange(first_day.year, first_day.month)
    return TimeRange(first_day.timestamp(), first_day.timestamp() + day_count * DAY)


def _day(text: str, now: float) -> TimeRange | None:
    if (days_ago := _DAYS_AGO.get(_words(text))) is not None:
        since = (now // DAY - days_ago) * DAY
    elif day := _parsed(re.sub(r"^\s*(\d{4})(\d\d)(\d\d)\s*$", r"\1 \2 \3", text), _DAY_FORMATS):
        since = day.timestamp()
    else:
        return None
    return TimeRange(since, since + DAY)


def _moment(text: str, now: float) -> TimeRange | None:
    match = _DAY_THEN_CLOCK.fullmatch(text.strip())
    if not match or not (day := _day(match[1], now)):
        return None
    try:
        clock = datetime.fromisoformat(f"1970-01-01T{match[2]:0>2}:{match[3].upper().replace(' ', '')}")
    except ValueError:
        return None
    at = day.since + clock.replace(tzinfo=clock.tzinfo or UTC).timestamp()
    return TimeRange(at, at)


def _parsed(text: str, formats: tuple[str, ...]) -> datetime | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(_words(text), each).replace(tzinfo=UTC)
    return None


def _words(text: str) -> str:
    without_ordinals = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    return re.sub(r"[^\w:]+", " ", without_ordinals).strip()
