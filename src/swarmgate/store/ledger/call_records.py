"""Rebuilds a call's record from its row, as far as its story and the list of calls need it."""

from collections.abc import Sequence
from typing import Any

from swarmgate.core.cost import Usage
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.record import Caller, CallRecord, started_at_of
from swarmgate.store.ledger.connection import Connection
from swarmgate.store.ledger.tables import DEPLOYMENT, TABLES, UNPRICED, call_with_id

# Rows of format 1 have NULL in the later columns.
_COLUMNS = {name: f"coalesce({name}, '')" if kind == "TEXT" else name for name, kind in TABLES["calls"].items()}
_COLUMNS |= {"deployment": DEPLOYMENT, "unpriced": UNPRICED}


def records_at(database: Connection, row_ids: Sequence[int]) -> dict[int, CallRecord]:
    """In the order of `row_ids`, without those that have been deleted. A call of format 1 has an empty `id`."""
    if not row_ids:
        return {}
    query = f"SELECT {', '.join(_COLUMNS.values())} FROM calls WHERE id IN ({', '.join('?' * len(row_ids))})"
    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in database.execute(query, row_ids).fetchall()]
    records = {row["id"]: _record_of(row) for row in rows}
    return {row_id: records[row_id] for row_id in row_ids if row_id in records}


def row_ids_of(database: Connection, call_id: str) -> list[int]:
    """The row of the call with this id, if there is one. Any text may be given."""
    if started_at_of(call_id) is None:
        return []
    condition, parameters = call_with_id(call_id)
    rows = database.execute(f"SELECT id FROM calls WHERE {condition} LIMIT 1", parameters)
    return [row_id for (row_id,) in rows.fetchall()]


def _record_of(row: dict[str, Any]) -> CallRecord:
    usage = Usage(
        input=row["input_tokens"],
        output=row["output_tokens"],
        cached=row["cached_tokens"],
        cache_written=row["cache_write_tokens"],
        reasoning=row["reasoning_tokens"],
        estimated=bool(row["estimated"]),
    )
    record = CallRecord(
        kind=row["kind"],
        caller=Caller(key=row["key_name"], agent=row["agent"], task=row["task"], team=row["team"]),
        asked=row["asked"],
        started_at=row["started_at"],
        priority=BY_LABEL[row["priority"]],
        priority_source=row["priority_source"],
        conversation=row["conversation"],
        served_by=row["served_by"],
        deployment=row["deployment"],
        pressure=row["pressure"],
        queued_seconds=row["queued_ms"] / 1000,
        waited_on=row["waited_on"],
        waited_at=row["waited_at"],
        duration_seconds=row["duration_ms"] / 1000,
        attempts=row["attempts"],
        outcome=row["outcome"],
        status=row["status"],
        cause=row["cause"],
        usage=usage,
        dollars=row["dollars"],
        unpriced=bool(row["unpriced"]),
        account=row["account"],
        step=row["step"],
        step_cause=row["step_cause"],
        is_control=bool(row["control"]),
        changed=row["changed"],
        not_stepped=row["not_stepped"],
        truncated_by_step=bool(row["spoiled"]),
    )
    record.id = row["call_id"]
    return record
