"""The calls of a range of time in even buckets, for charts."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from swarmgate.store.ledger.snapshot import Question, Snapshot, Source, TimeRange, snapshot_of
from swarmgate.store.ledger.sums import Sums, table_with
from swarmgate.store.ledger.total_tables import DAY, HOUR, MINUTE, TotalsTable

BUCKETS_MAX = 200
_BUCKET_SECONDS = (5, 10, 20, *(n * MINUTE for n in (1, 2, 5, 10, 20)), *(n * HOUR for n in (1, 2, 4, 8, 12)), DAY)
_CALLS_READ_SECONDS_MAX = 6 * HOUR  # A longer range has too many calls to be read from their own rows.


class TimeBucket(NamedTuple):
    """The calls that began in one stretch of time."""

    began_at: int
    total: Sums
    by_priority: dict[str, Sums]  # Only those that had calls.
    refusals: dict[str, int]  # By reason.


class TimeSeries(NamedTuple):
    """Every bucket that the range touches, the oldest first. The outer two have only the calls within `time`."""

    bucket_seconds: int
    buckets: list[TimeBucket]
    time: TimeRange
    is_widened: bool  # An edge needed calls whose rows are gone, so `time` takes in the whole of that day.


def series(
    ledger: Source,
    since: float,
    until: float,
    *,
    ends_now: bool = False,
    model: str | None = None,
    team: str | None = None,
) -> TimeSeries:
    """About 60 to 200 buckets, or fewer where only hourly or daily totals can be had. Raises LedgerError.

    They add up to what `sums` gives. With `ends_now` the last is read whole, which needs no call's own row.
    """
    where = {name: value for name, value in (("model", model), ("team", team)) if value is not None}
    table = table_with(["priority", "refusal", *where])
    asked = TimeRange.of(since, until)
    with snapshot_of(ledger) as snapshot:
        time = snapshot.answerable(Question(table, ["day"]), TimeRange(asked.since) if ends_now else asked)
        if ends_now:
            time = time._replace(until=asked.until)
        charted = time if time.since else _from_first_day(snapshot, table, time.until)
        seconds = _bucket_seconds(snapshot, table, charted)
        beginnings = range(int(charted.since // seconds) * seconds, math.ceil(time.until / seconds) * seconds, seconds)
        question = Question(table, [seconds, "priority", "refusal"], where)
        rows = snapshot.rows(question, TimeRange(charted.since, beginnings.stop if ends_now else time.until))
    parts: dict[int, dict[str, list[Sums]]] = defaultdict(lambda: defaultdict(list))
    refusals: dict[int, Counter[str]] = defaultdict(Counter)
    for began_at, priority, refusal, *figures in rows:
        sums = Sums.of_figures(figures)
        parts[began_at][priority].append(sums)
        if refusal:
            refusals[began_at][refusal] += sums.calls
    buckets = []
    for began_at in beginnings:
        by_priority = {priority: Sums.together(each) for priority, each in parts[began_at].items()}
        buckets.append(TimeBucket(began_at, Sums.together(by_priority.values()), by_priority, dict(refusals[began_at])))
    return TimeSeries(seconds, buckets, time, time != asked)


def _from_first_day(snapshot: Snapshot, table: TotalsTable, until: float) -> TimeRange:
    """A range with no beginning is charted from the first day that had calls, and not from 1970."""
    (of_totals,) = snapshot.database.execute(f"SELECT min(began_at) FROM {table.name} WHERE span = {DAY}").fetchone()
    (of_calls,) = snapshot.database.execute("SELECT min(started_at) FROM calls").fetchone()
    first = min(at for at in (of_totals, of_calls, until) if at is not None)
    return TimeRange.of(first // DAY * DAY, until)


def _bucket_seconds(snapshot: Snapshot, table: TotalsTable, time: TimeRange) -> int:
    """The shortest that gives few enough buckets, and that the ledger can still fill."""
    length = time.until - time.since
    for seconds in _BUCKET_SECONDS:
        began_at = time.since // seconds * seconds
        has_totals = any(seconds % span == 0 and began_at >= snapshot.marks.kept_since(span) for span in table.spans)
        has_calls = length <= _CALLS_READ_SECONDS_MAX and began_at > snapshot.marks.calls_deleted_until
        if length <= seconds * BUCKETS_MAX and (has_totals or has_calls):
            return seconds
    return max(1, math.ceil(length / BUCKETS_MAX / DAY)) * DAY
