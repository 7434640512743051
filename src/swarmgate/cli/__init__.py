"""The `swarmgate` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

# For each command: the module that has a function of its name, or else an `app` with its subcommands.
_MODULES = {
    "serve": "serve",
    "run": "run",
    "env": "env",
    "init": "init",
    "check": "check",
    "doctor": "doctor",
    "schema": "configure",
    "key": "configure",
    "classify": "configure",
    "status": "live",
    "cancel": "live",
    "reset": "live",
    "agents": "live",
    "route": "live",
    "report": "report",
    "replay": "replay",
    "demo": "demo",
    "practice": "practice",
    "keys": "keys",
    "ledger": "ledger",
    "bench": "bench",
}


def _print_version(is_asked: bool) -> None:
    """Typer calls this for every command, so the import waits until the version is asked for."""
    if is_asked:
        from importlib.metadata import version

        print(f"swarmgate {version('swarmgate')}")
        raise typer.Exit


def _options_before_the_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Having this function also keeps an app with a single command from becoming that command."""


def build_app(commands: Iterable[str] = _MODULES) -> typer.Typer:
    app = typer.Typer(
        help="A gateway between a swarm of AI agents and the models, tools and agents that they compete for.",
        callback=_options_before_the_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # They can print local variables, and those can hold keys.
    )
    for name in commands:
        module = import_module(f"{__name__}.{_MODULES[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            # The flags after the name of `run`'s program are that program's.
            app.command(context_settings={"allow_interspersed_args": name != "run"})(getattr(module, name))
    return app


def main() -> None:
    # Loading makes many objects and calls make few cycles, so frequent scans for garbage would find nothing.
    gc.set_threshold(20_000, 20, 20)
    named = [word for word in sys.argv[1:2] if word in _MODULES]
    build_app(named or _MODULES)(prog_name="swarmgate")
