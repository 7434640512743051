"""Indexes: bounded sets of named entries that can be read whole. `lua/index.lua` is the same in Valkey."""

from bisect import bisect_left, insort
from typing import NamedTuple

INDEX_ENTRIES_MAX = 5_000


class IndexEntry(NamedTuple):
    """It replaces the entry of the same name. A full index drops the entry of the lowest rank."""

    name: str
    value: bytes
    rank: float


class Index:
    """One index, in memory."""

    def __init__(self) -> None:
        self._entries: dict[str, IndexEntry] = {}
        self._order: list[tuple[float, str]] = []  # The rank and the name of each entry, the lowest first.

    def put(self, entry: IndexEntry) -> None:
        if replaced := self._entries.get(entry.name):
            del self._order[bisect_left(self._order, (replaced.rank, replaced.name))]
        self._entries[entry.name] = entry
        insort(self._order, (entry.rank, entry.name))
        if len(self._order) > INDEX_ENTRIES_MAX:
            _, lowest = self._order.pop(0)
            del self._entries[lowest]

    def values(self) -> list[bytes]:
        return [entry.value for entry in self._entries.values()]
