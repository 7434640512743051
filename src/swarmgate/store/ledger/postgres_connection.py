"""A connection to PostgreSQL that takes statements as SQLite does, and never waits without a limit.

It prepares no statement and sets nothing beyond a transaction, so it also works through a pooler in transaction mode.
"""

import os
import re
import socket
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import Any, Literal

import psycopg
from psycopg.adapt import Buffer, Loader

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.connection import Cursor, LedgerError, RefusedValue

SILENT_HOLDER_SECONDS = 5.0  # The server ends the session of a node that holds the writers' lock and says nothing.
_TRANSACTION_SECONDS = 60.0
_WRITERS_LOCK = 0x5357_4754  # "SWGT". The lock's second number stands for the schema.
_CANCEL_SECONDS = 2.0
_ROWS_PER_CHUNK = 1_000
# The URL may override each of these. Keepalives find a dead host or route within 10 s, even during a long query.
_DEFAULTS = {
    "application_name": "swarmgate",
    "connect_timeout": "3",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_REFUSALS_OF_VALUES = (
    psycopg.DataError,
    psycopg.IntegrityError,
    psycopg.errors.ProgramLimitExceeded,  # A text is too long for an index.
    psycopg.errors.CardinalityViolation,  # Two rows of one statement have the same key.
    psycopg.errors.DatatypeMismatch,
)
_QUOTED_OR_PLACEHOLDER = re.compile(r"'[^']*'|\?")


class _NumberLoader(Loader):
    """A sum of integers is of the type `numeric`, which would otherwise be read as a Decimal."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class _Watchdog:
    """Breaks a connection whose answer is overdue.

    The kernel of a frozen server or proxy still answers keepalives, and libpq has no time limit of its own.
    """

    def __init__(self, descriptor: int) -> None:
        self.due_at: float | None = None
        self.has_broken_it = False
        # This is a descriptor of its own, because libpq may close the first, whose number is then used again.
        self._socket = socket.socket(fileno=os.dup(descriptor))
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name="ledger-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        with self._socket, suppress(OSError):
            while not self._stopping.wait(0.5):
                due_at = self.due_at
                if due_at is not None and time.monotonic() > due_at:
                    self.has_broken_it = True
                    self._socket.shutdown(socket.SHUT_RDWR)
                    return


class PostgresConnection:
    """Raises LedgerError for whatever goes wrong, also when an answer takes longer than `answer_seconds`."""

    dialect: Literal["sqlite", "postgres"] = "postgres"

    def __init__(self, address: PostgresUrl, *, write: bool, answer_seconds: float) -> None:
        self.answer_seconds = answer_seconds
        self.first_statement = ""  # Each transaction runs it as soon as it has the lock.
        self._address = address
        # After a failover, this passes over the servers that are now read-only.
        wanted_server = {"target_session_attrs": "read-write"} if write else {}
        try:
            parameters: dict[str, Any] = _DEFAULTS | wanted_server | address.parameters | {"client_encoding": "UTF8"}
            self._connection = psycopg.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **parameters
            )
        except (psycopg.Error, ValueError) as error:
            raise LedgerError(f"{address}: {_in_one_line(error)}") from None
        self._connection.adapters.register_loader("numeric", _NumberLoader)
        self._watchdog = _Watchdog(self._connection.fileno())

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Cursor:
        with self._awaiting_answer():
            return self._connection.execute(_numbered(statement), _storable(parameters))

    def stream(self, query: str, parameters: Sequence[Any] = (), /) -> Generator[Any, None, None]:
        size = _ROWS_PER_CHUNK if psycopg.capabilities.has_stream_chunked() else 1
        rows: Any = self._connection.cursor().stream(_numbered(query), _storable(parameters), size=size)
        try:
            while True:
                with self._awaiting_answer():
                    chunk = list(islice(rows, _ROWS_PER_CHUNK))
                if not chunk:
                    return
                yield from chunk
        finally:
            with self._awaiting_answer():
                rows.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.execute(self._beginning())
            yield
            # After a statement has failed, COMMIT would roll back and report no error.
            if self._connection.info.transaction_status is psycopg.pq.TransactionStatus.INERROR:
                raise LedgerError(f"{self._address}: a statement of the transaction failed")
        except BaseException:
            with suppress(LedgerError):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=_CANCEL_SECONDS)

    def close(self) -> None:
        self._connection.close()
        self._watchdog.stop()

    def _beginning(self) -> str:
        """It is one round trip. The server gives up before the watchdog does, so that no session is left waiting."""
        limits = {
            "statement_timeout": 0.75 * self.answer_seconds,
            "idle_in_transaction_session_timeout": SILENT_HOLDER_SECONDS,
        }
        if self._connection.info.server_version >= 170_000:
            # This also ends a holder that has fallen silent in the middle of sending a statement.
            limits["transaction_timeout"] = max(_TRANSACTION_SECONDS, self.answer_seconds)
        settings = "".join(f"SET LOCAL {name} = {round(seconds * 1000)}; " for name, seconds in limits.items())
        # At a stricter level, the snapshot would be from before the wait for the lock.
        return (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}"
            f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK}, hashtext(current_schema())); {self.first_statement}"
        )

    @contextmanager
    def _awaiting_answer(self) -> Iterator[None]:
        self._watchdog.due_at = time.monotonic() + self.answer_seconds
        try:
            yield
        except (psycopg.Error, UnicodeError) as error:
            if self._watchdog.has_broken_it:
                raise LedgerError(f"{self._address}: no answer within {self.answer_seconds:g} s") from None
            kind = RefusedValue if _is_about_a_value(error) else LedgerError
            raise kind(f"{self._address}: {_in_one_line(error)}") from None
        finally:
            self._watchdog.due_at = None


def _is_about_a_value(error: Exception) -> bool:
    cannot_be_sent = isinstance(error, psycopg.ProgrammingError) and error.sqlstate is None
    return cannot_be_sent or isinstance(error, (UnicodeError, *_REFUSALS_OF_VALUES))


def _in_one_line(error: Exception) -> str:
    """The server's further lines may quote a whole row."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error).partition("\n")[0]).split())


def _storable(values: Sequence[Any]) -> list[Any]:
    """As in SQLite, a bool is an integer and NaN is NULL. No text can hold a NUL here, so that is replaced."""
    storable = list(values)
    for index, value in enumerate(storable):
        kind = type(value)
        if kind is str:
            if "\0" in value:
                storable[index] = value.replace("\0", "\N{REPLACEMENT CHARACTER}")
        elif kind is bool:
            storable[index] = int(value)
        elif value != value:
            storable[index] = None
    return storable


def _numbered(statement: str) -> bytes:
    """PostgreSQL's own placeholders are $1, $2 and so on."""
    numbers = count(1)
    return _QUOTED_OR_PLACEHOLDER.sub(
        lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], statement
    ).encode()
