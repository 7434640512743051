"""The tables of calls, pots, feedback, limits and outcomes. `layout.py` says how they may change."""

from collections.abc import Callable
from typing import NamedTuple

from swarmgate.core.priority import LABELS, Priority
from swarmgate.core.record import CallRecord, started_at_of
from swarmgate.store.ledger.connection import Row


class CallColumn(NamedTuple):
    """A column of the table `calls`, and how its value is read from a call's record."""

    name: str
    sql_type: str
    value_of: Callable[[CallRecord], object]


def _label_of(priority: Priority | None) -> str | None:
    return None if priority is None else LABELS[priority]


# A unary plus turns a bool into an int, which sqlite3 binds without looking for an adapter.
CALL_COLUMNS = (
    CallColumn("started_at", "REAL NOT NULL", lambda call: call.started_at),
    CallColumn("kind", "TEXT", lambda call: call.kind),
    CallColumn("key_name", "TEXT", lambda call: call.caller.key),
    CallColumn("agent", "TEXT", lambda call: call.caller.agent),
    CallColumn("task", "TEXT", lambda call: call.caller.task),
    CallColumn("conversation", "TEXT", lambda call: call.conversation),
    CallColumn("priority", "TEXT", lambda call: LABELS[call.priority]),
    CallColumn("priority_source", "TEXT", lambda call: call.priority_source),
    CallColumn("pinned", "INTEGER", lambda call: +call.caller.pin),
    CallColumn("speculative", "INTEGER", lambda call: +call.caller.speculative),
    CallColumn("signed", "INTEGER", lambda call: +call.signed),
    CallColumn("asked", "TEXT", lambda call: call.asked),
    CallColumn("asked_effort", "TEXT", lambda call: call.asked_effort),
    CallColumn("asked_cap", "INTEGER", lambda call: call.asked_cap),
    CallColumn("served_by", "TEXT", lambda call: call.served_by),
    CallColumn("effort", "TEXT", lambda call: call.effort),
    CallColumn("outcome", "TEXT", lambda call: call.outcome),
    CallColumn("status", "INTEGER", lambda call: call.status),
    CallColumn("attempts", "INTEGER", lambda call: call.attempts),
    CallColumn("queued_ms", "REAL", lambda call: call.queued_seconds * 1000),
    CallColumn("waited_on", "TEXT", lambda call: call.waited_on),
    CallColumn("duration_ms", "REAL", lambda call: call.duration_seconds * 1000),
    CallColumn("pressure", "REAL", lambda call: call.pressure),
    CallColumn("input_tokens", "INTEGER", lambda call: call.usage.input),
    CallColumn("cached_tokens", "INTEGER", lambda call: call.usage.cached),
    CallColumn("cache_write_tokens", "INTEGER", lambda call: call.usage.cache_written),
    CallColumn("output_tokens", "INTEGER", lambda call: call.usage.output),
    CallColumn("reasoning_tokens", "INTEGER", lambda call: call.usage.reasoning),
    CallColumn("estimated", "INTEGER", lambda call: +call.usage.estimated),
    CallColumn("dollars", "REAL", lambda call: call.dollars),
    CallColumn("dollars_saved", "REAL", lambda call: call.dollars_saved),
    CallColumn("step", "INTEGER", lambda call: call.step),
    CallColumn("step_cause", "TEXT", lambda call: call.step_cause),
    CallColumn("changed", "TEXT", lambda call: call.changed),
    CallColumn("spoiled", "INTEGER", lambda call: +call.truncated_by_step),
    # Since format 2:
    CallColumn("deployment", "TEXT", lambda call: call.deployment),
    CallColumn("unpriced", "INTEGER", lambda call: +call.unpriced),
    CallColumn("declared_difficulty", "TEXT", lambda call: call.caller.difficulty),  # By the call, and not by a rule.
    CallColumn("call_id", "TEXT", lambda call: call.id),
    CallColumn("difficulty", "TEXT", lambda call: call.difficulty),
    CallColumn("step_name", "TEXT", lambda call: call.step_name),
    CallColumn("barred_step", "TEXT", lambda call: call.barred_step),
    CallColumn("control", "INTEGER", lambda call: +call.is_control),
    CallColumn("wait_saved_ms", "REAL", lambda call: call.wait_saved_seconds * 1000),
    CallColumn("answer_cut", "INTEGER", lambda call: +call.answer_is_cut),
    CallColumn("answer_empty", "INTEGER", lambda call: +call.answer_is_empty),
    CallColumn("declared_priority", "TEXT", lambda call: _label_of(call.caller.priority)),  # Before any cap.
    CallColumn("account", "TEXT", lambda call: call.account),
    CallColumn("request_hash", "INTEGER", lambda call: call.request_hash),
    CallColumn("sdk_retries", "INTEGER", lambda call: call.caller.earlier_attempts),
    CallColumn("forecast_tokens", "INTEGER", lambda call: call.forecast_tokens),
    CallColumn("max_wait_seconds", "REAL", lambda call: call.caller.max_wait_seconds),
    CallColumn("deadline_seconds", "REAL", lambda call: call.caller.deadline_seconds),
    CallColumn("agent_is_inferred", "INTEGER", lambda call: +call.caller.agent_is_inferred),
    CallColumn("task_is_inferred", "INTEGER", lambda call: +call.caller.task_is_inferred),
    CallColumn("has_nominal_cap", "INTEGER", lambda call: +call.caller.has_nominal_cap),
    CallColumn("team", "TEXT", lambda call: call.caller.team),
    CallColumn("waited_at", "TEXT", lambda call: call.waited_at),
    CallColumn("not_stepped", "TEXT", lambda call: call.not_stepped),
    CallColumn("cause", "TEXT", lambda call: call.cause),
)
# For each table: its columns, each with its SQL type.
TABLES = {
    "calls": {"id": "INTEGER PRIMARY KEY"} | {column.name: column.sql_type for column in CALL_COLUMNS},
    "pots": {
        "key": "TEXT PRIMARY KEY",
        "label": "TEXT",
        "measure": "TEXT",
        "cap": "REAL",
        "ends_at": "REAL",
        "spent": "REAL NOT NULL",
    },
    # Since format 2, `agent` may also name a skill's entry, which `vectors` then holds.
    # See `mesh/matching/feedback.py`.
    "feedback": {"agent": "TEXT PRIMARY KEY", "at": "REAL NOT NULL", "vectors": "BLOB NOT NULL"},
    # Since format 2:
    "limits": {  # The columns after `key` are the fields of `LearnedLimit`.
        "key": "TEXT PRIMARY KEY",
        "at": "REAL NOT NULL",
        "kind": "TEXT",
        "gate": "TEXT",
        "name": "TEXT",
        "source": "TEXT",
        "figure": "REAL",
        "burst_seconds": "REAL",
        "room": "INTEGER",
    },
    "outcomes": {
        "id": "INTEGER PRIMARY KEY",
        "at": "REAL NOT NULL",
        "score": "REAL NOT NULL",
        "step_name": "TEXT",
        "control": "INTEGER",
        "cluster": "INTEGER",
        "key_name": "TEXT",
        "agent": "TEXT",
        "asked": "TEXT",
        "priority": "TEXT",
        "difficulty": "TEXT",
    },
    "writers": {"name": "TEXT PRIMARY KEY", "at": "REAL NOT NULL", "batch": "INTEGER NOT NULL"},  # See `batches.py`.
}
INDEXES = {
    "calls_by_time": "calls (started_at)",
    "calls_by_task": "calls (task) WHERE task != ''",
    "outcomes_by_time": "outcomes (at)",
}


class Insert(NamedTuple):
    """A statement for any number of rows. It names its columns, since a migrated ledger has them in another order."""

    table: str
    columns: tuple[str, ...]
    on_conflict: str = ""

    def statement(self, rows: int = 1) -> str:
        values = ",".join([f"({','.join('?' * len(self.columns))})"] * rows)
        return f"INSERT INTO {self.table} ({', '.join(self.columns)}) VALUES {values} {self.on_conflict}"


INSERT_CALL = Insert("calls", tuple(column.name for column in CALL_COLUMNS))
ADD_SPEND = Insert("pots", tuple(TABLES["pots"]), "ON CONFLICT (key) DO UPDATE SET spent = pots.spent + excluded.spent")


class LatestRows(NamedTuple):
    """A table that has one row for each key, which a later row replaces. The first column is the key.

    It has a column `at`, with the time of the row. Beyond `rows_max`, the oldest rows are deleted.
    """

    name: str
    rows_max: int

    @property
    def replace(self) -> Insert:
        """It takes the values in the order of `TABLES`. A row that was held up never replaces a later one."""
        key, *others = columns = tuple(TABLES[self.name])
        changes = ", ".join(f"{name} = excluded.{name}" for name in others)
        on_conflict = f"ON CONFLICT ({key}) DO UPDATE SET {changes} WHERE excluded.at >= {self.name}.at"
        return Insert(self.name, columns, on_conflict)

    @property
    def prune(self) -> str:
        key = next(iter(TABLES[self.name]))
        oldest = f"SELECT {key} FROM {self.name} ORDER BY at DESC LIMIT {self.rows_max} OFFSET {self.rows_max}"
        return f"DELETE FROM {self.name} WHERE {key} IN ({oldest})"


FEEDBACK = LatestRows("feedback", 4_000)
LIMITS = LatestRows("limits", 10_000)
OUTCOMES = LatestRows("outcomes", 1_000_000)
LATEST_ROWS = (FEEDBACK, LIMITS, OUTCOMES)

# A call's deployment, or an empty text if it was never sent. In format 1 every model was its own only deployment.
DEPLOYMENT = "coalesce(deployment, served_by)"
# Whether some or all of a call's cost is missing from `dollars`. Format 1 could only leave out all of it.
UNPRICED = "coalesce(unpriced, CAST(kind = 'model' AND dollars IS NULL AND input_tokens + output_tokens > 0 AS INT))"
# The fields of a call's `Group`, which outcomes have too.
GROUP_COLUMNS = "key_name, agent, asked, priority, coalesce(difficulty, 'normal')"
# The name of a call's step, or an empty text. Format 1 has only what the step changed.
STEP_NAME = "coalesce(step_name, CASE WHEN step > 0 THEN changed ELSE '' END)"
# Whether a call shows what a step does, or what none does: a model got it, and that was no fallback.
# A 429 never reached the model.
IS_COMPARABLE = "(kind = 'model' AND attempts > 0 AND coalesce(status, 0) != 429 AND (step > 0 OR changed = ''))"


def call_with_id(call_id: str) -> tuple[str, list[object]]:
    """A condition and its parameters. An id has its call's time to the millisecond, so the index of times is used."""
    started_at = started_at_of(call_id) or 0.0
    return "started_at BETWEEN ? AND ? AND call_id = ?", [started_at - 0.002, started_at + 0.002, call_id]


def row_of(record: CallRecord) -> Row:
    """A call's values, for `INSERT_CALL`."""
    return tuple([column.value_of(record) for column in CALL_COLUMNS])
