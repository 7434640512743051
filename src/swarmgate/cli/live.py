"""Commands that talk to a running gateway."""

import json
import time
from typing import Annotated, Any
from urllib.parse import quote

import typer

from swarmgate.cli import drawing
from swarmgate.cli.output import AsJson, console, fail, print_json
from swarmgate.client.setup import DEFAULT_URL

Url = Annotated[str, typer.Option(envvar="SWARMGATE_URL", help="The gateway.")]
Key = Annotated[str, typer.Option(envvar="SWARMGATE_KEY", help="A gateway key, where keys are on.", show_default=False)]


def call(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    import urllib.error
    import urllib.request

    data, headers = None if body is None else json.dumps(body).encode(), {"content-type": "application/json"}
    try:
        request = urllib.request.Request(url.rstrip("/") + path, data, headers, method=method)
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
        cause = getattr(error, "reason", error)
        fail(f"No gateway answers at {url} ({cause}). Start one with `swarmgate serve`, or pass --url.")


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
        console().print(drawing.status(current))
    else:
        from rich.live import Live

        with Live(drawing.status(current), console=console(), auto_refresh=False) as live:
            while True:
                live.refresh()
                time.sleep(1)
                live.update(drawing.status(call(url, key, "GET", "/api/status")))


def cancel(
    task: str,
    url: Url = DEFAULT_URL,
    key: Key = "",
    owner: Annotated[str | None, typer.Option(help="The name of the key that made it. Needs an admin key.")] = None,
) -> None:
    """Cancel a task: all that waits or runs in it and beneath it ends."""
    query = f"?owner={quote(owner)}" if owner else ""
    ended = call(url, key, "DELETE", f"/api/tasks/{quote(task)}{query}")["calls_ended"]
    print(f"Cancelled {task}. Calls ended on this node: {ended}.")


def agents(url: Url = DEFAULT_URL, key: Key = "", as_json: AsJson = False) -> None:
    """List the agents on the mesh."""
    found = call(url, key, "GET", "/api/agents")["agents"]
    if as_json:
        print_json(found)
    else:
        console().print(drawing.agents(found))


def route(
    text: str,
    capability: Annotated[str | None, typer.Option(help="A skill's id or tag that the agent must have.")] = None,
    context: Annotated[list[str] | None, typer.Option(help="A key of context that it needs. Repeat for more.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """Show which agents would take a task, and why. Nothing is sent to them."""
    query = {"intent": text, "capability": capability, "context": context or []}
    found = call(url, key, "POST", "/api/route", query)["candidates"]
    if as_json:
        print_json(found)
    else:
        console().print(drawing.candidates(found))
