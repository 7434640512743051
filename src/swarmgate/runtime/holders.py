"""Remembers which site can read each signature, server-side id and stored file that a pool's answers have held."""

from collections.abc import Sequence

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.store.base import Store

HOLDERS_MAX = 200_000
HOLDER_TTL_SECONDS = 48 * 3600.0  # Longer than a turn is remembered, since people take a conversation up the next day.


class Holders:
    """From the hash of such a thing to the name of its site, on every node."""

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
