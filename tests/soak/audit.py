"""What must be true after the soak. Each function yields its complaints."""

import statistics
from collections import Counter, defaultdict
from typing import NamedTuple

from swarmgate.store.ledger import database
from tests.soak.cluster import DOOMED, SURVIVOR
from tests.soak.traffic import MODEL_KINDS

_USUAL_ENDINGS = ("answered", "failed", "refused", "left")
GROWTH_MAX = 1.05


class Row(NamedTuple):
    outcome: str
    input_tokens: int
    output_tokens: int
    estimated: bool
    attempts: int
    deployment: str

    @property
    def includes_a_lost_attempt(self):
        return self.estimated and self.attempts > 1


def ledger_rows(ledgers):
    rows = defaultdict(list)
    for task, *columns in database.rows(ledgers, f"SELECT task, {', '.join(Row._fields)} FROM calls"):
        rows[task].append(Row(*columns))
    return rows


def survivors_tokens(cluster):
    """What the ledger has of the agents that call only the surviving node."""
    is_own = f"substr(agent, 1, {len(SURVIVOR)}) = '{SURVIVOR}'"
    query = f"SELECT sum(input_tokens + output_tokens) FROM calls WHERE {is_own}"
    return sum(int(tokens or 0) for (tokens,) in database.rows([cluster.ledger_of(SURVIVOR)], query))


def endings(calls, cluster, rows, arrivals, with_run_time_key):
    for call in calls:
        was_cut_off = call.ending == "cut off" and call.node == DOOMED and any(map(call.span.overlaps, cluster.kills))
        was_turned_away = call.ending == "not let in" and call.name in with_run_time_key
        if not (call.ending in _USUAL_ENDINGS or was_cut_off or was_turned_away):
            yield f"{call} did not end properly"
        if arrivals[call.name] > (0 if was_turned_away else 1) and (was_turned_away or call.kind not in MODEL_KINDS):
            yield f"{call} was sent {arrivals[call.name]} times"
        # A caller that leaves early may never have reached the gateway, and a kill loses the rows not yet written.
        may_be_missing = call.ending == "left" and not arrivals[call.name]
        may_be_missing |= cluster.was_killed_since(call.node, call.began_at)
        if len(rows[call.name]) not in ((0,) if was_turned_away else (0, 1) if may_be_missing else (1,)):
            yield f"{call} has {len(rows[call.name])} rows in the ledger"


def bills(calls, rows, billed):
    """An answer that the provider finished is in the ledger with its exact tokens, unless its caller had left.

    If an earlier attempt was lost, and so may have been billed too, the ledger has more and says that it estimates.
    """
    for call in calls:
        if call.kind in MODEL_KINDS and rows[call.name]:
            row = rows[call.name][0]
            theirs = billed.get(call.name, [])
            if row.outcome != "left" and not _agrees(row, theirs):
                yield f"{call} is {row} in the ledger, and the provider billed {theirs}"
            if (call.ending == "answered") != (row.outcome == "ok") and call.ending not in ("left", "cut off"):
                yield f"{call} is {row.outcome} in the ledger"


def _agrees(row, bills):
    """On a busy machine, the gateway may give up on an attempt just as the provider finishes it."""
    if row.outcome != "ok":
        return not bills or (row.estimated and len(bills) <= row.attempts)
    if row.includes_a_lost_attempt:
        has_more = any(row.input_tokens > bill[0] and row.output_tokens >= bill[1] for bill in bills)
        return has_more and len(bills) <= row.attempts
    return bills == [(row.input_tokens, row.output_tokens)]


def observed(calls, cluster):
    """The calls that began and ended while both nodes were observing."""
    return [
        call
        for call in calls
        if any(span.began_at < call.began_at and call.ended_at < span.ended_at for span in cluster.surely_observing)
    ]


def held_back(observed_calls):
    """A call whose cloud gives no credential is `unavailable` in either mode."""
    return (f"{call} was refused while observing" for call in observed_calls if call.reason not in ("", "unavailable"))


def outcomes(scores, cluster):
    """A score finds its call unless a kill has lost that, and its outcome is in its node's ledger once."""
    kept = {
        node: Counter(score for (score,) in database.rows([cluster.ledger_of(node)], "SELECT score FROM outcomes"))
        for node in cluster.processes
    }
    for score in scores:
        call = score.call
        if score.status not in (200, 503) and not cluster.was_killed_since(call.node, call.began_at):
            yield f"{score} did not find its call"
        may_be_missing = cluster.was_killed_since(score.node, call.began_at)
        if (rows := kept[score.node][score.value]) != score.outcomes and not (may_be_missing and rows == 0):
            yield f"{score} has {rows} outcomes in the ledger"


def errors(logs):
    for entries in logs:
        yield from (str(entry)[-3000:] for entry in entries if "exception" in entry or "Traceback" in entry["message"])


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
