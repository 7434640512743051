"""The views that are read from totals: the timeline, spend and quality."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from swarmgate.core.prices import known_dollars
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json
from swarmgate.server.dashboard.history.parameters import Parameters
from swarmgate.store.ledger.connection import Connection
from swarmgate.store.ledger.quality_report import quality_estimate
from swarmgate.store.ledger.series import TimeBucket, series
from swarmgate.store.ledger.sums import Grouped, GroupName, Sums, sums

GROUPS_MAX = 1_000
QUALITY_LINES_MAX = 5_000
_CHARTED_GROUPS = 5
_CELLS_AT_ONCE_MAX = 2_000
_SPEND_NAMES: tuple[GroupName, ...] = ("team", "key", "agent", "model")
_SPEND_GROUPS: tuple[GroupName, ...] = (*_SPEND_NAMES, "day")


class _SumsInRange(Protocol):
    def __call__(
        self, by: Sequence[GroupName], *, where: Mapping[GroupName, str], top: int | None = None
    ) -> Grouped: ...


def timeline_view(parameters: Parameters) -> Callable[[Connection], Json]:
    time_range = parameters.range("24h")
    names = parameters.names(["team", "model"])

    def read(database: Connection) -> Json:
        seconds, buckets, covered, is_widened = series(
            database, time_range.since, time_range.until, ends_now=time_range.is_open, **names
        )
        return {
            "since": covered.since,
            "until": covered.until,
            "is_widened": is_widened,
            "bucket_seconds": seconds,
            "total": _figures(Sums.together(bucket.total for bucket in buckets)),
            "buckets": [_bucket(bucket) for bucket in buckets],
            "choices": {
                kind: sorted(name for (name,) in sums([database], [kind], time_range.since, top=GROUPS_MAX).groups)
                for kind in ("team", "model")
            },
        }

    return read


def spend_view(parameters: Parameters) -> Callable[[Connection], Json]:
    time_range = parameters.range("30d")
    by = parameters.choice("by", _SPEND_GROUPS, "team")
    where = parameters.names(_SPEND_NAMES)
    if by == "key" and "team" not in where:  # Among thousands of keys, the totals have nearly a row for each call.
        raise BadCall("`by=key` needs a `team`. For all keys, use `swarmgate report --by key`.")

    def read(database: Connection) -> Json:
        sums_in_range = partial(sums, [database], since=time_range.since, until=time_range.end)
        days = sums_in_range(["day"], where=where)
        groups = days if by == "day" else sums_in_range([by], where=where, top=GROUPS_MAX)
        dates = sorted(day for (day,) in days.groups)
        is_charted = by != "day" and len(dates) > 1
        return {
            "since": groups.time.since,
            "until": time_range.until if time_range.is_open else groups.time.until,
            "is_widened": groups.is_widened,
            "by": by,
            "total": _figures(Sums.together(days.groups.values())),
            "groups": [{"name": name, **_figures(each)} for (name,), each in groups.groups.items()],
            "has_more": groups.has_more,
            "days": {day: days.groups[day,].dollars for day in dates},
            "dearest": _days_of_dearest(sums_in_range, by, where, groups, len(dates)) if is_charted else [],
        }

    return read


def quality_view(parameters: Parameters) -> Callable[[Connection], Json]:
    time_range = parameters.range("7d")

    def read(database: Connection) -> Json:
        lines, is_exact, lacks_rows = quality_estimate(database, time_range.since, time_range.end)
        busiest = sorted(lines, key=lambda line: (not line.is_total, -line.calls))[:QUALITY_LINES_MAX]
        return {
            "since": time_range.since,
            "until": time_range.until,
            "lines": busiest,
            "lines_left_out": len(lines) - len(busiest),
            "is_exact": is_exact,
            "lacks_rows": lacks_rows,
        }

    return read


def _days_of_dearest(
    sums_in_range: _SumsInRange, by: GroupName, where: Mapping[GroupName, str], groups: Grouped, days_count: int
) -> list[Json]:
    """What each of the few dearest groups spent on each day."""
    names = [name for (name,), each in groups.groups.items() if each.dollars][:_CHARTED_GROUPS]
    is_small = len(groups.groups) * days_count <= _CELLS_AT_ONCE_MAX
    cells: dict[tuple[str, ...], Sums] = {}
    for part in [where] if is_small else [{**where, by: name} for name in names]:
        cells |= sums_in_range([by, "day"], where=part).groups
    return [
        {"name": name, "days": {day: each.dollars for (owner, day), each in cells.items() if owner == name}}
        for name in names
    ]


def _bucket(bucket: TimeBucket) -> Json:
    by_priority = bucket.by_priority.items()
    return {
        "began_at": bucket.began_at,
        **_figures(bucket.total),
        "calls_by_priority": {priority: each.calls for priority, each in by_priority},
        "wait_seconds_by_priority": {priority: each.mean_wait_ms / 1000 for priority, each in by_priority},
        "refusals": bucket.refusals,
    }


def _figures(group: Sums) -> Json:
    return {
        "calls": group.calls,
        "failed": group.failed,
        "stepped": group.stepped,
        "unpriced_calls": group.unpriced,
        "input_tokens": group.input_tokens,
        "cached_tokens": group.cached_tokens,
        "output_tokens": group.output_tokens,
        "dollars": known_dollars(group.dollars, group.unpriced),
        "dollars_saved": group.dollars_saved,
        "mean_wait_seconds": group.mean_wait_ms / 1000,
        "max_wait_seconds": group.max_wait_ms / 1000,
        "mean_pressure": group.mean_pressure,
        "max_pressure": group.max_pressure,
    }
