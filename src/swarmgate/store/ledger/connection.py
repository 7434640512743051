"""What the ledger needs of a database. Statements are written once, in the SQL that SQLite and PostgreSQL share."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

Row = tuple[object, ...]


class LedgerError(Exception):
    """A ledger is missing, cannot be reached, is no ledger, or has a format that this release does not read."""


class RefusedValue(LedgerError):
    """PostgreSQL will never take one of a statement's values, however often it is asked."""


class Cursor(Protocol):
    """The result of one statement."""

    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """An open ledger. It blocks, so it is used from a thread other than the event loop's, and by one at a time.

    It does not reconnect. After an error that its values do not explain, close it and open another.
    """

    dialect: Literal["sqlite", "postgres"]

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Cursor:
        """Each `?` in the statement stands for a parameter. Outside a transaction, it is committed at once."""

    def stream(self, query: str, parameters: Sequence[Any] = (), /) -> Generator[Any, None, None]:
        """For more rows than should be in memory at once. Finish it or close it before the next statement."""

    def transaction(self) -> AbstractContextManager[object]:
        """Only one is open at a time, over all nodes. So rows are committed in the order of their ids."""

    def interrupt(self) -> None:
        """Makes the running statement raise, if there is one. This alone may be called from another thread."""

    def close(self) -> None: ...
