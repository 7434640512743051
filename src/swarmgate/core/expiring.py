"""A map that is bounded in size and in time, for whatever callers can create without limit."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class ExpiringMap(Generic[K, V]):
    """A map whose entries last `ttl_seconds` from their last write. When it is full, the oldest goes."""

    def __init__(self, entries_max: int, ttl_seconds: float) -> None:
        self._entries_max = entries_max
        self._ttl_seconds = ttl_seconds
        self._entries: OrderedDict[K, tuple[float, V]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K, now: float) -> V | None:
        entry = self._entries.get(key)
        return entry[1] if entry is not None and entry[0] > now else None

    def put(self, key: K, value: V, now: float) -> None:
        entries = self._entries
        entries[key] = (now + self._ttl_seconds, value)
        entries.move_to_end(key)
        while len(entries) > self._entries_max or next(iter(entries.values()))[0] <= now:
            entries.popitem(last=False)

    def pop(self, key: K, now: float) -> V | None:
        value = self.get(key, now)
        self._entries.pop(key, None)
        return value

    def items(self, now: float) -> Iterator[tuple[K, V]]:
        return ((key, value) for key, (expires_at, value) in self._entries.items() if expires_at > now)
