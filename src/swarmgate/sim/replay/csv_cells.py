"""Numbers and times as spreadsheets write them. One that could be read two ways is refused with a ValueError."""

import re
from datetime import UTC, datetime

WRITE_IT_SO = "write it as 2026-01-31 18:17:03.97"
_SLASH_DATE = re.compile(
    r"(\d{1,2})[/.](\d{1,2})[/.](\d{4}) +(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([ap]m)?", re.IGNORECASE
)


def tokens(text: str) -> int:
    """Tokens are whole, so a mark before three digits can only group thousands."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?[0-8]", text):
        return round(float(text))
    if not (match := re.fullmatch(r"([1-9]\d{0,2}(?:[,.\s']\d{3}){1,2}|\d{1,9})(?:[.,]00?)?", text)):
        raise ValueError(f"{text[:40]!r} is not a number of tokens")
    return int(re.sub(r"\D", "", match[1]))


def seconds(text: str) -> float:
    """Since the epoch, or since whenever the file's own numbers begin."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}|20\d\d(0\d|1[012])[0-3]\d", text):
        raise ValueError(f"{text} can be read two ways: {WRITE_IT_SO}, or as plain seconds")
    if re.fullmatch(r"\d{1,11}([.,]\d+)?", text):
        return float(text.replace(",", "."))
    if match := re.fullmatch(r"\d\.?(\d*)[eE]([+-]?0?\d)", text):
        if len(match[1]) < int(match[2]):
            raise ValueError(f"{text} has lost its last digits: {WRITE_IT_SO}, or as plain seconds")
        return float(text)
    if re.fullmatch(r"\d{1,3}(,\d{3}){1,3}\.\d+", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"1\d{12}", text):  # milliseconds since the epoch
        return int(text) / 1000
    if match := _SLASH_DATE.fullmatch(text):
        return _local_date(match)
    try:
        if len(text) <= len("2026-01-31"):
            raise ValueError
        moment = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a whole date and time: {WRITE_IT_SO}, or as seconds") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _local_date(match: re.Match[str]) -> float:
    first, second, year, hour, minute = map(int, match.groups()[:5])
    if first != second and max(first, second) <= 12:
        raise ValueError(f"{match[0]!r} could be day or month first: {WRITE_IT_SO}")
    hour = hour % 12 + 12 * (match[7].lower() == "pm") if match[7] else hour
    moment = datetime(year, min(first, second), max(first, second), hour, minute, tzinfo=UTC)
    return moment.timestamp() + float((match[6] or "0").replace(",", "."))
