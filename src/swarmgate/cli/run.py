"""`swarmgate run`."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from swarmgate.cli.options import ConfigFile, load_config, priority_path
from swarmgate.cli.output import fail, printable
from swarmgate.cli.run_summary import RunSummary
from swarmgate.config import DEFAULT_FILE
from swarmgate.telemetry.modes import NOTHING_IS_ENFORCED

# These exit statuses are the ones that a shell would give.
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127
_KILLED_BY_SIGNAL = 128  # plus the signal's number


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    config: ConfigFile = None,
    priority: Annotated[str | None, typer.Option(help="For the calls that declare none.")] = None,
    score_exit: Annotated[
        bool, typer.Option("--score-exit", help="Score the run's model calls: 1 if it exits with 0, and else 0.")
    ] = False,
) -> None:
    """Run a program behind a gateway of its own, and exit with the program's status."""
    from swarmgate.cli.capture import Capture
    from swarmgate.cli.program import run_program
    from swarmgate.cli.shims import FOLDER_PREFIX
    from swarmgate.server import process

    has_config_file = config is not None or DEFAULT_FILE.exists()
    capture = Capture(command, os.environ, load_config(config), has_config_file=has_config_file)
    path = priority_path(priority)
    for warning in capture.warnings():
        print(f"Swarmgate: {printable(warning)}", file=sys.stderr)
    if not capture.config.enforces:
        print(f"Swarmgate: {NOTHING_IS_ENFORCED}", file=sys.stderr)
    summary = RunSummary()
    with TemporaryDirectory(prefix=FOLDER_PREFIX) as shims:
        program = run_program(
            capture.config, lambda url: capture.prepare(url + path, Path(shims)), summary.add, scores_exit=score_exit
        )
        try:
            status, ungated, score = process.run(program)
        except FileNotFoundError as error:
            fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_FOUND)
        except PermissionError as error:
            fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_EXECUTABLE)
    if status < 0:  # Python reports a death by a signal as the negative of the signal's number.
        status = _KILLED_BY_SIGNAL + abs(status)
    summary.print(ungated)
    if score_exit:
        not_scored = "was not scored, since it was stopped from outside or no model got a call"
        print(f"\nThe run {not_scored if score is None else f'was scored {score:g}'}.", file=sys.stderr)
    if summary.is_empty and not ungated:
        causes = "".join(f"\n- {printable(cause)}" for cause in capture.causes_of_silence(status))
        print(f"What probably happened:{causes}", file=sys.stderr)
    raise typer.Exit(status)
