"""Swarmgate nodes in virtual time: one by itself, or several on a store that takes a while to answer."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache, partial

import yaml

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.sim.kit import virtual_time
from swarmgate.store.base import Listener
from swarmgate.store.memory import MemoryStore

STORE_DELAY_SECONDS = 0.002  # each way
Listeners = dict[str, list[tuple[str, Listener]]]


class DelayedStore:
    shared = True
    healthy = True
    nodes = 1

    def __init__(self, store: MemoryStore, node: str, rng: random.Random, listeners: Listeners) -> None:
        self._listeners = listeners
        self.accounts = store.accounts
        self._store, self._node, self._rng = store, node, rng

    async def start(self) -> None:
        """It is ready at once."""

    async def stop(self) -> None:
        """It holds no connection."""

    def exchange(self, gate: str, ask: SyncRequest, hear: Callable[[SyncReply], None]) -> None:
        def answered(answer: SyncReply) -> None:
            self._later(partial(hear, answer))

        self._later(partial(self._store.exchange, gate, ask, answered, self._node))

    def forget(self, gate: str) -> None:
        """Other nodes may still be using it."""

    async def reserve(self, call: str, claims: list[Claim]) -> None:
        await self._store.reserve(call, claims)
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)

    def settle(self, call: str, spent: list[tuple[Pot, float]]) -> None:
        self._later(lambda: self._store.settle(call, spent))

    async def get(self, keys: list[str]) -> list[bytes | None]:
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)
        return await self._store.get(keys)

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._later(lambda: self._store.put(key, value, ttl_seconds))

    put_for_others = put

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        for node, listener in self._listeners.get(topic, ()):
            if node != self._node:
                self._later(partial(listener, name, value, keep_seconds))

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._listeners.setdefault(topic, []).append((self._node, listener))

    def _later(self, action: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(STORE_DELAY_SECONDS * self._rng.uniform(0.5, 1.5), action)


@asynccontextmanager
async def cluster(
    settings: Mapping[str, object] | config.Config, seed: int, count: int = 1
) -> AsyncIterator[list[Node]]:
    parsed = settings if isinstance(settings, config.Config) else _parse(yaml.safe_dump(dict(settings)))
    clock, rng = virtual_time.clock(), random.Random(seed)
    memory, listeners = MemoryStore(clock), Listeners()
    async with AsyncExitStack() as stack:
        stores = [memory] if count == 1 else [DelayedStore(memory, f"node-{n}", rng, listeners) for n in range(count)]
        new_node = partial(Node, parsed, clock=clock, keeps_ledger=False, traces=False)
        yield [await stack.enter_async_context(new_node(store=store, seed=rng.getrandbits(32))) for store in stores]


_parse = lru_cache(16)(config.parse)
