"""A gateway's replies, as tables for a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from swarmgate.cli.output import table_of
from swarmgate.dialects.bodies import Json

if TYPE_CHECKING:
    from rich.console import RenderableType


def status(current: Json) -> "RenderableType":
    from rich.console import Group

    gates = sorted(current["gates"], key=lambda gate: (-gate["pressure"], gate["name"]))
    drawn = table_of([_gate(gate) for gate in gates], "No call has come through yet, so there are no gates.")
    budgets = [f"Budget of {each['name']}: {each['spent']:,g} spent" for each in current["budgets"][:10]]
    return Group(drawn, *budgets, *_troubles(current))


def agents(found: list[Json]) -> "RenderableType":
    return table_of([_agent(agent) for agent in found], "No agent has registered.")


def candidates(found: list[Json]) -> "RenderableType":
    figures = ("score", "match", "affinity", "load")
    rows = [{"Agent": each["agent"]} | {name.title(): f"{each[name]:.2f}" for name in figures} for each in found]
    return table_of(rows, "No agent fits.")


def _gate(gate: Json) -> dict[str, str]:
    return {
        "Gate": gate["name"],
        "Kind": gate["kind"],
        "Waiting (c/s/t)": _by_priority(gate, "waiting"),
        "Running (c/s/t)": _by_priority(gate, "running"),
        "Pressure": f"{gate['pressure']:.2f}",
        "Advice": gate["advice"],
        "Held by": (gate["bound_by"] or "") if gate["state"] == "up" else gate["state"],
        "Limits in use": ", ".join(map(_limit, gate["limits"])),
    }


def _agent(agent: Json) -> dict[str, str]:
    return {
        "Agent": agent["name"],
        "State": agent["state"],
        "Load": f"{agent['load']:.2f}",
        "Context": f"{agent['context_used']:.0%}",
        "Skills": ", ".join(agent["skills"]),
        "Warm": ", ".join(agent["warm"]),
    }


def _by_priority(gate: Json, name: str) -> str:
    counts = "/".join(map(str, gate[f"{name}_by_priority"].values()))
    return f"{gate[name]} ({counts})" if gate[name] else "0"


def _limit(limit: Json) -> str:
    share = min(1, limit["in_use"] / limit["size"])
    return f"{limit['name']} {share:.0%} of {limit['limit']:,.0f}{' (learned)' if limit['learned'] else ''}"


def _troubles(current: Json) -> Iterator[str]:
    for part in ("ledger", "classifier"):
        if current[part] and current[part]["error"]:
            yield f"The {part} has a problem: {current[part]['error']}"
    if not current["store"]["healthy"]:
        yield "The store does not answer: this node works within its share of each limit."
    if current["draining"]:
        yield "This node is draining."
