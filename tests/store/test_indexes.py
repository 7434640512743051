"""An index is the same in memory and in Valkey."""

import pytest

from swarmgate.core.clock import Clock
from swarmgate.store import indexes
from swarmgate.store import valkey as valkey_store
from swarmgate.store.indexes import IndexEntry
from swarmgate.store.memory import MemoryStore
from tests.support.valkey import valkey


@pytest.mark.parametrize("kind", ["memory", "valkey", "valkey that is away"])
async def test_a_full_index_drops_its_lowest_rank(stack, monkeypatch, kind):
    for module in (indexes, valkey_store):
        monkeypatch.setattr(module, "INDEX_ENTRIES_MAX", 3)
    store = MemoryStore(Clock()) if kind == "memory" else valkey_store.ValkeyStore(stack.enter_context(valkey()).url)
    if kind == "valkey":
        await store.start()
        stack.push_async_callback(store.stop)
    for name, rank in [("a", 9), ("b", 1), ("c", 2), ("b", 3), ("d", 4), ("e", 0)]:
        store.put_in_index("ours", IndexEntry(name, f"{name}{rank}".encode(), rank))
    assert sorted(await store.read_index("ours")) == [b"a9", b"b3", b"d4"]
    assert await store.read_index("theirs") == []
