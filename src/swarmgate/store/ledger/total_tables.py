"""The tables of totals, which outlive the calls' own rows.

A row of totals sums the calls that began in one period and have the same names: the same team and model, for example.
A period is `span` seconds long, and begins at a multiple of that. `DETAIL` has every name, so with many keys it has
nearly a row for each call. The other tables have few names each, and are there to answer common questions quickly.
"""

from typing import Literal, NamedTuple

from swarmgate.core.refusal import Reason
from swarmgate.store.ledger.tables import DEPLOYMENT, IS_COMPARABLE, STEP_NAME, UNPRICED

MINUTE = 60
HOUR = 3_600
DAY = 86_400
FORTNIGHT = 14 * DAY

OTHER = "(other)"  # It stands for the cheapest agents or models of a period that had too many.
_NAME_LENGTH_MAX = 200  # PostgreSQL refuses a long entry in an index.

# The names that calls are totalled by, each with its SQL over a row of `calls`.
NAMES = {
    "kind": "coalesce(kind, '')",
    "team": "coalesce(team, '')",
    "key": "coalesce(key_name, '')",
    "agent": f"substr(coalesce(agent, ''), 1, {_NAME_LENGTH_MAX})",
    "model": f"substr(coalesce(nullif(served_by, ''), asked, ''), 1, {_NAME_LENGTH_MAX})",
    "deployment": f"substr(coalesce({DEPLOYMENT}, ''), 1, {_NAME_LENGTH_MAX})",
    "priority": "coalesce(priority, '')",
    "refusal": f"CASE WHEN outcome IN ({', '.join(repr(each.value) for each in Reason)}) THEN outcome ELSE '' END",
    "asked": f"substr(coalesce(asked, ''), 1, {_NAME_LENGTH_MAX})",
    "step": f"substr(coalesce({STEP_NAME}, ''), 1, {_NAME_LENGTH_MAX})",
}


class Figure(NamedTuple):
    """A column of totals: the sum or the greatest of something that each call has."""

    of_call: str  # SQL over a row of `calls`.
    function: Literal["sum", "max"] = "sum"

    @property
    def over_calls(self) -> str:
        """A sum of integers could overflow, and that error would keep the ledger from being written ever again."""
        return f"coalesce({self.function}(CAST({self.of_call} AS DOUBLE PRECISION)), 0)"


def _count_of(condition: str) -> Figure:
    return Figure(f"CASE WHEN {condition} THEN 1 ELSE 0 END")


# As in `Estimate.budget_charge`: a model is paid only for tokens, and a tool or an agent for any request that it got.
# A task that reached no agent has no `served_by`, and may end in any way while it waits for the next.
_IS_CHARGED = """attempts > 0 AND CASE
    WHEN kind = 'model' THEN outcome = 'ok' OR input_tokens > 0 OR output_tokens > 0
    WHEN kind = 'agent' AND served_by = '' THEN FALSE
    ELSE outcome != 'unreached' END"""
_FIGURES = {
    "calls": Figure("1"),
    "failed": _count_of("outcome != 'ok'"),
    "stepped": _count_of("step > 0"),
    "truncated_by_step": Figure("spoiled"),
    "unpriced": Figure(UNPRICED),
    "charged_calls": _count_of(_IS_CHARGED),
    "input_tokens": Figure("input_tokens"),
    "cached_tokens": Figure("cached_tokens"),
    "output_tokens": Figure("output_tokens"),
    "dollars": Figure("dollars"),
    "dollars_saved": Figure("dollars_saved"),
    "wait_ms": Figure("queued_ms"),
    "max_wait_ms": Figure("queued_ms", "max"),
    "pressure": Figure("pressure"),
    "max_pressure": Figure("pressure", "max"),
}
QUALITY_FIGURES = {
    "calls": Figure("1"),
    "barred": _count_of("barred_step != ''"),
    "cut": Figure("coalesce(answer_cut, spoiled)"),
    "empty": Figure("answer_empty"),
    # A caller that left, or a refusal of ours after an attempt, is no error of the model's.
    "errors": _count_of("outcome IN ('error', 'unreached', 'rejected', 'broken')"),
    "unpriced": Figure(UNPRICED),
    "dollars": Figure("dollars"),
    "dollars_saved": Figure("dollars_saved"),
    "wait_saved_ms": Figure("wait_saved_ms"),
}


class TotalsTable(NamedTuple):
    """One table of totals. It has every call once for each of its spans."""

    name: str
    names: tuple[str, ...]  # Keys of NAMES.
    spans: tuple[int, ...]  # The shortest first. Each is a multiple of the one before.
    rows_max: int = 0  # In one period. Beyond it, the cheapest agents and models become OTHER.
    figures: dict[str, Figure] = _FIGURES
    condition: str = "TRUE"  # Which calls it has.

    @property
    def key_columns(self) -> tuple[str, ...]:
        return ("span", "began_at", *self.names)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.key_columns, *self.figures)

    @property
    def figures_of_calls(self) -> str:
        """What a query selects to total a group of calls."""
        return ", ".join(f"{figure.over_calls} AS {name}" for name, figure in self.figures.items())

    @property
    def figures_of_totals(self) -> str:
        """What a query selects to total a group of totals."""
        return ", ".join(f"{figure.function}({name}) AS {name}" for name, figure in self.figures.items())

    def adding(self, rows: str) -> str:
        """The statement that adds rows to those with the same period and names. `rows` is a SELECT or VALUES."""
        updates = []
        for name, figure in self.figures.items():
            old, new = f"{self.name}.{name}", f"excluded.{name}"
            greater = f"CASE WHEN {new} > {old} THEN {new} ELSE {old} END"
            updates.append(f"{name} = {old} + {new}" if figure.function == "sum" else f"{name} = {greater}")
        return f"""
            INSERT INTO {self.name} ({", ".join(self.columns)}) {rows}
            ON CONFLICT ({", ".join(self.key_columns)}) DO UPDATE SET {", ".join(updates)}
        """


BY_MODEL = TotalsTable(
    "totals_by_model", ("kind", "model", "deployment", "priority", "refusal"), (MINUTE, HOUR, DAY), 1_000
)
BY_TEAM = TotalsTable("totals_by_team", ("team",), (HOUR, DAY, FORTNIGHT))
BY_AGENT = TotalsTable("totals_by_agent", ("agent", "model"), (HOUR, DAY, FORTNIGHT), 5_000)
BY_TEAM_AND_MODEL = TotalsTable(
    "totals_by_team_and_model", ("team", "model", "priority", "refusal"), (HOUR, DAY), 50_000
)
DETAIL = TotalsTable("totals", ("kind", "team", "key", "agent", "model", "deployment", "priority"), (DAY,), 100_000)
BY_STEP = TotalsTable(
    "totals_by_step", ("agent", "asked", "step"), (HOUR, DAY, FORTNIGHT), 5_000, QUALITY_FIGURES, IS_COMPARABLE
)
OF_ALL_CALLS = (BY_MODEL, BY_TEAM, BY_AGENT, BY_TEAM_AND_MODEL, DETAIL)  # The quickest to read first.
TOTALS_TABLES = (*OF_ALL_CALLS, BY_STEP)

TABLES = {
    table.name: {"span": "INTEGER", "began_at": "INTEGER"}
    | dict.fromkeys(table.names, "TEXT")
    | dict.fromkeys(table.figures, "REAL")
    for table in TOTALS_TABLES
} | {"total_marks": {"name": "TEXT PRIMARY KEY", "value": "REAL NOT NULL"}}
INDEXES = {
    "totals_of_team": "totals (team, span, began_at)",
    "totals_of_key": "totals (key, span, began_at)",
    "totals_by_team_and_model_of_team": "totals_by_team_and_model (team, span, began_at)",
}
UNIQUE_INDEXES = {f"{table.name}_by_time": f"{table.name} ({', '.join(table.key_columns)})" for table in TOTALS_TABLES}


def whole_seconds(dialect: str) -> str:
    """SQL for the second in which a call began. PostgreSQL's cast rounds, and SQLite may lack floor()."""
    return "CAST(started_at AS BIGINT)" if dialect == "sqlite" else "CAST(floor(started_at) AS BIGINT)"


def positions(count: int) -> str:
    """The first so many columns, for GROUP BY."""
    return ", ".join(str(position + 1) for position in range(count))
