"""What must be true after the soak. Each function yields its complaints."""

import statistics
from collections import defaultdict

from swarmgate.store import reports

_USUAL_ENDINGS = ("answered", "failed", "refused", "left")
GROWTH_MAX = 1.05


def ledger_rows(folder):
    rows = defaultdict(list)
    for task, *row in reports.rows([folder], "SELECT task, outcome, input_tokens, output_tokens FROM calls"):
        rows[task].append(row)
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
    """An answer that the provider finished is in the ledger with its exact tokens, unless its caller had left."""
    for call in calls:
        if call.node == survivor and call.kind in ("chat", "messages") and rows[call.name]:
            (outcome, *tokens), theirs = rows[call.name][0], billed.get(call.name, [])
            if outcome != "left" and theirs != ([tuple(tokens)] if outcome == "ok" else []):
                yield f"{call} is {outcome} with {tokens} tokens in the ledger, and the provider billed {theirs}"
            if (call.ending == "answered") != (outcome == "ok") and call.ending != "left":
                yield f"{call} is {outcome} in the ledger"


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
