"""Reads a ledger as a recording."""

import sys
from collections import Counter
from typing import Any

from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.sim.replay.recorded import Progress, RecordedCall, Recording
from swarmgate.sim.replay.retries import fold_retries
from swarmgate.sim.replay.unanswered import settle_unanswered
from swarmgate.store.ledger import database
from swarmgate.store.ledger.database import Address
from swarmgate.store.ledger.learned_limits import read_learned_limits
from swarmgate.store.ledger.tables import DEPLOYMENT

TO_THE_MESH = "went to agents on the mesh, which is not replayed"
TOO_MANY_TOOL_CALLS = "went to tools, and would make the recording too long"

# For each field of RecordedCall but its priorities: its value in SQL. Older rows have NULL in newer columns.
_FIELDS = {
    "at": "started_at",
    "model": "asked",
    "key": "key_name",
    "team": "coalesce(team, '')",
    "cap": "asked_cap",
    "difficulty": "declared_difficulty",
    "deployment": DEPLOYMENT,
    "served_seconds": "(duration_ms - queued_ms) / 1000",
    "ended_at": "started_at + duration_ms / 1000",
    "was_sent": "attempts > 0",
    "account": "coalesce(account, '')",
    **{name: name for name in ("kind", "agent", "task", "conversation", "asked_effort", "effort")},
    **{name: name for name in ("signed", "pinned", "speculative", "max_wait_seconds", "deadline_seconds")},
    **{name: name for name in ("served_by", "outcome", "status", "input_tokens", "output_tokens")},
    **{name: name for name in ("cached_tokens", "cache_write_tokens", "reasoning_tokens")},
    **{name: f"coalesce({name}, 0)" for name in ("agent_is_inferred", "task_is_inferred", "has_nominal_cap")},
    **{name: f"coalesce({name}, 0)" for name in ("forecast_tokens", "request_hash", "sdk_retries")},
}
# Every other value of `priority_source` is a way in which a call declares its own priority.
_NOT_DECLARED = ("default", "rule", "task", "classifier")


def count_by_kind(ledger: Address) -> Counter[str]:
    """Raises LedgerError."""
    return Counter(dict(database.rows([ledger], "SELECT kind, count(*) FROM calls GROUP BY kind")))


def read_ledger(ledger: Address, counts: Counter[str], progress: Progress, *, with_tools: bool) -> Recording:
    """`counts` are those of `count_by_kind`. Raises LedgerError."""
    kinds = ("model", "tool") if with_tools else ("model",)
    total = sum(counts[kind] for kind in kinds)
    tasks_with_unseen_priority = _tasks_prioritised_by_others(ledger, kinds)
    query = f"""
        SELECT priority, priority_source, declared_priority, {", ".join(_FIELDS.values())}
        FROM calls WHERE kind IN ({", ".join("?" * len(kinds))}) ORDER BY id
    """
    rows: list[RecordedCall] = []
    for label, source, declared_label, *values in database.rows([ledger], query, kinds):
        call = RecordedCall(**dict(zip(_FIELDS, map(_shared, values), strict=True)))
        source = source.partition(",")[0]
        call.priority = _declared_priority(label, source, declared_label)
        if source == "classifier":
            call.classified_priority = BY_LABEL[label]
        elif source == "task" and call.root_task in tasks_with_unseen_priority:
            call.priority = BY_LABEL[label]
        rows.append(call)
        progress(len(rows), total)
    rows.sort(key=lambda call: call.at)

    throttled = Counter(row.served_by for row in rows if row.outcome == "error" and row.status == 429)
    calls = fold_retries(rows)
    left_out = Counter({TO_THE_MESH: counts["agent"], TOO_MANY_TOOL_CALLS: 0 if with_tools else counts["tool"]})
    recording = Recording(
        calls, read_learned_limits(ledger), folded=len(rows) - len(calls), left_out=+left_out, throttled=throttled
    )
    settle_unanswered(recording)
    return recording


def _shared(value: Any) -> Any:
    """Rows repeat the same few names, and each is read as a new string."""
    return sys.intern(value) if type(value) is str else value


def _declared_priority(label: str, source: str, declared_label: str | None) -> Priority | None:
    if declared_label:
        return BY_LABEL[declared_label]
    return None if source in _NOT_DECLARED else BY_LABEL[label]  # Format 1 has only the priority after its caps.


def _tasks_prioritised_by_others(ledger: Address, kinds: tuple[str, ...]) -> set[str]:
    """The root tasks in which a call that is not replayed had a priority, which other calls may have inherited."""
    query = f"""
        SELECT DISTINCT task FROM calls
        WHERE kind NOT IN ({", ".join("?" * len(kinds))}) AND priority_source NOT IN ('default', 'task')
    """
    return {task.partition("/")[0] for (task,) in database.rows([ledger], query, kinds)}
