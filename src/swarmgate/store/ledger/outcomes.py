"""Outcomes as rows of the ledger, and the search of the ledger for the calls that a score judges."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import astuple

from swarmgate.core.quality.outcomes import FoundCalls, Group, Outcome, ScoreRequest, Work, cluster_of
from swarmgate.store.ledger.database import Address, rows
from swarmgate.store.ledger.tables import GROUP_COLUMNS, IS_COMPARABLE, OUTCOMES, STEP_NAME, TABLES, call_with_id
from swarmgate.store.ledger.writer import Ledger

_WORK_COLUMNS = f"{IS_COMPARABLE}, {STEP_NAME}, step, control, task, conversation, started_at, {GROUP_COLUMNS}"
_ANSWER_SECONDS = 15.0  # A node that starts or stops waits for these queries.


def keep(ledger: Ledger, group: Group, outcome: Outcome) -> None:
    ledger.keep(OUTCOMES, (*astuple(outcome), *group))


def outcomes_in(
    ledgers: Sequence[Address], since: float = 0.0, count_max: int = OUTCOMES.rows_max
) -> Iterator[tuple[Group, Outcome]]:
    """The latest of each ledger, the oldest first. Several ledgers may hold the same one. Raises LedgerError."""
    latest = f"SELECT {', '.join(TABLES['outcomes'])} FROM outcomes WHERE at >= ? ORDER BY at DESC LIMIT ?"
    query = f"SELECT * FROM ({latest}) AS latest ORDER BY at"
    for outcome_id, at, score, step, is_control, cluster, *group in rows(
        ledgers, query, [since, count_max], _ANSWER_SECONDS
    ):
        yield Group(*group), Outcome(outcome_id, at, score, step, bool(is_control), cluster)


def find_calls(ledger: Address, key: str, request: ScoreRequest) -> FoundCalls:
    """Raises LedgerError."""
    parameters: list[object]
    if request.call:
        condition, parameters = call_with_id(request.call)
    else:
        # The range lets the index be used: "0" is the character after "/".
        condition = "task != '' AND task >= ? AND task < ? AND (task = ? OR task >= ?)"
        parameters = [request.task, f"{request.task}0", request.task, f"{request.task}/"]
    query = f"SELECT {_WORK_COLUMNS} FROM calls WHERE {condition} AND key_name = ?"
    return FoundCalls.of(map(_work_in, rows([ledger], query, [*parameters, key], _ANSWER_SECONDS)))


def _work_in(row: Sequence[Any]) -> Work | None:
    """The ledger's twin of `work_of`."""
    is_comparable, step, step_number, is_control, task, conversation, started_at, *group_fields = row
    if not is_comparable:
        return None
    group = Group(*group_fields)
    return Work(group, step, step_number, bool(is_control), cluster_of(group.key, task, conversation, started_at))
