"""`swarmgate keys`: makes, lists and revokes the keys of a running gateway."""

import sys
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import typer

from swarmgate.cli.live import Key, Url, _request
from swarmgate.cli.options import AsJson
from swarmgate.cli.output import console, print_json, printable, table_of
from swarmgate.client.setup import DEFAULT_URL
from swarmgate.config.key_values import moment_in_words

Limit = Annotated[int, typer.Option(min=1, help="The most rows to show.")]
_PAGE_ROWS = 1_000  # The most that a gateway gives in one reply.

app = typer.Typer(help="Make, list and revoke the keys of a running gateway. Needs an admin key.", no_args_is_help=True)


@app.command()
def make(
    name: str,
    team: Annotated[str | None, typer.Option(help="The team whose share, models and budgets it has.")] = None,
    scopes: Annotated[
        list[str] | None,
        typer.Option("--scopes", "--scope", help="call, register, read or admin. Repeat for more. Default: call."),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--models", "--model", help="A pattern, such as 'openai/gpt-6*'. Repeat for more. Default: all."),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agents", "--agent", help="A pattern of the agent names that it may use. Default: all."),
    ] = None,
    max_priority: Annotated[str | None, typer.Option(help="critical, standard or trivial.")] = None,
    expires: Annotated[str | None, typer.Option(help="A date, a date and time, or a time from now: 30d.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """Make a key, which works at once. It is printed this once, and only its hash is kept."""
    order = {
        "name": name,
        "team": team,
        "scopes": scopes,
        "models": models,
        "agents": agents,
        "max_priority": max_priority,
        "expires": expires,
    }
    made = _request(url, key, "POST", "/api/keys", order)
    if as_json:
        print_json(made)
        return
    print(made["key"])  # Only the key goes to standard output, so that a script can capture it.
    expiry = f"expires at {_moment(made['expires_at'])}" if made["expires_at"] else "never expires"
    of_team = f"of the team {made['team']}" if made["team"] else "with no team"
    print(f"Made the key {made['name']} {of_team}, which {expiry}. It cannot be shown again.", file=sys.stderr)


@app.command("list")
def list_keys(
    search: Annotated[str, typer.Argument(help="A part of the name of a key, its team or its maker.")] = "",
    team: Annotated[str, typer.Option(help="Only this team's keys.")] = "",
    state: Annotated[str, typer.Option(help="Only live, expired or revoked keys.")] = "",
    limit: Limit = 1_000,
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """List the keys, with their expiry and last use."""
    reply = _read_pages(url, key, "/api/keys", "keys", {"search": search, "team": team, "state": state}, limit)
    if as_json:
        print_json(reply["keys"])
    else:
        console().print(table_of(list(map(_key_row, reply["keys"])), "No key matches."))
    warnings = [each["problem"] for each in reply["keys"] if each["problem"]]
    if reply["ledger_error"]:
        warnings.append(f"The ledger is away, so this list may be out of date: {reply['ledger_error']}")
    for warning in warnings:
        print(printable(warning), file=sys.stderr)


@app.command()
def revoke(name: str, url: Url = DEFAULT_URL, key: Key = "", as_json: AsJson = False) -> None:
    """Revoke a key that was made at run time. Every node refuses it within 2 s."""
    revoked = _request(url, key, "DELETE", f"/api/keys/{quote(name, safe='')}")
    if as_json:
        print_json(revoked)
    else:
        print(f"Revoked the key {revoked['name']}.")
    if revoked["note"]:
        print(revoked["note"], file=sys.stderr)


@app.command()
def audit(
    name: Annotated[str, typer.Argument(help="Only the keys of this name.")] = "",
    limit: Limit = 1_000,
    url: Url = DEFAULT_URL,
    key: Key = "",
    as_json: AsJson = False,
) -> None:
    """Show who made or revoked which key, and when. The newest comes first."""
    changes = _read_pages(url, key, "/api/key-audit", "changes", {"name": name}, limit)["changes"]
    if as_json:
        print_json(changes)
    else:
        console().print(table_of(list(map(_change_row, changes)), "No such key has been made."))


def _read_pages(url: str, key: str, path: str, field: str, filters: dict[str, str], limit: int) -> Any:
    """Gives the last reply, with the rows of all the pages in its `field`. Says so if there are more than `limit`."""
    rows: list[Any] = []
    while True:
        query = urlencode({**filters, "offset": len(rows), "limit": min(_PAGE_ROWS, limit - len(rows))})
        reply = _request(url, key, "GET", f"{path}?{query}")
        rows += reply[field]
        if not reply[field] or len(rows) >= min(limit, reply["total"]):
            break
    if len(rows) < reply["total"]:
        print(f"These are the first {len(rows):,} of {reply['total']:,}. Pass --limit for more.", file=sys.stderr)
    return reply | {field: rows}


def _key_row(key: Any) -> dict[str, str]:
    return {
        "Key": key["name"],
        "Team": key["team"],
        "State": key["state"],
        "Scopes": ", ".join(key["scopes"]),
        "Models": "all" if key["models"] is None else ", ".join(key["models"]) or "none",
        "Expires": _moment(key["expires_at"]),
        "Last used": _moment(key["last_used_at"]),
        "Made by": "(config)" if key["source"] == "config" else key["made_by"],
    }


def _change_row(change: Any) -> dict[str, str]:
    return {
        "When": _moment(change["at"]),
        "Key": change["name"],
        "Team": change["team"],
        "Was": change["action"],
        "By": change["by"],
    }


def _moment(at: float | None) -> str:
    return "never" if at is None else moment_in_words(at)
