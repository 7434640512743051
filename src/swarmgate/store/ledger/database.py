"""Opens a ledger, whichever database it is in."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from swarmgate.config import Config
from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.connection import Connection, LedgerError
from swarmgate.store.ledger.sqlite import FILE_NAME, open_file

Address = Path | PostgresUrl
DATABASE_ERRORS = (sqlite3.Error, OSError, LedgerError)  # All that opening a ledger, or a statement, can raise.


def address_in(config: Config) -> Address:
    return PostgresUrl(config.ledger.url) if config.ledger.url else Path(config.data_dir) / FILE_NAME


def open_ledger(address: Address, *, write: bool, answer_seconds: float | None = None) -> Connection:
    """With `write` it is created or migrated first. Raises one of DATABASE_ERRORS.

    `answer_seconds` replaces the usual limit on the wait for each of PostgreSQL's answers.
    """
    if isinstance(address, Path):
        return open_file(address, write=write)
    from swarmgate.store.ledger.postgres import open_postgres  # psycopg is an extra.

    return open_postgres(address, write=write, answer_seconds=answer_seconds)


def distinct(ledgers: Sequence[Address]) -> list[Address]:
    """A data folder stands for the file in it. A ledger that is named twice is given once."""
    return list(dict.fromkeys(_file_of(each) if isinstance(each, Path) else each for each in ledgers))


def _file_of(path: Path) -> Path:
    return (path / FILE_NAME if path.is_dir() else path).resolve()


def rows(
    ledgers: Sequence[Address], query: str, parameters: Sequence[object] = (), answer_seconds: float | None = None
) -> Iterator[Any]:
    """The query's rows from each ledger in turn. Raises LedgerError."""
    for address in distinct(ledgers):
        try:
            with closing(open_ledger(address, write=False, answer_seconds=answer_seconds)) as database:
                yield from database.stream(query, parameters)
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(f"{address} cannot be read as a ledger: {error}") from error
