"""The options that several commands share, and the loading of the config file that one of them names."""

from pathlib import Path
from typing import Annotated

import typer

from swarmgate.cli.output import fail
from swarmgate.config import Config, ConfigError, load, load_for_ledger
from swarmgate.config.ledger_url import PostgresUrl, is_meant_as_url, mistakes_about_ledger_url
from swarmgate.core.priority import Priority
from swarmgate.store.ledger.database import Address, address_in

BAD_USAGE = 2  # The exit status that a shell's own commands give.

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Default: ./swarmgate.yaml, if there is one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_config(config_file: Path | None) -> Config:
    """Loads the config, or ends the command with its mistakes."""
    try:
        return load(config_file)
    except ConfigError as error:
        fail(str(error))


def load_ledger_config(config_file: Path | None) -> Config:
    """Loads a config for its `data_dir` and `ledger` alone. Ends the command if it cannot say where those are."""
    try:
        return load_for_ledger(config_file)
    except ConfigError as error:
        fail(str(error))


def ledger_of(config_file: Path | None) -> Address:
    """The ledger of a gateway that runs with this config."""
    return address_in(load_ledger_config(config_file))


def priority_path(priority: str | None) -> str:
    """The start of a URL's path that gives its calls a priority, such as `/trivial`."""
    if priority is None:
        return ""
    try:
        return f"/{Priority.parse(priority)!s}"
    except ValueError as error:
        fail(f"--priority: {error}", BAD_USAGE)


def ledger_named(name: str) -> Address:
    """A ledger as it is typed on the command line: a file, a data folder, or a PostgreSQL URL.

    Ends the command if it is a URL that cannot be used.
    """
    if not is_meant_as_url(name):
        return Path(name)
    if mistakes := list(mistakes_about_ledger_url(name, "The ledger's URL")):
        fail("\n".join(mistakes), BAD_USAGE)
    return PostgresUrl(name)
