"""What the ledger needs of a database. Statements are written once, in the SQL that SQLite and PostgreSQL share."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

Row = tuple[object, ...]


class LedgerError(Exception):
    """A ledger is missing, cannot be reached, is no ledger, or has a format that this release does not read."""


class Cursor(Protocol):
    """The result of one statement."""

    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """An open ledger. It blocks, so it is used from a thread other than the event loop's, and by one at a time."""

    dialect: Literal["sqlite", "postgres"]

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Cursor:
        """Each `?` in the statement stands for a parameter. Outside a transaction, it is committed at once."""

    def transaction(self) -> AbstractContextManager[object]:
        """Only one is open at a time, over all nodes. So rows are committed in the order of their ids."""

    def close(self) -> None: ...
