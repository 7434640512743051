"""Keeps a node's keyring in step with the ledger.

Each node asks the ledger for what has changed, twice a second. That needs no store, so it works as well while the
store is away, and between processes that share only a `data_dir`.
"""

import asyncio
import logging
import time
from contextlib import suppress

from swarmgate.runtime.keys.keyring import Keyring
from swarmgate.store.ledger import keys as ledger_keys
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.session import LedgerSession

POLL_SECONDS = 0.5
CATCH_UP_SECONDS = 1.0  # The longest that a call with an unknown key waits for the ledger.
_START_SECONDS = 3.0
_READ_GAP_SECONDS = 0.02  # Callers with wrong keys cause no more reads than this allows, however many they are.
_COUNT_SECONDS = 10.0

log = logging.getLogger(__name__)


class KeyFollower:
    """Reads the ledger's changes into the keyring. `error` says why it cannot, and is None while it can."""

    def __init__(self, keyring: Keyring, session: LedgerSession) -> None:
        self.error: str | None = None
        self._keyring = keyring
        self._session = session
        self._revision: int | None = None  # None asks for all the keys.
        self._counted_at = time.monotonic()
        self._is_wanted = asyncio.Event()
        self._next_read_ended = asyncio.Event()

    async def run(self) -> None:
        while True:
            self._is_wanted.clear()
            read_ended, self._next_read_ended = self._next_read_ended, asyncio.Event()
            try:
                await self._read()
            finally:
                read_ended.set()
            await asyncio.sleep(_READ_GAP_SECONDS)
            with suppress(TimeoutError):
                # A gateway that asks for no keys has no use for news of them.
                async with asyncio.timeout(POLL_SECONDS if self._keyring.asks_for_keys else None):
                    await self._is_wanted.wait()

    def read_soon(self) -> None:
        self._is_wanted.set()

    async def catch_up(self, seconds: float = CATCH_UP_SECONDS) -> bool:
        """Waits for a read that begins after this call, but for no longer than `seconds`. Says whether it succeeded."""
        self.read_soon()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._next_read_ended.wait()
            return self.error is None
        return False

    async def wait_for_first_read(self) -> None:
        """A node starts without its ledger rather than not at all."""
        await self.catch_up(_START_SECONDS)

    async def _read(self) -> None:
        try:
            self._apply(await self._session.run(ledger_keys.changes_since, self._revision))
            if time.monotonic() - self._counted_at > _COUNT_SECONDS:
                self._counted_at = time.monotonic()
                # Revisions do not show rows that were forgotten, or copied in from another ledger.
                if await self._session.run(ledger_keys.count_keys) != self._keyring.ledger_keys:
                    self._apply(await self._session.run(ledger_keys.changes_since, None))
        except LedgerError as error:
            if self.error is None and self._keyring.asks_for_keys:
                log.warning("The ledger's keys cannot be read: %s. The keys that this node knows go on working.", error)
            self.error = str(error)
            self._revision = None  # What comes back may be a backup, or a replica that was behind.
        else:
            self.error = None

    def _apply(self, changes: ledger_keys.Changes) -> None:
        self._keyring.apply(changes)
        self._revision = changes.revision
