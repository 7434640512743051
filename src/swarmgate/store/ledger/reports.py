"""Adds up the calls in one ledger, or in the ledgers of several nodes together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from swarmgate.core.prices import known_dollars
from swarmgate.store.ledger.database import Address, rows
from swarmgate.store.ledger.tables import DEPLOYMENT, UNPRICED

# What a report can be grouped by, each with its SQL expression.
GROUPS = {
    "agent": "agent",
    "priority": "priority",
    "model": "coalesce(nullif(served_by, ''), asked)",
    "day": "date(started_at, 'unixepoch')",
    "key": "key_name",
}
# These are the fields of `_Totals`, in order.
_TOTALS = f"""
    count(*), sum(outcome != 'ok'), sum(step > 0), sum(spoiled), sum({UNPRICED}),
    sum(input_tokens), sum(cached_tokens), sum(output_tokens),
    total(dollars), total(dollars_saved), total(queued_ms), max(queued_ms)
"""


class _Totals(NamedTuple):
    """The sums for one group of calls."""

    calls: int
    failed: int
    stepped: int
    truncated_by_step: int
    unpriced: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    dollars: float
    dollars_saved: float
    wait_ms: float
    max_wait_ms: float


class Line(Struct):
    """One line of a report. Its fields are the columns of `swarmgate report`, so their names are public."""

    name: str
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


def report(ledgers: Sequence[Address], by: str, since: float = 0.0) -> list[Line]:
    """One line for each group of the calls that started at `since` or later. `by` is a key of GROUPS."""
    totals_by_group: dict[str, list[_Totals]] = defaultdict(list)
    query = f"SELECT {GROUPS[by]}, {_TOTALS} FROM calls WHERE started_at >= ? GROUP BY 1"
    for name, *totals in rows(ledgers, query, [since]):
        totals_by_group[name].append(_Totals(*totals))
    lines = [_line(name, totals) for name, totals in sorted(totals_by_group.items())]
    if by in ("day", "priority"):
        return lines
    return sorted(lines, key=_dearest_first)


def deployments(ledgers: Sequence[Address], since: float = 0.0) -> list[ModelLines]:
    """Each model with its deployments, for the model calls that started at `since` or later."""
    totals_by_model: dict[str, dict[str, list[_Totals]]] = defaultdict(lambda: defaultdict(list))
    query = f"""
        SELECT {GROUPS["model"]}, {DEPLOYMENT}, {_TOTALS} FROM calls
        WHERE started_at >= ? AND kind = 'model' GROUP BY 1, 2
    """
    for model, deployment, *totals in rows(ledgers, query, [since]):
        totals_by_model[model][deployment].append(_Totals(*totals))
    models = [_model_lines(model, totals) for model, totals in sorted(totals_by_model.items())]
    return sorted(models, key=lambda model: _dearest_first(model.total))


def has_pools(ledgers: Sequence[Address], since: float = 0.0) -> bool:
    """Whether some model was more than its own only deployment. This is much quicker than `deployments`."""
    query = "SELECT 1 FROM calls WHERE started_at >= ? AND deployment NOT IN ('', served_by) LIMIT 1"
    return bool(list(rows(ledgers, query, [since])))


def _dearest_first(line: Line) -> tuple[float, int]:
    return -(line.dollars or 0), -line.calls


def _model_lines(model: str, totals_by_deployment: dict[str, list[_Totals]]) -> ModelLines:
    lines = [_line(name, totals) for name, totals in sorted(totals_by_deployment.items())]
    calls_sent = sum(line.calls for line in lines if line.name)
    sent = [DeploymentLine(line, round(line.calls / calls_sent, 4)) for line in lines if line.name]
    unsent = [DeploymentLine(line, None) for line in lines if not line.name]
    total = _line(model, [each for totals in totals_by_deployment.values() for each in totals])
    return ModelLines(total, sent + unsent)


def _line(name: str, parts: list[_Totals]) -> Line:
    summed = _Totals(*map(sum, zip(*parts, strict=True)))
    is_unknown = known_dollars(summed.dollars, summed.unpriced) is None
    return Line(
        name=name,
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
        mean_wait_ms=round(summed.wait_ms / summed.calls, 1),
        max_wait_ms=round(max(totals.max_wait_ms for totals in parts), 1),
    )
