"""The query of a view of the history, which is also the query of the page's URL."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from swarmgate.core.budgets import period_of
from swarmgate.core.dates import read_day_or_time
from swarmgate.core.refusal import BadCall
from swarmgate.server.http.caller_headers import TASK_LENGTH_MAX
from swarmgate.store.ledger.total_tables import DAY, HOUR, MINUTE

Word = TypeVar("Word", bound=str)

NO_NAME = "(none)"  # It asks for the calls that have no team, for example.
_UNIT_SECONDS = {"m": MINUTE, "h": HOUR, "d": DAY}
_LENGTH = re.compile(r"([1-9][0-9]{0,3}) ?([mhd])")
_SPACE_BEFORE_OFFSET = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)")


class Range(NamedTuple):
    """From `since` up to, but not including, `until`, in seconds since the epoch."""

    since: float
    until: float
    is_open: bool  # It ends now.

    @property
    def end(self) -> float | None:
        """Sums with no end are the quickest to read, since they can take the totals of periods that are not over."""
        return None if self.is_open else self.until


class Parameters:
    """Each method raises BadCall with the parameter's name. An empty parameter is the same as none."""

    def __init__(self, query: Mapping[str, str], now: float) -> None:
        self._query = query
        self._now = now

    def text(self, name: str) -> str:
        value = self._query.get(name, "").strip()
        if len(value) > TASK_LENGTH_MAX:
            raise BadCall(f"`{name}` is longer than {TASK_LENGTH_MAX:,} characters, which no name is.")
        if "\0" in value:
            raise BadCall(f"`{name}` has a null character, which no name has.")
        return value

    def names(self, kinds: Iterable[Word]) -> dict[Word, str]:
        given = {kind: self.text(kind) for kind in kinds}
        return {kind: "" if name == NO_NAME else name for kind, name in given.items() if name}

    def choice(self, name: str, choices: Collection[Word], default: Word) -> Word:
        given = self.text(name).lower()
        if not given:
            return default
        for choice in choices:
            if choice == given:
                return choice
        raise BadCall(f"`{name}` must be one of {', '.join(choices)}, not {given[:40]!r}.")

    def range(self, default: str) -> Range:
        """`from` and `to` outrank `range`."""
        if not (self.text("from") or self.text("to")):
            return self._named_range(self.text("range").lower() or default)
        since = self._time("from") if self.text("from") else 0.0
        until = self._time("to", is_end=True) if self.text("to") else self._now
        if since >= until:
            raise BadCall(f"`from` must be before {'`to`' if self.text('to') else 'now'}.")
        return Range(since, until, is_open=not self.text("to"))

    def _named_range(self, name: str) -> Range:
        this_month, _ = period_of("month", self._now)
        if name == "this-month":
            return Range(this_month, self._now, is_open=True)
        if name == "last-month":
            return Range(*period_of("month", this_month - 1), is_open=False)
        length = _LENGTH.fullmatch(name)
        if length is None:
            raise BadCall(f"`range` must be like 15m, 6h or 30d, or this-month or last-month, not {name[:40]!r}.")
        since = self._now - int(length[1]) * _UNIT_SECONDS[length[2]]
        if length[2] == "d":
            since = (since // DAY + 1) * DAY  # Whole days, of which today is the last.
        return Range(since, self._now, is_open=True)

    def _time(self, name: str, *, is_end: bool = False) -> float:
        """A time with no zone is in UTC. A date at the end of a range includes its day."""
        text = _SPACE_BEFORE_OFFSET.sub("+", self.text(name).upper())  # In a URL, a plus reads as a space.
        interval = read_day_or_time(text)
        if interval is None:
            raise BadCall(f"`{name}` must be like 2027-01-31 or 2027-01-31T14:30Z, not {text[:40]!r}.")
        return interval.until if is_end else interval.since
