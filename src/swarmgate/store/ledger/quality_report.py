"""What each step has done to each agent's work, from the ledger: its loss, its savings, and what else changed."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from swarmgate.core.quality.losses import Loss
from swarmgate.core.quality.measuring import MeasuredLosses
from swarmgate.core.quality.outcomes import UNSTEPPED, Group
from swarmgate.store.ledger.database import Address, distinct, rows
from swarmgate.store.ledger.outcomes import outcomes_in
from swarmgate.store.ledger.tables import GROUP_COLUMNS, IS_COMPARABLE, STEP_NAME, UNPRICED

_CALLS = f"FROM calls WHERE started_at >= ? AND {IS_COMPARABLE}"
# A caller that left, or a refusal of ours after an attempt, is no error of the model's.
_SUMS = {
    "calls": "count(*)",
    "barred": "total(barred_step != '')",
    "cut": "total(coalesce(answer_cut, spoiled))",
    "empty": "total(answer_empty)",
    "errors": "total(outcome IN ('error', 'unreached', 'rejected', 'broken'))",
    "unpriced": f"total({UNPRICED})",
    "dollars_saved": "total(dollars_saved)",
    "wait_saved_ms": "total(wait_saved_ms)",
}
_ROOT_TASK = "substr(task, 1, instr(task || '/', '/') - 1)"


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


class _Whole(NamedTuple):
    """An agent's calls to one model in one conversation or task, under the step that most of them took."""

    key: _Key
    calls: int
    dollars: float | None


def quality_report(ledgers: Sequence[Address], since: float = 0.0) -> list[QualityLine]:
    """For each model that some call was stepped from: all its agents, and then each. Raises LedgerError."""
    tallies = _tallies(ledgers, since)
    stepped_models = {key.model for key, tally in tallies.items() if key.step or tally.sums["barred"]}
    if not stepped_models:
        return []
    for whole in _wholes(ledgers, since, "conversation"):
        for key in whole.key.with_total:
            tallies[key].sums["conversations"] += 1
            tallies[key].sums["turns"] += whole.calls
    for whole in _wholes(ledgers, since, _ROOT_TASK):
        for key in whole.key.with_total:
            if whole.dollars is not None:
                tallies[key].sums["tasks"] += 1
                tallies[key].sums["task_dollars"] += whole.dollars
    losses = MeasuredLosses(outcomes_in(ledgers, since))
    keys = sorted(tallies, key=lambda key: (key.model, key.agent is not None, key.agent or "", key.step))
    return [_line(key, tallies[key], losses) for key in keys if key.model in stepped_models]


def _tallies(ledgers: Sequence[Address], since: float) -> dict[_Key, _Tally]:
    tallies: dict[_Key, _Tally] = defaultdict(_Tally)
    query = f"SELECT {GROUP_COLUMNS}, {STEP_NAME}, {', '.join(_SUMS.values())} {_CALLS} GROUP BY 1, 2, 3, 4, 5, 6"
    for row in rows(ledgers, query, [since]):
        group = Group(*row[:5])
        step, *figures = row[5:]
        sums = dict(zip(_SUMS, figures, strict=True))
        for key in _Key(group.agent, group.model, step).with_total:
            tallies[key].calls_by_group[group] += sums["calls"]
            for name, figure in sums.items():
                tallies[key].sums[name] += figure
    return tallies


def _wholes(ledgers: Sequence[Address], since: float, name: str) -> Iterator[_Whole]:
    """`name` is the SQL for a conversation's or a task's name. One may span nodes, so their rows are merged in order.

    To count it as stepped for any one stepped call would put the long ones there, whatever the step did.
    """
    query = f"""
        SELECT agent, asked, key_name, {name}, {STEP_NAME}, count(*), total(dollars), total({UNPRICED})
        {_CALLS} AND {name} != '' AND outcome = 'ok' GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4
    """
    merged = heapq.merge(*(rows([file], query, [since]) for file in distinct(ledgers)), key=lambda row: row[:4])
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
