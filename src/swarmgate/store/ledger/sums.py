"""Sums of calls over any range of time, grouped by any of their names, from one ledger or several together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from swarmgate.store.ledger.snapshot import Question, Source, TimeRange, each_once, snapshot_of
from swarmgate.store.ledger.total_tables import DETAIL, NAMES, OF_ALL_CALLS, OTHER, TotalsTable

# A call's model is the one that served it, or else the one that it asked for. Days and months are those of UTC.
GroupName = Literal["kind", "team", "key", "agent", "model", "deployment", "priority", "day", "month"]


class Sums(NamedTuple):
    """The figures of one group of calls, in the order of the columns of totals."""

    calls: int = 0
    failed: int = 0
    stepped: int = 0
    truncated_by_step: int = 0
    unpriced: int = 0
    charged_calls: int = 0  # What a budget of calls counts.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0
    dollars_saved: float = 0.0
    wait_ms: float = 0.0
    max_wait_ms: float = 0.0
    pressure: float = 0.0
    max_pressure: float = 0.0

    @classmethod
    def of_figures(cls, figures: Sequence[float]) -> "Sums":
        """The tables hold counts as floats."""
        first_float = cls._fields.index("dollars")
        return cls._make([*map(int, figures[:first_float]), *map(float, figures[first_float:])])

    @classmethod
    def together(cls, parts: Iterable["Sums"]) -> "Sums":
        columns = zip(cls._fields, zip(cls(), *parts, strict=True), strict=True)
        return cls._make(max(values) if name.startswith("max_") else sum(values) for name, values in columns)

    @property
    def mean_wait_ms(self) -> float:
        return self.wait_ms / self.calls if self.calls else 0.0

    @property
    def mean_pressure(self) -> float:
        return self.pressure / self.calls if self.calls else 0.0


class Grouped(NamedTuple):
    """The sums of each group, the dearest first. A group is named by its values of `by`."""

    groups: dict[tuple[str, ...], Sums]
    time: TimeRange  # What the sums cover.
    is_widened: bool  # An edge needed calls whose rows are gone, so `time` takes in the whole of that day.
    has_more: bool  # `top` left some groups out.


def sums(
    ledgers: Sequence[Source],
    by: Sequence[GroupName],
    since: float = 0.0,
    until: float | None = None,
    *,
    where: Mapping[GroupName, str] | None = None,
    top: int | None = None,
) -> Grouped:
    """Of the calls that began at `since` or later, and before `until`. Raises LedgerError.

    `where` gives the value that some names must have, which cannot be a day or a month. With no `by` there is one
    group, `()`, unless there are no calls. A range that begins and ends on the hour is the quickest to read.

    With `top`, the cheapest agents and models of a crowded period are named OTHER. Without it, they are only where the
    ledger no longer has their names at all.
    """
    wanted: dict[str, str] = {str(name): value for name, value in (where or {}).items()}
    time = TimeRange.of(since, until)
    question = Question(table_with([*by, *wanted]), by, wanted)
    grouped = _grouped(each_once(ledgers), question, time, top)
    if top is None and _has_lost_names(grouped) and question.table is not DETAIL:
        grouped = _grouped(each_once(ledgers), question._replace(table=DETAIL), time, top)
    if top is None and _has_lost_names(grouped):
        grouped = _grouped(each_once(ledgers), question._replace(table=DETAIL, prefers_calls=True), time, top)
    return grouped


def table_with(names: Iterable[str]) -> TotalsTable:
    """The table that is the quickest to read, of those that have all these names."""
    needed = NAMES.keys() & names
    return next(table for table in OF_ALL_CALLS if needed.issubset(table.names))


def _has_lost_names(grouped: Grouped) -> bool:
    return any(OTHER in names for names in grouped.groups)


def _grouped(ledgers: Sequence[Source], question: Question, time: TimeRange, top: int | None) -> Grouped:
    parts: dict[tuple[str, ...], list[Sums]] = defaultdict(list)
    covered = time
    # A group may be among the dearest of all the ledgers together, and of none by itself.
    rows_max = top + 1 if top is not None and len(ledgers) == 1 else None
    names_count = len(question.by)
    for ledger in ledgers:
        with snapshot_of(ledger) as snapshot:
            answerable = snapshot.answerable(question, time)
            for row in snapshot.rows(question, answerable, rows_max):
                parts[row[:names_count]].append(Sums.of_figures(row[names_count:]))
        covered = TimeRange(min(covered.since, answerable.since), max(covered.until, answerable.until))
    groups = [(names, each[0] if len(each) == 1 else Sums.together(each)) for names, each in parts.items()]
    groups.sort(key=lambda group: (-group[1].dollars, -group[1].calls, group[0]))
    return Grouped(dict(groups[:top]), covered, covered != time, top is not None and len(groups) > top)
