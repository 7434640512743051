"""A connection to the ledger for work that somebody waits for, unlike the writer's, which has a backlog."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from swarmgate.store.ledger.connection import Connection, LedgerError
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, open_ledger

P = ParamSpec("P")
T = TypeVar("T")

TIMEOUT_SECONDS = 10.0


class LedgerSession:
    """Runs one function at a time on a thread and a connection of its own. It connects when it is first needed."""

    def __init__(self, address: Address, answer_seconds: float = TIMEOUT_SECONDS) -> None:
        """A connection that is silent for `answer_seconds` is replaced."""
        self.address = address
        self._answer_seconds = answer_seconds
        self._database: Connection | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger-session")

    async def run(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises LedgerError. Work that has begun by the time limit may still be committed afterwards."""
        job = self._thread.submit(self._run_connected, lambda database: work(database, *args, **kwargs))
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.wrap_future(job)
        except TimeoutError:
            raise LedgerError(f"{self.address} gave no answer in {TIMEOUT_SECONDS:g} s") from None
        except LedgerError:
            raise
        except DATABASE_ERRORS as error:
            raise LedgerError(f"{self.address}: {error}") from error

    async def close(self) -> None:
        closed = asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)
        await asyncio.wait([closed], timeout=1)  # A ledger that hangs must not keep the node from stopping.

    def _run_connected(self, work: Callable[[Connection], T]) -> T:
        try:
            return work(self._connected())
        except DATABASE_ERRORS:
            self._disconnect()
            raise

    def _connected(self) -> Connection:
        if self._database is not None:
            # The server may have restarted since its last use, and work that fails half-way cannot be tried again.
            with suppress(*DATABASE_ERRORS):
                self._database.execute("SELECT 1").fetchall()
                return self._database
            self._disconnect()
        database = self._database = open_ledger(self.address, write=True, answer_seconds=self._answer_seconds)
        if database.dialect == "sqlite":
            database.execute("PRAGMA synchronous = FULL")  # A revocation must outlive a power cut.
        return database

    def _disconnect(self) -> None:
        if self._database is not None:
            with suppress(*DATABASE_ERRORS):
                self._database.close()
            self._database = None
