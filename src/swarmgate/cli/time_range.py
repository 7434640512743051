"""The range of time that `--days`, `--month`, `--from` and `--to` stand for. Days and months are those of UTC."""

import math
from datetime import UTC, datetime

from swarmgate.core import dates
from swarmgate.store.ledger.snapshot import TimeRange
from swarmgate.store.ledger.total_tables import DAY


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
        if (whole_month := dates.read_month(month, now)) is None:
            raise ValueError(f"--month: {month!r} is not a month. Write it as 2026-11, `Nov 2026`, `this` or `last`.")
        return TimeRange.of(*whole_month)
    since = 0 if first is None else _interval("--from", first, now).since
    until = None if last is None else _interval("--to", last, now).until
    if first is not None and until is not None and until <= since:
        raise ValueError(f"--from {first} is not before --to {last}.")
    return TimeRange.of(since, until)


def moment_text(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _interval(flag: str, text: str, now: float) -> dates.Interval:
    if interval := dates.read_day_or_time(text, now) or dates.read_month(text, now):
        return interval
    cause = dates.why_unreadable(text)
    raise ValueError(f"{flag}: {text!r} {cause}. Write it as 2026-11-30, `30 Nov 2026` or `2026-11-30 14:00`.")
