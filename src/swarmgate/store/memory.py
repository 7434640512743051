"""The store of a single process. It answers at once."""

from collections.abc import Callable

from swarmgate.core.budgets import Accounts, Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.store.base import Listener

NOTES_MAX = 100_000
NOTE_TTL_SECONDS_MAX = 86_400.0


class MemoryStore:
    shared = False
    healthy = True
    nodes = 1

    def __init__(self, clock: Clock) -> None:
        self.accounts = Accounts()
        self._clock = clock
        self._levels: dict[str, SharedLevels] = {}
        self._notes: ExpiringMap[str, tuple[float, bytes]] = ExpiringMap(NOTES_MAX, NOTE_TTL_SECONDS_MAX)

    async def start(self) -> None:
        """It is ready at once."""

    async def stop(self) -> None:
        """It holds no connection."""

    def exchange(self, gate: str, ask: SyncRequest, hear: Callable[[SyncReply], None], node: str = "") -> None:
        if (levels := self._levels.get(gate)) is None:
            levels = self._levels[gate] = SharedLevels()
        hear(levels.exchange(node, ask, self._clock.now()))

    def forget(self, gate: str) -> None:
        self._levels.pop(gate, None)

    async def reserve(self, call: str, claims: list[Claim]) -> None:
        self.accounts.reserve(call, claims, self._clock.wall())

    def settle(self, call: str, spent: list[tuple[Pot, float]]) -> None:
        self.accounts.settle(call, spent)

    async def get(self, keys: list[str]) -> list[bytes | None]:
        now = self._clock.now()
        return [note[1] if (note := self._notes.get(key, now)) and note[0] > now else None for key in keys]

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        now = self._clock.now()
        self._notes.put(key, (now + ttl_seconds, value), now)

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        """There are no other nodes to read it."""

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        """There are no other nodes to tell."""

    def subscribe(self, topic: str, listener: Listener) -> None:
        """There are no other nodes to hear from."""
