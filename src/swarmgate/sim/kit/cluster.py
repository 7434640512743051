"""Swarmgate nodes in virtual time: one by itself, or several on a store that takes a while to answer."""

import asyncio
import math
import random
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial

import yaml

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.sim.kit import virtual_time
from swarmgate.store.base import Listener, OnSyncReply, Store
from swarmgate.store.indexes import IndexEntry
from swarmgate.store.memory import MemoryStore
from swarmgate.store.shares import LocalShares, StoreOutage

STORE_DELAY_SECONDS = 0.002  # Each way, on average.
STORE_DELAY_SECONDS_MAX = 1.5 * STORE_DELAY_SECONDS


@dataclass
class StoreServer:
    """Stands for the Valkey that simulated nodes share."""

    memory: MemoryStore
    nodes: int = 1
    listeners: dict[str, list[tuple[str, Listener]]] = field(default_factory=dict)  # By topic, each with its node.
    is_up: bool = True
    outages: int = 0
    went_down_at: float = 0.0

    def go_down(self, seconds: float) -> None:
        """Gates then work within their shares, as with Valkey. Budgets, notes and messages are not affected."""
        if self.is_up:
            self.is_up = False
            self.outages += 1
            self.went_down_at = virtual_time.now()
            asyncio.get_running_loop().call_later(seconds, self._come_back)

    def _come_back(self) -> None:
        self.is_up = True


class DelayedStore:
    """One node's way to that server."""

    shared = True
    node_lost_at = -math.inf
    is_recounting = False

    def __init__(self, server: StoreServer, node: str, rng: random.Random) -> None:
        self.server = server
        self.balances = server.memory.balances
        self._memory = server.memory
        self._node = node
        self._rng = rng
        self._shares = LocalShares()
        self._writes: deque[Callable[[], None]] = deque()

    @property
    def healthy(self) -> bool:
        return self.server.is_up

    @property
    def nodes(self) -> int:
        return self.server.nodes

    async def start(self) -> None:
        """It is ready at once."""

    async def stop(self) -> None:
        """It holds no connection."""

    def exchange(self, gate: str, request: SyncRequest, on_reply: OnSyncReply) -> None:
        outage = StoreOutage(self.server.outages, self.server.went_down_at, self.nodes)
        if not self.healthy:
            on_reply(self._shares.exchange(gate, request, outage, virtual_time.now()))
            return

        def receive(reply: SyncReply) -> None:
            self._shares.note_reply(gate, request, reply, outage.number, virtual_time.now())
            on_reply(reply)

        def send_back(reply: SyncReply) -> None:
            self._later(partial(receive, reply))

        sent = self._shares.for_store(gate, request, outage, virtual_time.now())
        self._later(partial(self._memory.exchange, gate, sent, send_back, self._node))

    def forget(self, gate: str) -> None:
        """Other nodes may still be using the gate, so only our share of it goes."""
        self._shares.forget(gate)

    async def reserve(self, reservation: str, claims: list[Claim]) -> None:
        await self._memory.reserve(reservation, claims)
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> None:
        self._later(partial(self._memory.settle, reservation, spent))

    def restore_spend(self, pot: Pot, spent: float) -> None:
        self.balances.restore(pot, spent)

    async def read_balances(self, pots: list[Pot]) -> None:
        """Simulated nodes have the server's own."""

    async def is_first(self, key: str, ttl_seconds: float) -> bool:
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)
        return await self._memory.is_first(key, ttl_seconds)

    async def get(self, keys: list[str]) -> list[bytes | None]:
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)
        return await self._memory.get(keys)

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._write_in_order(partial(self._memory.put, key, value, ttl_seconds))

    put_for_others = put

    def put_in_index(self, index: str, entry: IndexEntry) -> None:
        self._write_in_order(partial(self._memory.put_in_index, index, entry))

    async def read_index(self, index: str) -> list[bytes]:
        await asyncio.sleep(2 * STORE_DELAY_SECONDS)
        return await self._memory.read_index(index)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        for node, listener in self.server.listeners.get(topic, ()):
            if node != self._node:
                self._later(partial(listener, name, value, keep_seconds))

    def subscribe(self, topic: str, listener: Listener) -> None:
        self.server.listeners.setdefault(topic, []).append((self._node, listener))

    def _write_in_order(self, write: Callable[[], None]) -> None:
        """Delays differ, but one node's writes never overtake each other."""
        self._writes.append(write)
        self._later(self._write_oldest)

    def _write_oldest(self) -> None:
        self._writes.popleft()()

    def _later(self, action: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(STORE_DELAY_SECONDS * self._rng.uniform(0.5, 1.5), action)


@asynccontextmanager
async def cluster(
    settings: Mapping[str, object] | config.Config, seed: int, count: int = 1
) -> AsyncIterator[list[Node]]:
    """Running nodes with one config. They keep no ledger and send no traces."""
    parsed = settings if isinstance(settings, config.Config) else config_of(settings)
    clock = virtual_time.clock()
    rng = random.Random(seed)
    server = StoreServer(MemoryStore(clock), count)
    stores: list[Store] = [server.memory]
    if count > 1:
        stores = [DelayedStore(server, f"node-{number}", rng) for number in range(count)]
    new_node = partial(Node, parsed, clock=clock, keeps_ledger=False, traces=False)
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(new_node(store=store, seed=rng.getrandbits(32))) for store in stores]


def config_of(settings: Mapping[str, object]) -> config.Config:
    return _parse(yaml.safe_dump(dict(settings)))


_parse = lru_cache(16)(config.parse)
