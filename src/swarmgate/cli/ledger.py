"""`swarmgate ledger`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.options import BAD_USAGE, ConfigFile, ledger_named, ledger_of, load_ledger_config
from swarmgate.cli.output import fail
from swarmgate.cli.progress import showing_progress
from swarmgate.config.ledger_url import PostgresUrl, is_meant_as_url
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import DATABASE_ERRORS, open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME

if TYPE_CHECKING:
    from swarmgate.store.ledger.copying import Copied

app = typer.Typer(help="Look after the ledger.", no_args_is_help=True)


@app.command()
def copy(
    sources: Annotated[
        list[str] | None, typer.Argument(help="SQLite files or data folders. Default: the config's data_dir.")
    ] = None,
    config: ConfigFile = None,
    to: Annotated[str | None, typer.Option(metavar="URL", help="Default: the config's ledger.url.")] = None,
) -> None:
    """Copy SQLite ledgers into PostgreSQL. Run it again at any time: it brings only what is missing."""
    from swarmgate.store.ledger.copying import copy_ledger

    target = ledger_of(config) if to is None else ledger_named(to)
    if not isinstance(target, PostgresUrl):
        fail("Name the PostgreSQL ledger to copy into: set ledger.url in the config, or pass --to URL.", BAD_USAGE)
    for source in _readable(sources or [str(Path(load_ledger_config(config).data_dir) / FILE_NAME)]):
        try:
            with showing_progress(f"Copying {source}") as progress:
                copied = copy_ledger(source, target, progress)
        except DATABASE_ERRORS as error:
            cause = str(error).rstrip(".")
            fail(f"The copy of {source} is not finished: {cause}.\nAnother run counts nothing twice.")
        print(f"{source}: {_in_words(copied)}")
    print(f"The copy into {target} is complete.")


def _readable(names: list[str]) -> list[Path]:
    """Ends the command before anything is copied, if one of them is no ledger."""
    if any(map(is_meant_as_url, names)):
        fail("A source is a SQLite file or a data folder. Give the URL of PostgreSQL with --to.", BAD_USAGE)
    sources = [Path(name, FILE_NAME) if Path(name).is_dir() else Path(name) for name in names]
    for source in sources:
        try:
            open_ledger(source, write=False).close()
        except LedgerError as error:
            fail(str(error))
        except DATABASE_ERRORS as error:
            fail(f"{source} cannot be read as a ledger: {error}")
    return sources


def _in_words(copied: "Copied") -> str:
    sentences = [f"copied calls: {copied.calls:,}, pots: {copied.pots:,}, keys: {copied.keys:,}."]
    if copied.earlier_calls:
        sentences.append(f"Calls that were copied before: {copied.earlier_calls:,}.")
    if copied.refused_rows:
        sentences.append(f"Rows left out, for a value that PostgreSQL refuses: {copied.refused_rows:,}.")
    return " ".join(sentences)
