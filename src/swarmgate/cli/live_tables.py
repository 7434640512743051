"""A running gateway's replies, as tables for a terminal."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from swarmgate.cli.output import printable, table_of
from swarmgate.cli.ungated_table import ungated_table
from swarmgate.dialects.bodies import Json
from swarmgate.telemetry.deployment_rows import HEADING, indented, percent
from swarmgate.telemetry.modes import NOTHING_IS_ENFORCED
from swarmgate.telemetry.spend import unpriced_note

if TYPE_CHECKING:
    from rich.console import RenderableType

_BUDGETS_SHOWN_MAX = 10
_OUTSIDE_CALLS_NOTE = "Calls from outside the gateway"  # The status has no figure for them, only this note.
_KEYLESS_SUFFIX = "#keyless"  # Of the gate that callers without a key pass before a self-hosted model's own.


def status_table(status: Json) -> "RenderableType":
    """The gates, with the highest pressure first, then pools, notes, budgets, problems and ungated POSTs."""
    from rich.console import Group

    gates = sorted(status["gates"], key=lambda gate: (-gate["pressure"], gate["name"]))
    observes = status.get("mode") == "observe"  # A gateway of an earlier release always enforces.
    banner = [NOTHING_IS_ENFORCED, ""] if observes else []
    gate_rows = [_gate_row(gate, observes=observes) for gate in gates]
    gates_table = table_of(gate_rows, "No call has come through yet, so there are no gates.")
    pool_rows = list(_pool_rows(status.get("models", [])))  # A gateway of an earlier release has none.
    pools: list[RenderableType] = ["", table_of(pool_rows)] if pool_rows else []
    lines = [
        *_keyless_lines(gates),
        *_excess_call_lines(gates),
        *_notes(gates),
        *_budget_lines(status),
        *_problems(status),
    ]
    return Group(*banner, gates_table, *pools, *lines, *ungated_table(status.get("ungated", [])))


def _pool_rows(models: list[Json]) -> Iterator[dict[str, str]]:
    """A model that is its own only deployment is left out, since its gate's row speaks for it."""
    for model in models:
        if [each["name"] for each in model["deployments"]] != [model["name"]]:
            yield _pool_row(model["name"], model)
            yield from (_pool_row(indented(each["name"]), each) for each in model["deployments"])


def _pool_row(name: str, part: Json) -> dict[str, str]:
    """`part` is a model or a deployment. Only a deployment has an order, a state and a share of calls."""
    return {
        HEADING: name,
        "Order": str(part.get("order", "")),
        "State": part.get("state", ""),
        "Waiting": f"{part['waiting']:,}",
        "Running": f"{part['running']:,}",
        "Pressure": f"{part['pressure']:.2f}",
        "Calls in 5 min": f"{part['recent_calls']:,}",
        "Share of calls": percent(part.get("calls_share")),
        "Input cached": percent(part["cached_share"]),
        **_longest_wait(part),
    }


def _keyless_lines(gates: list[Json]) -> Iterator[str]:
    """Says why one model has two rows, with its calls waiting in one and running in the other."""
    for gate in gates:
        model = gate["name"].removesuffix(_KEYLESS_SUFFIX)
        if gate["kind"] == "model" and model != gate["name"]:
            yield printable(
                f"{gate['name']}: Calls with no provider key wait here, and then run in the slots of {model}."
            )


def _excess_call_lines(gates: list[Json]) -> Iterator[str]:
    """A share of slots above 100% looks like a broken limit, so this says what is counted."""
    for gate in gates:
        if not any(note.startswith(_OUTSIDE_CALLS_NOTE) for note in gate.get("notes", ())):
            continue
        for limit in gate["limits"]:
            calls = round(limit["in_use"])
            if limit["name"] == "concurrency" and calls > limit["size"]:
                yield printable(
                    f"{gate['name']}: Its concurrency is over 100% because its server has about {calls:,} calls, "
                    "counting those that wait there and those from outside the gateway."
                )


def _notes(gates: list[Json]) -> Iterator[str]:
    for gate in gates:
        for note in gate.get("notes", ()):  # A gateway of an earlier release has none.
            yield printable(f"{gate['name']}: {note}")


def _budget_lines(status: Json) -> Iterator[str]:
    shown = status["budgets"][:_BUDGETS_SHOWN_MAX]
    yield from (printable(_budget_line(budget)) for budget in shown)
    if others := len(status["budgets"]) - len(shown) + status.get("budgets_not_listed", 0):
        yield f"Budgets that are not shown: {others:,}."


def _budget_line(budget: Json) -> str:
    """A gateway of an earlier release tells only what is spent."""
    line = f"Budget of {budget['name']}: {_amount(budget['spent'])} spent"
    if waiting := budget.get("waiting"):
        line += f", {_amount(budget['reserved'])} reserved by running calls, and {waiting:,} waiting for room"
    if not budget.get("enforced", True):
        line += ", not enforced, and over its cap" if budget["spent"] > budget["cap"] else ", not enforced"
    if "left" in budget:
        line += f". {_amount(budget['left'])} left"
    if resets_at := budget.get("resets_at"):
        line += f" until {datetime.fromtimestamp(resets_at, UTC):%Y-%m-%d %H:%M} UTC"
    if budget.get("state") == "refusing":
        line += ". It is refusing calls"
        if model := budget.get("unpriced_model"):
            line += f", because the price of {model} is not known"
    elif budget.get("state") == "warned":
        line += f". It is past its warning at {budget['warn_at']:.0%}"
    return line + "."


def _amount(number: float) -> str:
    """Millions of tokens are written out, and so are fractions of a cent."""
    return f"{number:,.6f}".rstrip("0").removesuffix(".")


def agents_table(agents: list[Json]) -> "RenderableType":
    return table_of([_agent_row(agent) for agent in agents], "No agent has registered.")


def candidates_table(candidates: list[Json]) -> "RenderableType":
    return table_of([_candidate_row(candidate) for candidate in candidates], "No agent fits.")


def _gate_row(gate: Json, *, observes: bool) -> dict[str, str]:
    return {
        "Gate": gate["name"],
        "Kind": gate["kind"],
        "Waiting (c/s/t)": _count_by_priority(gate["waiting"], gate["waiting_by_priority"]),
        "Running (c/s/t)": _count_by_priority(gate["running"], gate["running_by_priority"]),
        "Pressure": f"{gate['pressure']:.2f}",
        "Advice": gate["advice"],
        **({"State": gate["state"]} if observes else {"Held by": _held_by(gate)}),
        "Limits in use": ", ".join(map(_limit_in_use, gate["limits"])),
        **_longest_wait(gate),
    }


def _agent_row(agent: Json) -> dict[str, str]:
    return {
        "Agent": agent["name"],
        "State": agent["state"],
        "Load": f"{agent['load']:.2f}",
        "Context": f"{agent['context_used']:.0%}",
        "Skills": ", ".join(agent["skills"]),
        "Warm": ", ".join(agent["warm"]),
        "Note": agent.get("note", ""),
    }


def _candidate_row(candidate: Json) -> dict[str, str]:
    figures = {name.title(): f"{candidate[name]:.2f}" for name in ("score", "match", "affinity", "load")}
    return {"Agent": candidate["agent"], **figures}


def _count_by_priority(total: int, by_priority: dict[str, int]) -> str:
    counts = "/".join(map(str, by_priority.values()))
    return f"{total} ({counts})" if total else "0"


def _held_by(gate: Json) -> str:
    """What keeps calls waiting: the gate's state if it is not up, or else the limit that binds, if one does."""
    if gate["state"] != "up":
        return str(gate["state"])
    return gate["bound_by"] or ""


def _longest_wait(part: Json) -> dict[str, str]:
    """For the end of a row. A table in which nothing waits has no such column."""
    seconds = part.get("longest_wait_seconds")  # A gateway of an earlier release does not say.
    return {"Longest wait": f"{seconds:,.1f} s"} if seconds else {}


def _limit_in_use(limit: Json) -> str:
    # A gateway of an earlier release knows only its buckets' levels.
    share = limit["share"] if "share" in limit else min(1, limit["in_use"] / limit["size"])
    origin = " (learned)" if limit["learned"] else ""
    return f"{limit['name']} {share:.0%} of {limit['limit']:,.0f}{origin}"


def _problems(status: Json) -> Iterator[str]:
    # A gateway of an earlier release has no `spend`, `credentials` or `config`.
    if unpriced_calls := status.get("spend", {}).get("unpriced_calls"):
        yield unpriced_note(unpriced_calls)
    for credential in status.get("credentials", ()):
        if credential["error"]:
            yield printable(f"The cloud credential for {credential['provider']} cannot be had: {credential['error']}")
    for part in ("ledger", "classifier"):
        if status[part] and status[part]["error"]:
            yield f"The {part} has a problem: {status[part]['error']}"
    yield from map(printable, status.get("config", {}).get("notes", ()))
    if not status["store"]["healthy"]:
        yield "The store does not answer: this node works within its share of each limit."
    if status["draining"]:
        yield "This node is draining."
