"""`swarmgate run`."""

import os
import sys
from typing import Annotated

import typer

from swarmgate.cli.options import ConfigFile, load_config
from swarmgate.cli.output import fail
from swarmgate.cli.run_summary import RunSummary
from swarmgate.config import DEFAULT_FILE
from swarmgate.core.priority import Priority

# These exit statuses are the ones that a shell would give.
_BAD_USAGE = 2
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127
_KILLED_BY_SIGNAL = 128  # plus the signal's number


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    config: ConfigFile = None,
    priority: Annotated[str | None, typer.Option(help="For the calls that declare none.")] = None,
) -> None:
    """Run a program behind a gateway of its own, and exit with the program's status."""
    from swarmgate.cli import sdks
    from swarmgate.cli.program import run_program
    from swarmgate.server import process

    settings = load_config(config)
    if config is None and not DEFAULT_FILE.exists():
        settings = sdks.with_base_urls_from(os.environ, settings)
    priority_path = _priority_path(priority)
    redirections = sdks.redirections_for(settings, os.environ)
    for reason, names in redirections.left_alone.items():
        print(f"Swarmgate: calls by {', '.join(names)} bypass the gateway. {reason}", file=sys.stderr)

    def environment(gateway_url: str) -> dict[str, str]:
        return os.environ | redirections.variables(gateway_url + priority_path)

    summary = RunSummary()
    program = run_program(settings, command, environment, summary.add)
    try:
        status, ungated = process.run(program)
    except FileNotFoundError as error:
        fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_FOUND)
    except PermissionError as error:
        fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_EXECUTABLE)
    summary.print(ungated)
    if status < 0:  # Python reports a death by a signal as the negative of the signal's number.
        status = _KILLED_BY_SIGNAL + abs(status)
    raise typer.Exit(status)


def _priority_path(priority: str | None) -> str:
    """The start of a URL's path that gives its calls a priority, such as `/trivial`."""
    if priority is None:
        return ""
    try:
        return f"/{Priority.parse(priority)!s}"
    except ValueError as error:
        fail(f"--priority: {error}", _BAD_USAGE)
