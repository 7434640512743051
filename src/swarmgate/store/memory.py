"""The store of a single process. It answers at once."""

import math
from typing import NamedTuple

from swarmgate.core.budgets import Balances, Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import SyncRequest
from swarmgate.store.base import Listener, OnSyncReply
from swarmgate.store.indexes import Index, IndexEntry

NOTES_MAX = 100_000
NOTE_TTL_SECONDS_MAX = 86_400.0
INDEXES_MAX = 10_000


class _Note(NamedTuple):
    """A value, with the time until which it holds."""

    value: bytes
    expires_at: float


class MemoryStore:
    """Levels, balances and notes in plain Python objects."""

    shared = False
    healthy = True
    nodes = 1
    node_lost_at = -math.inf
    is_recounting = False

    def __init__(self, clock: Clock) -> None:
        self.balances = Balances()
        self._clock = clock
        self._levels: dict[str, SharedLevels] = {}
        self._notes: ExpiringMap[str, _Note] = ExpiringMap(NOTES_MAX, NOTE_TTL_SECONDS_MAX)
        self._indexes: ExpiringMap[str, Index] = ExpiringMap(INDEXES_MAX, NOTE_TTL_SECONDS_MAX)

    async def start(self) -> None:
        """It is ready at once."""

    async def stop(self) -> None:
        """It holds no connection."""

    def exchange(self, gate: str, request: SyncRequest, on_reply: OnSyncReply, node: str = "") -> None:
        """`node` is for simulated nodes, which share one of these stores."""
        if gate not in self._levels:
            self._levels[gate] = SharedLevels()
        on_reply(self._levels[gate].exchange(node, request, self._clock.now()))

    def forget(self, gate: str) -> None:
        self._levels.pop(gate, None)

    async def reserve(self, reservation: str, claims: list[Claim]) -> None:
        self.balances.reserve(reservation, claims, self._clock.wall())

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> None:
        self.balances.settle(reservation, spent)

    def restore_spend(self, pot: Pot, spent: float) -> None:
        self.balances.restore(pot, spent)

    async def read_balances(self, pots: list[Pot]) -> None:
        """They are always up to date."""

    async def is_first(self, key: str, ttl_seconds: float) -> bool:
        (earlier,) = await self.get([key])
        self.put(key, b"", ttl_seconds)
        return earlier is None

    async def get(self, keys: list[str]) -> list[bytes | None]:
        now = self._clock.now()
        notes = [self._notes.get(key, now) for key in keys]
        return [note.value if note and note.expires_at > now else None for note in notes]

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        now = self._clock.now()
        self._notes.put(key, _Note(value, now + ttl_seconds), now)

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        """There are no other nodes to read it."""

    def put_in_index(self, index: str, entry: IndexEntry) -> None:
        now = self._clock.now()
        entries = self._indexes.get(index, now) or Index()
        entries.put(entry)
        self._indexes.put(index, entries, now)

    async def read_index(self, index: str) -> list[bytes]:
        entries = self._indexes.get(index, self._clock.now())
        return entries.values() if entries else []

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        """There are no other nodes to tell."""

    def subscribe(self, topic: str, listener: Listener) -> None:
        """There are no other nodes to hear from."""
