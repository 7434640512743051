"""One node's way to a failing store. Its batches, its budgets and its shares are the ones that Valkey's store uses."""

import asyncio
import math
import random
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.store_server import DELAY_SECONDS, FailingServer
from swarmgate.store.base import Listener, OnSyncReply
from swarmgate.store.indexes import IndexEntry
from swarmgate.store.memory import MemoryStore
from swarmgate.store.pipeline import FAILED, SILENCE_SECONDS, Command, OnReply, Pipeline
from swarmgate.store.shared_budgets import SharedBudgets
from swarmgate.store.shares import LocalShares, StoreOutage
from swarmgate.store.valkey import HEARTBEAT_SECONDS

_RECONNECT_SECONDS = 0.25


class _SimulatedPipeline(Pipeline):
    """A command is one of those about budgets, or else a function to run at the server."""

    def __init__(self, server: FailingServer, rng: random.Random) -> None:
        super().__init__("redis://127.0.0.1:9")  # It never connects.
        self.outage_began_at = virtual_time.now()
        self._server = server
        self._rng = rng
        self._restarts_seen = 0

    async def connect(self) -> bool:
        await self._cross_network()
        self._restarts_seen = self._server.restarts
        self.healthy = self._server.is_up
        return self.healthy

    async def _execute(self, batch: list[tuple[Command, OnReply | None]]) -> list[Any]:
        if self.healthy:
            await self._cross_network()
            replies = [await self._run(command) for command, _ in batch] if self._is_connected else []
            await self._cross_network()
            if replies and self._is_connected:
                return replies
            if self._server.is_silent:
                await asyncio.sleep(SILENCE_SECONDS)
            self._begin_outage("it is simulated")
            self.outage_began_at = virtual_time.now()
        return [FAILED] * len(batch)

    @property
    def _is_connected(self) -> bool:
        return self._server.is_up and self._restarts_seen == self._server.restarts

    async def _run(self, command: Command) -> Any:
        match command:
            case ("EVALSHA", _, key_count, *rest):
                request = rest[key_count] if len(rest) > key_count else None
                return self._server.pots.run(rest[:key_count], request, virtual_time.now())
            case ("GET", _):
                return None
        reply = command[0]()
        return await reply if asyncio.iscoroutine(reply) else reply

    async def _cross_network(self) -> None:
        await asyncio.sleep(DELAY_SECONDS * self._rng.uniform(0.5, 1.5))


class StoreLink:
    """Each node finds out by itself that the store is away, or back. A message that is sent meanwhile is lost."""

    shared = True
    node_lost_at = -math.inf
    is_recounting = False

    def __init__(self, server: FailingServer, node: str, clock: Clock, rng: random.Random) -> None:
        self.nodes = server.nodes
        self._server = server
        self._node = node
        self._rng = rng
        self._pipeline = _SimulatedPipeline(server, rng)
        self._budgets = SharedBudgets(self._pipeline, node, clock.wall, lambda: self.nodes)
        self._pipeline.before_batch = self._budgets.add_to_batch
        self.balances = self._budgets.balances
        self._shares = LocalShares()
        self._own_notes = MemoryStore(clock)
        self._unsent_notes: list[Callable[[], None]] = []
        self._listeners: dict[str, list[Listener]] = defaultdict(list)
        server.receivers[node] = self._receive

    @property
    def healthy(self) -> bool:
        return self._pipeline.healthy

    @property
    def _outage(self) -> StoreOutage:
        return StoreOutage(self._pipeline.outages, self._pipeline.outage_began_at, self.nodes)

    async def start(self) -> None:
        await self._pipeline.connect()
        self._heartbeats = asyncio.create_task(self._send_heartbeats())

    async def stop(self) -> None:
        self._heartbeats.cancel()
        await self._pipeline.close()

    def exchange(self, gate: str, request: SyncRequest, on_reply: OnSyncReply) -> None:
        sent = self._shares.for_store(gate, request, self._outage, virtual_time.now()) if self.healthy else request

        def run_at_server() -> SyncReply:
            replies: list[SyncReply] = []
            self._server.memory.exchange(gate, sent, replies.append, self._node)
            return replies[0]

        def receive(reply: Any) -> None:
            if reply is FAILED:
                reply = self._shares.exchange(gate, request, self._outage, virtual_time.now())
            else:
                self._shares.note_reply(gate, request, reply, self._pipeline.outages, virtual_time.now())
            on_reply(reply)

        self._pipeline.send((run_at_server,), receive)

    def forget(self, gate: str) -> None:
        self._shares.forget(gate)

    async def reserve(self, reservation: str, claims: list[Claim]) -> None:
        await self._budgets.reserve(reservation, claims)

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> None:
        self._budgets.settle(reservation, spent)

    def restore_spend(self, pot: Pot, spent: float) -> None:
        self._budgets.restore(pot, spent)

    async def read_balances(self, pots: list[Pot]) -> None:
        await self._budgets.read(pots)

    async def is_first(self, key: str, ttl_seconds: float) -> bool:
        return bool(await self._pipeline.ask((lambda: self._server.memory.is_first(key, ttl_seconds),)))

    async def get(self, keys: list[str]) -> list[bytes | None]:
        found = await self._pipeline.ask((lambda: self._server.memory.get(keys),))
        own_notes = await self._own_notes.get(keys)
        if found is FAILED:
            return own_notes
        return [own if stored is None else stored for stored, own in zip(found, own_notes, strict=True)]

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._own_notes.put(key, value, ttl_seconds)
        self.put_for_others(key, value, ttl_seconds)

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._send_note(lambda: self._server.memory.put(key, value, ttl_seconds))

    def put_in_index(self, index: str, entry: IndexEntry) -> None:
        self._own_notes.put_in_index(index, entry)
        self._send_note(lambda: self._server.memory.put_in_index(index, entry))

    async def read_index(self, index: str) -> list[bytes]:
        values = await self._pipeline.ask((lambda: self._server.memory.read_index(index),))
        return await self._own_notes.read_index(index) if values is FAILED else list(values)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        def run_at_server() -> None:
            for node, receive in self._server.receivers.items():
                if node != self._node:
                    deliver = partial(receive, topic, name, value, keep_seconds)
                    asyncio.get_running_loop().call_later(DELAY_SECONDS, deliver)

        self._pipeline.send((run_at_server,))

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._listeners[topic].append(listener)

    def _receive(self, topic: str, name: str, value: bytes, keep_seconds: float) -> None:
        for listener in self._listeners[topic]:
            listener(name, value, keep_seconds)

    def _send_note(self, write: Callable[[], None]) -> None:
        def keep_if_unsent(reply: Any) -> None:
            if reply is FAILED:
                self._unsent_notes.append(write)

        self._pipeline.send((write,), keep_if_unsent)

    async def _send_heartbeats(self) -> None:
        await asyncio.sleep(self._rng.random())  # Nodes do not beat in step.
        while True:
            if not self.healthy and await self._pipeline.connect():
                unsent, self._unsent_notes = self._unsent_notes, []
                for write in unsent:
                    self._send_note(write)
            self._budgets.renew()
            await self._pipeline.ask((lambda: None,))
            await asyncio.sleep(HEARTBEAT_SECONDS if self.healthy else _RECONNECT_SECONDS)
