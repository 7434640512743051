"""What must be true after the soak. Each function yields its complaints."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from swarmgate.store.ledger import database

_USUAL_ENDINGS = ("answered", "failed", "refused", "left")
GROWTH_MAX = 1.05


class Row(NamedTuple):
    outcome: str
    input_tokens: int
    output_tokens: int
    estimated: bool
    attempts: int

    @property
    def includes_a_lost_attempt(self):
        return self.estimated and self.attempts > 1


def ledger_rows(folder):
    rows = defaultdict(list)
    query = "SELECT task, outcome, input_tokens, output_tokens, estimated, attempts FROM calls"
    for task, *columns in database.rows([folder], query):
        rows[task].append(Row(*columns))
    return rows


def endings(calls, survivor, rows, arrivals):
    for call in calls:
        if call.ending not in _USUAL_ENDINGS and (call.node == survivor or call.ending != "cut off"):
            yield f"{call} did not end properly"
        if call.kind not in ("chat", "messages") and arrivals[call.name] > 1:
            yield f"{call} was sent twice"
        # A caller that leaves early may never have reached the gateway.
        may_be_missing = call.ending == "left" and not arrivals[call.name]
        if call.node == survivor and len(rows[call.name]) not in ((0, 1) if may_be_missing else (1,)):
            yield f"{call} has {len(rows[call.name])} rows in the ledger"


def bills(calls, survivor, rows, billed):
    """An answer that the provider finished is in the ledger with its exact tokens, unless its caller had left.

    If an earlier attempt was lost, and so may have been billed too, the ledger has more and says that it estimates.
    """
    for call in calls:
        if call.node == survivor and call.kind in ("chat", "messages") and rows[call.name]:
            row = rows[call.name][0]
            theirs = billed.get(call.name, [])
            if row.outcome != "left" and not _agrees(row, theirs):
                yield f"{call} is {row} in the ledger, and the provider billed {theirs}"
            if (call.ending == "answered") != (row.outcome == "ok") and call.ending != "left":
                yield f"{call} is {row.outcome} in the ledger"


def _agrees(row, bills):
    if row.outcome != "ok":
        return not bills
    if row.includes_a_lost_attempt:
        return len(bills) == 1 and row.input_tokens > bills[0][0] and row.output_tokens >= bills[0][1]
    return bills == [(row.input_tokens, row.output_tokens)]


def leftovers(status, tasks):
    for gate in status["gates"]:
        slots = [limit["in_use"] for limit in gate["limits"] if limit["name"] == "concurrency"]
        if any([gate["waiting"], gate["running"], gate["tokens_in_flight"], *slots]):
            yield f"{gate['name']} still holds something: {gate}"
    yield from (f"{budget['name']} is still reserved" for budget in status["budgets"] if budget["reserved"])
    yield from (f"task {task['name']} is still open" for task in tasks)
    if not (status["store"]["healthy"] and status["ledger"]["healthy"]):
        yield "the store or the ledger has not recovered"


def by_quarter(samples):
    size = len(samples) // 4
    return [statistics.median(samples[size * quarter : size * (quarter + 1)]) for quarter in range(4)]


def growth(name, samples, slack):
    *_, third, last = by_quarter(samples)
    if last > third * GROWTH_MAX + slack:
        yield f"{name} grew from {third:.0f} to {last:.0f} in the last quarter"
