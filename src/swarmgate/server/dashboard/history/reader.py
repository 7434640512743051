"""Reads the ledger for the dashboard on a few threads of its own, for no longer than somebody waits for the answer."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from swarmgate.core.refusal import BadCall
from swarmgate.store.ledger.connection import Connection
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, open_ledger

T = TypeVar("T")

READS_AT_ONCE = 3
READS_MAX = 32  # with those that wait for a thread
READ_SECONDS_MAX = 30.0
_INTERRUPT_SECONDS = 0.05


class _Read:
    """One question to the ledger, on a connection of its own."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._ended = threading.Event()
        self._lock = threading.Lock()  # A connection must not be closed while it is being interrupted.
        self._database: Connection | None = None

    def run(self, question: Callable[[Connection], T]) -> T:
        try:
            with closing(open_ledger(self._address, write=False, answer_seconds=READ_SECONDS_MAX)) as database:
                self._database = database
                try:
                    if database.dialect == "postgres":
                        database.execute("SET jit = off")  # Compiling takes longer than any of these statements.
                    return question(database)
                finally:
                    with self._lock:
                        self._database = None
        finally:
            self._ended.set()

    def stop(self) -> None:
        """Blocks until `run` has ended. An interrupt that falls between two statements is lost, so it is repeated."""
        while not self._ended.is_set():
            with self._lock:
                if self._database:
                    self._database.interrupt()
            self._ended.wait(_INTERRUPT_SECONDS)


class LedgerReader:
    """Runs the dashboard's questions off the event loop, a few at a time."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._threads = ThreadPoolExecutor(READS_AT_ONCE, "history")
        self._stoppers = ThreadPoolExecutor(READS_AT_ONCE, "history-stop")  # To interrupt PostgreSQL is to connect.
        self._reads = 0

    async def read(self, question: Callable[[Connection], T]) -> T:
        """Cancelling this stops the question. Raises BadCall if the ledger is away, too busy or too slow."""
        if self._reads >= READS_MAX:
            raise BadCall("Too many views of the history are loading at once. Try again in a moment.", 503)
        read = _Read(self._address)
        running = self._threads.submit(read.run, question)
        self._reads += 1
        try:
            async with asyncio.timeout(READ_SECONDS_MAX) as limit:
                return await asyncio.wrap_future(running)
        except DATABASE_ERRORS as error:  # TimeoutError is an OSError, and so one of these.
            if limit.expired():
                message = f"The ledger did not answer in {READ_SECONDS_MAX:g} s. A shorter range may help."
                raise BadCall(message, 504) from error
            raise BadCall(f"The ledger cannot be read: {error}", 503) from error
        finally:
            self._reads -= 1
            if not running.cancel() and not running.done():
                self._stoppers.submit(read.stop)

    def close(self) -> None:
        """Call this once every `read` has ended. It does not wait for a database that is away."""
        self._threads.shutdown(wait=False)
        self._stoppers.shutdown(wait=False)
