"""`swarmgate env`."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.live import Url
from swarmgate.cli.options import BAD_USAGE, priority_path
from swarmgate.cli.output import fail, printable
from swarmgate.client.setup import DEFAULT_URL
from swarmgate.config.names import NAME
from swarmgate.config.schema import Api

if TYPE_CHECKING:
    from swarmgate.cli.coding_agents.agent import CodingAgent


class Client(StrEnum):
    """The coding agents that `env` has settings for."""

    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    GEMINI_CLI = "gemini-cli"
    OPENCODE = "opencode"


def env(
    client: Client,
    url: Url = DEFAULT_URL,
    priority: Annotated[str | None, typer.Option(help="For the client's calls.")] = None,
    provider: Annotated[
        list[str] | None,
        typer.Option(metavar="[API=]NAME", help="The provider's name in the gateway's config. Default: its API's."),
    ] = None,
    signed_in: Annotated[
        bool, typer.Option("--signed-in", help="The client has a sign-in of its own: give it no made-up key.")
    ] = False,
) -> None:
    """Print the lines of shell that point a coding agent at a shared gateway."""
    from swarmgate.cli.coding_agents import AGENTS
    from swarmgate.cli.destinations import CannotCapture

    agent = AGENTS[client]
    gateway_url = _checked_url(url)
    start = gateway_url + priority_path(priority)
    urls = {api: f"{start}/{name}" for api, name in _provider_names(provider or [], agent.apis).items()}
    try:
        lines = list(agent.shell_lines(urls, os.environ, signed_in=signed_in))
    except CannotCapture as reason:
        fail(str(reason), BAD_USAGE)
    for source in _sources_of_other_hosts(agent, urls, gateway_url):
        warning = f"These lines replace the base URL in {source}. The gateway may pass the key for that host on."
        print(f"Swarmgate: {printable(warning)}", file=sys.stderr)
    print(f"# {agent.title} through Swarmgate. If the gateway has keys, first export yours as SWARMGATE_KEY.")
    print("\n".join(lines))


def _sources_of_other_hosts(agent: "type[CodingAgent]", apis: Collection[Api], gateway_url: str) -> list[str]:
    """The variables and files that now send the agent neither to its vendor nor to this gateway."""
    from swarmgate.cli.destinations import CannotCapture, destinations_in

    destinations = [destination for api in apis for destination in destinations_in(os.environ, api)]
    with suppress(CannotCapture):
        destinations += [destination for destination in agent(os.environ).destinations if destination.api in apis]
    return [each.source for each in destinations if not each.is_usual and not each.base_url.startswith(gateway_url)]


def _checked_url(url: str) -> str:
    from swarmgate.cli.destinations import Destination

    gateway = Destination.of("openai", "--url", url)
    if not gateway.is_valid:
        fail("--url: expected a URL that begins with http:// or https://", BAD_USAGE)
    # opencode would fill in `{env:NAME}`, and what comes before an `@` is a password.
    if any(character in gateway.base_url for character in "?#@{}"):
        fail("--url: may have only a host, a port and a path. A gateway key goes in SWARMGATE_KEY.", BAD_USAGE)
    return gateway.base_url


def _provider_names(choices: list[str], apis: tuple[Api, ...]) -> dict[Api, str]:
    """The provider for each API that is to go through the gateway. With no choices, that is all of the client's."""
    names: dict[Api, str] = {}
    for choice in choices:
        stated_api, _, name = choice.rpartition("=")
        wanted = stated_api or (apis[0] if len(apis) == 1 else name)
        api = next((api for api in apis if api == wanted), None)
        if api is None:
            fail(f"--provider: write API=NAME, where API is one of {', '.join(apis)}.", BAD_USAGE)
        if not NAME.fullmatch(name):
            fail("--provider: a provider's name has only letters, digits, '.', '_' and '-'.", BAD_USAGE)
        names[api] = name
    return names or {api: api for api in apis}
