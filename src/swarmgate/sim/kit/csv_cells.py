"""Numbers and times as spreadsheets write them. One that could be read two ways is refused with a ValueError."""

import re
from datetime import UTC, datetime

TIME_FORMAT_HINT = "write it as 2026-01-31 18:17:03.97"

_COUNT_WITH_EXPONENT = re.compile(r"\d(\.\d+)?[eE]\+?0?[0-8]")  # 4.808E+03
_COUNT = re.compile(r"(?P<whole>[1-9]\d{0,2}(?:[,.\s']\d{3}){1,2}|\d{1,9})(?:[.,]00?)?")  # 4808, 4.808 or 4,808.00

# 1,250 may be 1.25 or 1250 seconds, and 20260314 may be seconds or a date.
_AMBIGUOUS_SECONDS = re.compile(r"[1-9]\d{0,2},\d{3}|20\d\d(0\d|1[012])[0-3]\d")
_PLAIN_SECONDS = re.compile(r"\d{1,11}([.,]\d+)?")  # 12.5 or 12,5
_SECONDS_WITH_EXPONENT = re.compile(r"\d\.?(?P<decimals>\d*)[eE](?P<exponent>[+-]?0?\d)")  # 1.76E+09
_GROUPED_SECONDS = re.compile(r"\d{1,3}(,\d{3}){1,3}\.\d+")  # 1,250.5
_EPOCH_MILLISECONDS = re.compile(r"1\d{12}")
_YEAR_LAST_DATE = re.compile(  # 11/16/2023 6:17:04 PM or 16.11.2023 18:17
    r"(?P<first>\d{1,2})[/.](?P<second>\d{1,2})[/.](?P<year>\d{4}) +"
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))? *(?P<half_day>[ap]m)?",
    re.IGNORECASE,
)


def count(text: str, of: str = "tokens") -> int:
    """Reads a count. It is a whole number, so a point or a comma before three digits can only group thousands."""
    if _COUNT_WITH_EXPONENT.fullmatch(text):
        return round(float(text))
    match = _COUNT.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a number of {of}")
    return int(re.sub(r"\D", "", match["whole"]))


def seconds(text: str) -> float:
    """Reads a time. A date gives seconds since the epoch, and a plain number may count from any moment."""
    if _AMBIGUOUS_SECONDS.fullmatch(text):
        raise ValueError(f"{text} can be read two ways: {TIME_FORMAT_HINT}, or as plain seconds")
    if _PLAIN_SECONDS.fullmatch(text):
        return float(text.replace(",", "."))
    if match := _SECONDS_WITH_EXPONENT.fullmatch(text):
        if len(match["decimals"]) < int(match["exponent"]):
            raise ValueError(f"{text} has lost its last digits: {TIME_FORMAT_HINT}, or as plain seconds")
        return float(text)
    if _GROUPED_SECONDS.fullmatch(text):
        return float(text.replace(",", ""))
    if _EPOCH_MILLISECONDS.fullmatch(text):
        return int(text) / 1000
    if match := _YEAR_LAST_DATE.fullmatch(text):
        return _year_last_date(match)
    return _iso_date(text)


def _iso_date(text: str) -> float:
    """A date without a time of day is refused, because it would put all of a day's calls in one instant."""
    refusal = f"{text[:40]!r} is not a whole date and time: {TIME_FORMAT_HINT}, or as seconds"
    if len(text) <= len("2026-01-31"):
        raise ValueError(refusal)
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        raise ValueError(refusal) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _year_last_date(match: re.Match[str]) -> float:
    """The day and the month may come in either order, so they must be equal, or one must be too large for a month."""
    month, day = sorted((int(match["first"]), int(match["second"])))
    if month != day and day <= 12:
        raise ValueError(f"{match[0]!r} could be day or month first: {TIME_FORMAT_HINT}")
    hour = int(match["hour"])
    if match["half_day"]:
        hour %= 12
        if match["half_day"].lower() == "pm":
            hour += 12
    start_of_minute = datetime(int(match["year"]), month, day, hour, int(match["minute"]), tzinfo=UTC)
    seconds_text = match["seconds"] or "0"
    return start_of_minute.timestamp() + float(seconds_text.replace(",", "."))
