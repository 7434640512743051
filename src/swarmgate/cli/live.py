"""Commands that talk to a running gateway."""

import json
import time
from typing import Annotated, Any
from urllib.parse import quote

import typer

from swarmgate.cli.live_tables import agents_table, candidates_table, status_table
from swarmgate.cli.options import AsJson
from swarmgate.cli.output import console, fail, print_json
from swarmgate.client.setup import DEFAULT_URL
from swarmgate.client.task_path import task_path

_TIMEOUT_SECONDS = 120

Url = Annotated[str, typer.Option(envvar="SWARMGATE_URL", help="The gateway.")]
Key = Annotated[str, typer.Option(envvar="SWARMGATE_KEY", help="A gateway key, where keys are on.", show_default=False)]


def _request(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    """Gives the gateway's JSON reply, or ends the command with the reason why there is none."""
    import urllib.error
    import urllib.request

    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json"}
    try:
        request = urllib.request.Request(url.rstrip("/") + path, data, headers, method=method)
        # The key is for the gateway alone, so it follows no redirect and goes through no proxy from the environment.
        if key:
            request.add_unredirected_header("x-swarmgate-key", key)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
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
    """Show each gate: what waits and runs, its pressure, and the limit that binds. Then each model's deployments."""
    reply = _request(url, key, "GET", "/api/status")
    if as_json:
        print_json(reply)
    elif watch:
        _watch_status(url, key, reply)
    else:
        console().print(status_table(reply))


def _watch_status(url: str, key: str, first_reply: Any) -> None:
    from rich.live import Live

    with Live(status_table(first_reply), console=console(), auto_refresh=False) as display:
        while True:
            display.refresh()
            time.sleep(1)
            reply = _request(url, key, "GET", "/api/status")
            display.update(status_table(reply))


def cancel(
    task: str,
    url: Url = DEFAULT_URL,
    key: Key = "",
    owner: Annotated[str | None, typer.Option(help="The name of the key that made it. Needs an admin key.")] = None,
) -> None:
    """Cancel a task: all that waits or runs in it and beneath it ends."""
    reply = _request(url, key, "DELETE", task_path(task, owner))
    print(f"Cancelled {task}. Calls ended on this node: {reply['calls_ended']}.")


def reset(gate: str, url: Url = DEFAULT_URL, key: Key = "") -> None:
    """Make a gate forget what it has learned: its limits, its pause, its outage and whom it holds apart."""
    reply = _request(url, key, "POST", f"/api/gates/{quote(gate)}/reset")
    print(f"Reset {', '.join(reply['gates'])}.")


def agents(url: Url = DEFAULT_URL, key: Key = "", as_json: AsJson = False) -> None:
    """List the agents on the mesh."""
    reply = _request(url, key, "GET", "/api/agents")
    if as_json:
        print_json(reply["agents"])
    else:
        console().print(agents_table(reply["agents"]))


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
    reply = _request(url, key, "POST", "/api/route", query)
    if as_json:
        print_json(reply["candidates"])
    else:
        console().print(candidates_table(reply["candidates"]))
