"""`swarmgate env`."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from swarmgate.cli.live import Url
from swarmgate.cli.options import BAD_USAGE, priority_path
from swarmgate.cli.output import fail
from swarmgate.client.setup import DEFAULT_URL
from swarmgate.config.checks import NAME
from swarmgate.config.schema import Api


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

    agent = AGENTS[client]
    start = _checked_url(url) + priority_path(priority)
    urls = {api: f"{start}/{name}" for api, name in _provider_names(provider or [], agent.apis).items()}
    print(f"# {agent.title} through Swarmgate. If the gateway has keys, first export yours as SWARMGATE_KEY.")
    for line in agent.shell_lines(urls, os.environ, signed_in=signed_in):
        print(line)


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
