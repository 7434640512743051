"""Remembers which site can read each signature, server-side id and stored file that a pool's answers have held."""

import asyncio
from collections.abc import Sequence

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.store.base import Store

HOLDERS_MAX = 200_000
HOLDER_TTL_SECONDS = 48 * 3600.0  # Longer than a turn is remembered, since people take a conversation up the next day.
_NOTE_SECONDS_MAX = 0.05


class Holders:
    """From the hash of such a thing to the identity of its site, on every node."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._sites: ExpiringMap[int, str] = ExpiringMap(HOLDERS_MAX, HOLDER_TTL_SECONDS)

    def remember(self, hashes: Sequence[int], site: str) -> None:
        now = self._now()
        for each in hashes:
            if (
                self._sites.get(each, now) == site
            ):  # A stream's signatures come once as they pass, and again at its end.
                continue
            self._sites.put(each, site, now)
            if self._store.shared:
                self._store.put_for_others(f"holder:{each:x}", site.encode(), HOLDER_TTL_SECONDS)

    async def find_signer(self, signature_hash: int | None) -> str:
        """A caller may send its next call to this node before the other node's note has reached the store."""
        if signature_hash is None:
            return ""
        site = await self.find([signature_hash])
        if site or not self._store.shared:
            return site
        await asyncio.sleep(_NOTE_SECONDS_MAX)
        return await self.find([signature_hash])

    async def find(self, hashes: Sequence[int]) -> str:
        """The site that holds one of these things. Empty if none is remembered."""
        now = self._now()
        for each in hashes:
            if site := self._sites.get(each, now):
                return site
        if not (hashes and self._store.shared):
            return ""
        stored = await self._store.get([f"holder:{each:x}" for each in hashes])
        return next((name.decode() for name in stored if name), "")
