"""The table of POSTs that passed no gate, for `swarmgate status` and for the summary of `swarmgate run`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from swarmgate.cli.output import table_of

if TYPE_CHECKING:
    from rich.console import RenderableType

_PATHS_SHOWN_MAX = 10


def ungated_table(ungated: Sequence[Mapping[str, Any]]) -> "list[RenderableType]":
    """`ungated` is as in a node's status, with the busiest path first. Gives nothing if it is empty."""
    if not ungated:
        return []
    counts = [(f"{each['provider']} {each['path']}", each["calls"]) for each in ungated]
    shown = counts[:_PATHS_SHOWN_MAX]
    if hidden := counts[_PATHS_SHOWN_MAX:]:
        shown.append((f"({len(hidden)} more)", sum(calls for _, calls in hidden)))
    rows = [{"POSTs that passed no gate": path, "Calls": f"{calls:,}"} for path, calls in shown]
    return ["", table_of(rows), "No limit, budget or ledger counts these."]
