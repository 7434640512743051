"""What each step has done to each agent's work, from the ledger: its loss, its savings, and what else changed."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from swarmgate.core.quality.losses import Loss
from swarmgate.core.quality.measuring import MeasuredLosses
from swarmgate.core.quality.outcomes import UNSTEPPED, Group, Outcome
from swarmgate.store.ledger.connection import Connection, Cursor
from swarmgate.store.ledger.snapshot import Question, Source, TimeRange, each_once, snapshot_of
from swarmgate.store.ledger.tables import GROUP_COLUMNS, IS_COMPARABLE, OUTCOMES, STEP_NAME, TABLES, UNPRICED
from swarmgate.store.ledger.total_tables import BY_STEP

# An estimate reads no more rows than these, so that it is quick in a ledger of any size.
ESTIMATE_CALLS_MAX = 20_000
ESTIMATE_OUTCOMES_MAX = 20_000
_CALLS = f"FROM calls WHERE started_at >= ? AND started_at < ? AND {IS_COMPARABLE}"
# SQL for the name of the conversation, and for that of the root task, that a call is part of.
_CONVERSATION = {"sqlite": "conversation", "postgres": "conversation"}
_ROOT_TASK = {"sqlite": "substr(task, 1, instr(task || '/', '/') - 1)", "postgres": "split_part(task, '/', 1)"}


class QualityLine(Struct):
    """One line of `swarmgate report --quality`. Its fields are that command's columns, so their names are public."""

    agent: str | None  # None for all the model's agents together.
    is_total: bool  # It says the same for a CSV, where None looks like an agent with no name.
    model: str
    step: str  # Empty for the calls that took none.
    calls: int
    calls_past_max_loss: int  # Those that `max_loss` kept from a step.
    outcomes: int
    loss: float | None  # None with too few outcomes.
    loss_low: float | None
    loss_high: float | None
    loss_from: Literal["control", "all outcomes"] | None
    estimated_dollars_saved: float | None  # None if no call had a price.
    estimated_wait_saved_seconds: float
    cut_share: float
    empty_share: float
    error_share: float
    turns_per_conversation: float | None
    dollars_per_task: float | None  # None if there was no task whose calls all had a price.


class QualityEstimate(NamedTuple):
    """Unless `is_exact`, losses rest on the latest outcomes, and turns and dollars a task may be left out."""

    lines: list[QualityLine]
    is_exact: bool
    lacks_rows: bool = False  # Some calls of the range have been deleted, so only their totals could be read.


class _Key(NamedTuple):
    agent: str | None
    model: str
    step: str

    @property
    def with_total(self) -> "tuple[_Key, _Key]":
        """A figure counts for its agent, and for all agents together."""
        return self, self._replace(agent=None)


@dataclass
class _Tally:
    """What a line is made from."""

    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls_by_group: Counter[Group] = field(default_factory=Counter)

    def add(self, figures: Sequence[float], calls_by_group: Mapping[Group, int]) -> None:
        """`figures` are those of `BY_STEP`."""
        self.calls_by_group.update(calls_by_group)
        for name, figure in zip(BY_STEP.figures, figures, strict=True):
            self.sums[name] += figure


class _Whole(NamedTuple):
    """An agent's calls to one model in one conversation or task, under the step that most of them took."""

    key: _Key
    calls: int
    dollars: float | None


def quality_report(ledgers: Sequence[Source], since: float = 0.0, until: float | None = None) -> list[QualityLine]:
    """For each model that some call was stepped from: all its agents, and then each. Raises LedgerError.

    It reads the row of every call in the range. An outcome belongs to the time at which its score was given.
    """
    time = TimeRange.of(since, until)
    with ExitStack() as stack:
        databases = [stack.enter_context(snapshot_of(ledger)).database for ledger in each_once(ledgers)]
        outcomes = [each for database in databases for each in _latest_outcomes(database, time, OUTCOMES.rows_max)]
        return _lines(_tallies_of_calls(databases, time), outcomes)


def quality_estimate(ledger: Source, since: float, until: float | None = None) -> QualityEstimate:
    """The same lines, from the totals if the range has many calls or some whose rows are gone. Raises LedgerError."""
    time = TimeRange.of(since, until)
    with snapshot_of(ledger) as snapshot:
        outcomes = _latest_outcomes(snapshot.database, time, ESTIMATE_OUTCOMES_MAX)
        too_many = f"SELECT 1 FROM calls WHERE started_at >= ? AND started_at < ? LIMIT 1 OFFSET {ESTIMATE_CALLS_MAX}"
        lacks_rows = time.since <= snapshot.marks.calls_deleted_until
        if not lacks_rows and not snapshot.database.execute(too_many, time).fetchone():
            lines = _lines(_tallies_of_calls([snapshot.database], time), outcomes)
            return QualityEstimate(lines, is_exact=len(outcomes) < ESTIMATE_OUTCOMES_MAX)
        question = Question(BY_STEP, BY_STEP.names)
        rows = snapshot.rows(question, snapshot.answerable(question, time))
    return QualityEstimate(_lines(_tallies_of_totals(rows, outcomes), outcomes), is_exact=False, lacks_rows=lacks_rows)


def _latest_outcomes(database: Connection, time: TimeRange, count_max: int) -> list[tuple[Group, Outcome]]:
    query = f"SELECT {', '.join(TABLES['outcomes'])} FROM outcomes WHERE at >= ? AND at < ? ORDER BY at DESC LIMIT ?"
    return [
        (Group(*group), Outcome(outcome_id, at, score, step, bool(is_control), cluster))
        for outcome_id, at, score, step, is_control, cluster, *group in database.execute(query, [*time, count_max])
    ]


def _lines(tallies: dict[_Key, _Tally], outcomes: list[tuple[Group, Outcome]]) -> list[QualityLine]:
    stepped_models = _stepped_models(tallies)
    losses = MeasuredLosses(outcomes)
    keys = sorted(tallies, key=lambda key: (key.model, key.agent is not None, key.agent or "", key.step))
    return [_line(key, tallies[key], losses) for key in keys if key.model in stepped_models]


def _stepped_models(tallies: dict[_Key, _Tally]) -> set[str]:
    return {key.model for key, tally in tallies.items() if key.step or tally.sums["barred"]}


def _tallies_of_totals(rows: list[Any], outcomes: list[tuple[Group, Outcome]]) -> dict[_Key, _Tally]:
    """The totals do not tell an agent's groups apart, so its calls are shared out among them as its outcomes are."""
    scored: dict[_Key, Counter[Group]] = defaultdict(Counter)
    for group, outcome in outcomes:
        scored[_Key(group.agent, group.model, outcome.step)][group] += 1
    tallies: dict[_Key, _Tally] = defaultdict(_Tally)
    for agent, model, step, *figures in rows:
        agents_key = _Key(agent, model, step)
        counts = scored.get(agents_key) or Counter([Group("", agent, model, "", "normal")])
        calls_an_outcome = figures[0] / counts.total()
        calls_by_group = {group: math.ceil(count * calls_an_outcome) for group, count in counts.items()}
        for key in agents_key.with_total:
            tallies[key].add(figures, calls_by_group)
    return tallies


def _tallies_of_calls(databases: Sequence[Connection], time: TimeRange) -> dict[_Key, _Tally]:
    tallies: dict[_Key, _Tally] = defaultdict(_Tally)
    query = f"SELECT {GROUP_COLUMNS}, {STEP_NAME}, {BY_STEP.figures_of_calls} {_CALLS} GROUP BY 1, 2, 3, 4, 5, 6"
    for database in databases:
        for row in database.execute(query, time):
            group = Group(*row[:5])
            step, *figures = row[5:]
            for key in _Key(group.agent, group.model, step).with_total:
                tallies[key].add(figures, {group: int(figures[0])})
    if not _stepped_models(tallies):
        return {}
    for whole in _wholes(databases, time, _CONVERSATION):
        for key in whole.key.with_total:
            tallies[key].sums["conversations"] += 1
            tallies[key].sums["turns"] += whole.calls
    for whole in _wholes(databases, time, _ROOT_TASK):
        for key in whole.key.with_total:
            if whole.dollars is not None:
                tallies[key].sums["tasks"] += 1
                tallies[key].sums["task_dollars"] += whole.dollars
    return tallies


def _wholes(databases: Sequence[Connection], time: TimeRange, name_by_dialect: Mapping[str, str]) -> Iterator[_Whole]:
    """A conversation or a task may span nodes, so their rows are merged in order.

    To count it as stepped for any one stepped call would put the long ones there, whatever the step did.
    """

    def parts_in(database: Connection) -> Cursor:
        name = name_by_dialect[database.dialect]
        query = f"""
            SELECT agent, asked, key_name, {name}, {STEP_NAME}, count(*), coalesce(sum(dollars), 0), sum({UNPRICED})
            {_CALLS} AND {name} != '' AND outcome = 'ok' GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4
        """
        return database.execute(query, time)

    merged = heapq.merge(*map(parts_in, databases), key=lambda row: row[:4])
    for (agent, model, *_), parts in groupby(merged, key=lambda row: row[:4]):
        calls_by_step: Counter[str] = Counter()
        dollars = 0.0
        unpriced = 0
        for *_, step, calls, part_dollars, part_unpriced in parts:
            calls_by_step[step] += calls
            dollars += part_dollars
            unpriced += part_unpriced
        step = max(calls_by_step, key=lambda step: (calls_by_step[step], step))
        yield _Whole(_Key(agent, model, step), calls_by_step.total(), None if unpriced else dollars)


def _line(key: _Key, tally: _Tally, losses: MeasuredLosses) -> QualityLine:
    sums = tally.sums
    calls = int(sums["calls"])
    loss: Loss | None = None
    loss_from: Literal["control", "all outcomes"] | None = None
    if key.step != UNSTEPPED and (measured := losses.loss(tally.calls_by_group, key.step)):
        loss = measured.loss
        loss_from = "control" if measured.is_from_control else "all outcomes"
    return QualityLine(
        agent=key.agent,
        is_total=key.agent is None,
        model=key.model,
        step=key.step,
        calls=calls,
        calls_past_max_loss=int(sums["barred"]),
        outcomes=losses.count(tally.calls_by_group, key.step),
        loss=round(loss.mean, 4) if loss else None,
        loss_low=round(loss.low, 4) if loss else None,
        loss_high=round(loss.high, 4) if loss else None,
        loss_from=loss_from,
        estimated_dollars_saved=None if sums["unpriced"] == calls else round(sums["dollars_saved"], 6),
        estimated_wait_saved_seconds=round(sums["wait_saved_ms"] / 1000, 1),
        cut_share=round(sums["cut"] / calls, 4),
        empty_share=round(sums["empty"] / calls, 4),
        error_share=round(sums["errors"] / calls, 4),
        turns_per_conversation=round(sums["turns"] / sums["conversations"], 2) if sums["conversations"] else None,
        dollars_per_task=round(sums["task_dollars"] / sums["tasks"], 6) if sums["tasks"] else None,
    )
