"""Commands that talk to a running gateway."""

import json
import time
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from swarmgate.cli.output import AsJson, console, fail, print_json, table

if TYPE_CHECKING:
    from rich.console import Group

DEFAULT_URL = "http://127.0.0.1:4747"
Url = Annotated[str, typer.Option(envvar="SWARMGATE_URL", help="The gateway.")]
Key = Annotated[str, typer.Option(envvar="SWARMGATE_KEY", help="A gateway key, where keys are on.", show_default=False)]


def call(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    import urllib.error
    import urllib.request

    data = None if body is None else json.dumps(body).encode()
    try:
        request = urllib.request.Request(
            url.rstrip("/") + path, data, {"content-type": "application/json"}, method=method
        )
        if key:
            request.add_unredirected_header("x-swarmgate-key", key)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        try:
            fail(json.load(error)["error"]["message"])
        except (ValueError, LookupError, TypeError):
            fail(f"{url} answered {error.code}, and does not look like a Swarmgate gateway.")
    except (OSError, ValueError) as error:
        fail(
            f"No gateway answers at {url} ({getattr(error, 'reason', error)}). "
            "Start one with `swarmgate serve`, or pass --url."
        )


def status(
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Redraw every second, until Ctrl-C.")] = False,
) -> None:
    """Show each gate: what waits and runs, its pressure, and the limit that binds."""
    current = call(url, key, "GET", "/api/status")
    if as_json:
        print_json(current)
    elif not watch:
        console().print(_drawn(current))
    else:
        from rich.live import Live

        with Live(_drawn(current), console=console(), auto_refresh=False) as live:
            while True:
                live.refresh()
                time.sleep(1)
                live.update(_drawn(call(url, key, "GET", "/api/status")))


def cancel(
    task: str,
    url: Url = DEFAULT_URL,
    key: Key = "",
    owner: Annotated[str | None, typer.Option(help="The name of the key that made it. Needs an admin key.")] = None,
) -> None:
    """Cancel a task: all that waits or runs in it and beneath it ends."""
    ended = call(url, key, "DELETE", f"/api/tasks/{quote(task)}" + (f"?owner={quote(owner)}" if owner else ""))[
        "calls_ended"
    ]
    print(f"Cancelled {task}. Calls ended on this node: {ended}.")


def agents(url: Url = DEFAULT_URL, key: Key = "", as_json: AsJson = False) -> None:
    """List the agents on the mesh."""
    found = call(url, key, "GET", "/api/agents")["agents"]
    rows = [
        (
            each["name"],
            each["state"],
            each["load"],
            f"{each['context_used']:.0%}",
            ", ".join(each["skills"]),
            ", ".join(each["warm"]),
        )
        for each in found
    ]
    if as_json:
        print_json(found)
    else:
        headings = ("Agent", "State", "Load", "Context", "Skills", "Warm")
        console().print(table(headings, rows, text_columns=(0, 1, 4, 5)) if rows else "No agent has registered.")


def route(
    text: str,
    capability: Annotated[str | None, typer.Option(help="A skill's id or tag that the agent must have.")] = None,
    context: Annotated[
        list[str] | None, typer.Option(help="A key of context that the task needs. May be repeated.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """Show which agents would take a task, and why. Nothing is sent to them."""
    found = call(url, key, "POST", "/api/route", {"intent": text, "capability": capability, "context": context or []})[
        "candidates"
    ]
    rows = [
        (each["agent"], *(f"{each[name]:.2f}" for name in ("score", "match", "affinity", "load"))) for each in found
    ]
    if as_json:
        print_json(found)
    else:
        console().print(table(("Agent", "Score", "Match", "Affinity", "Load"), rows) if rows else "No agent fits.")


def _drawn(current: dict[str, Any]) -> "Group":
    from rich.console import Group

    rows = [
        (
            gate["name"],
            gate["kind"],
            _by_priority(gate, "waiting"),
            _by_priority(gate, "running"),
            f"{gate['pressure']:.2f}",
            gate["advice"],
            _holds(gate),
            ", ".join(map(_limit, gate["limits"])),
        )
        for gate in sorted(current["gates"], key=lambda gate: (-gate["pressure"], gate["name"]))
    ]
    headings = ("Gate", "Kind", "Waiting (c/s/t)", "Running (c/s/t)", "Pressure", "Advice", "Held by", "Limits in use")
    gates = (
        table(headings, rows, text_columns=(0, 1, 5, 6, 7))
        if rows
        else "No call has come through yet, so there are no gates."
    )
    budgets = [f"Budget of {each['name']}: {each['spent']:,g} spent" for each in current["budgets"][:10]]
    return Group(gates, *budgets, *_troubles(current))


def _by_priority(gate: dict[str, Any], name: str) -> str:
    return f"{gate[name]} ({'/'.join(map(str, gate[f'{name}_by_priority'].values()))})" if gate[name] else "0"


def _holds(gate: dict[str, Any]) -> str:
    return str(gate["bound_by"] or "" if gate["state"] == "up" else gate["state"])


def _limit(limit: dict[str, Any]) -> str:
    share = min(1, limit["in_use"] / limit["size"])
    return f"{limit['name']} {share:.0%} of {limit['limit']:,.0f}{' (learned)' if limit['learned'] else ''}"


def _troubles(current: dict[str, Any]) -> list[str]:
    troubles = [
        f"The {part} has a problem: {current[part]['error']}"
        for part in ("ledger", "classifier")
        if current[part] and current[part]["error"]
    ]
    if not current["store"]["healthy"]:
        troubles.append("The store does not answer: this node works within its share of each limit.")
    return [*troubles, "This node is draining."] if current["draining"] else troubles
