"""Adds up the calls in one ledger, or in the ledgers of several nodes together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from swarmgate.core.prices import known_dollars
from swarmgate.store.ledger.database import Address, distinct
from swarmgate.store.ledger.snapshot import ALL_TIME, Question, TimeRange, snapshot_of
from swarmgate.store.ledger.sums import GroupName, Sums, sums
from swarmgate.store.ledger.total_tables import DETAIL

# What a report can be grouped by.
GROUPS: tuple[GroupName, ...] = ("team", "key", "agent", "model", "deployment", "priority", "day", "month")
_IN_ORDER_OF_NAME = ("priority", "day", "month")  # The others are listed with the dearest first.


class Line(Struct):
    """One line of a report. Its fields are the columns of `swarmgate report`, so their names are public."""

    names: tuple[str, ...]  # A column for each thing that the report is grouped by.
    calls: int
    failed: int
    stepped_share: float
    answers_cut: int
    unpriced_calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    dollars: float | None  # None if there are unpriced calls, and no other call cost anything.
    estimated_dollars_saved: float | None  # None if `dollars` is, and some call was stepped.
    mean_wait_ms: float
    max_wait_ms: float

    @property
    def name(self) -> str:
        """The last of its names, which is the only one in a report by one thing."""
        return self.names[-1]

    @property
    def cached_share(self) -> float | None:
        """The share of the input tokens that were read from the prompt cache. None if there was no input."""
        return round(self.cached_tokens / self.input_tokens, 4) if self.input_tokens else None


class DeploymentLine(NamedTuple):
    """A model's calls at one deployment. The line with no name has those that were never sent."""

    line: Line
    calls_share: float | None  # Of the model's calls that were sent.


class ModelLines(NamedTuple):
    """A model's calls, in all and at each of its deployments."""

    total: Line
    deployments: list[DeploymentLine]

    @property
    def is_pooled(self) -> bool:
        return any(each.line.name not in ("", self.total.name) for each in self.deployments)


def report(ledgers: Sequence[Address], *by: GroupName, time: TimeRange = ALL_TIME) -> list[Line]:
    """One line for each group of calls. Lines that share their first names are together. Raises LedgerError."""
    groups = sums(ledgers, by, *time).groups
    dollars: dict[tuple[str, ...], float] = defaultdict(float)
    calls: dict[tuple[str, ...], int] = defaultdict(int)
    for names, each in groups.items():
        for count in range(1, len(by) + 1):
            dollars[names[:count]] += each.dollars
            calls[names[:count]] += each.calls

    def place(first_names: tuple[str, ...]) -> tuple[object, ...]:
        if by[len(first_names) - 1] in _IN_ORDER_OF_NAME:
            return first_names
        return -round(dollars[first_names], 6), -calls[first_names], first_names

    in_order = sorted(groups, key=lambda names: [place(names[:count]) for count in range(1, len(by) + 1)])
    return [_line(names, groups[names]) for names in in_order]


def deployments(ledgers: Sequence[Address], time: TimeRange = ALL_TIME) -> list[ModelLines]:
    """Each model with its deployments, the dearest model first. Raises LedgerError."""
    sums_by_model: dict[str, dict[str, Sums]] = defaultdict(dict)
    groups = sums(ledgers, ["model", "deployment"], *time, where={"kind": "model"}).groups
    for (model, deployment), each in sorted(groups.items()):
        sums_by_model[model][deployment] = each
    models = [_model_lines(model, by_deployment) for model, by_deployment in sums_by_model.items()]
    return sorted(models, key=lambda model: (-(model.total.dollars or 0), -model.total.calls))


def has_pools(ledgers: Sequence[Address], time: TimeRange = ALL_TIME) -> bool:
    """Whether some model was more than its own only deployment."""
    return any(model.is_pooled for model in deployments(ledgers, time))


def answerable(ledgers: Sequence[Address], time: TimeRange) -> TimeRange:
    """The narrowest range around this one that can be reported by anything. Raises LedgerError."""
    for ledger in distinct(ledgers):
        with snapshot_of(ledger) as snapshot:
            time = snapshot.answerable(Question(DETAIL, ()), time)
    return time


def calls_deleted_until(ledgers: Sequence[Address]) -> float:
    """Every call that began later than this still has its row. Raises LedgerError."""
    times = []
    for ledger in distinct(ledgers):
        with snapshot_of(ledger) as snapshot:
            times.append(snapshot.marks.calls_deleted_until)
    return max(times)


def _model_lines(model: str, sums_by_deployment: dict[str, Sums]) -> ModelLines:
    lines = [_line((model, name), each) for name, each in sums_by_deployment.items()]
    calls_sent = sum(line.calls for line in lines if line.name)
    sent = [DeploymentLine(line, round(line.calls / calls_sent, 4)) for line in lines if line.name]
    unsent = [DeploymentLine(line, None) for line in lines if not line.name]
    return ModelLines(_line((model,), Sums.together(sums_by_deployment.values())), sent + unsent)


def _line(names: tuple[str, ...], summed: Sums) -> Line:
    is_unknown = known_dollars(summed.dollars, summed.unpriced) is None
    return Line(
        names=names,
        calls=summed.calls,
        failed=summed.failed,
        stepped_share=round(summed.stepped / summed.calls, 4),
        answers_cut=summed.truncated_by_step,
        unpriced_calls=summed.unpriced,
        input_tokens=summed.input_tokens,
        cached_tokens=summed.cached_tokens,
        output_tokens=summed.output_tokens,
        dollars=None if is_unknown else round(summed.dollars, 6),
        estimated_dollars_saved=None if is_unknown and summed.stepped else round(summed.dollars_saved, 6),
        mean_wait_ms=round(summed.mean_wait_ms, 1),
        max_wait_ms=round(summed.max_wait_ms, 1),
    )
