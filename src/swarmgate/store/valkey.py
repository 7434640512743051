"""The store of several nodes, in Valkey or Redis. While that is silent, each node works within its share."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.gate.sync import PeerState, SyncReply, SyncRequest
from swarmgate.store.base import Listener
from swarmgate.store.bus import Bus
from swarmgate.store.memory import MemoryStore
from swarmgate.store.pipeline import FAILED, PREFIX, Command, Pipeline, script
from swarmgate.store.shared_budgets import SharedBudgets
from swarmgate.store.shares import Share

BEAT_SECONDS = 1.0
_RECONNECT_SECONDS = 0.25
UNSENT_NOTES_MAX = 2_000  # the latest of an outage; more would hold up the first batch after it
_NOBODY_WAITS = 99

_encode = msgspec.msgpack.Encoder().encode
_decode_answer = msgspec.msgpack.Decoder(tuple[int, list[float], str, float]).decode
_decode_notice = msgspec.msgpack.Decoder(PeerState).decode


class ValkeyStore:
    shared = True

    def __init__(self, url: str) -> None:
        self._node = secrets.token_hex(6)
        self._pipeline = Pipeline(url)
        self._bus = Bus(self._pipeline, self._node)
        self.clock = Clock(wall=self._bus.wall)
        self._budgets = SharedBudgets(self._pipeline, self._node, self._bus.wall, lambda: self.nodes)
        self._pipeline.before_batch = self._budgets.add_to_batch
        self.accounts = self._budgets.accounts
        self._own_notes = MemoryStore(self.clock)
        self._last: dict[str, tuple[SyncRequest, SyncReply, float]] = {}
        self._outages_seen: dict[str, int] = {}
        self._shares: dict[str, Share] = {}
        self._unsent_notes: deque[Command] = deque(maxlen=UNSENT_NOTES_MAX)
        self._chores: list[asyncio.Task[None]] = []

    @property
    def healthy(self) -> bool:
        return self._pipeline.healthy

    @property
    def nodes(self) -> int:
        return self._bus.nodes

    async def start(self) -> None:
        await self._beat()
        self._chores = [asyncio.create_task(self._keep_beating()), asyncio.create_task(self._bus.listen())]

    async def stop(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores, timeout=2)
        self._bus.leave()
        await self._pipeline.close()

    def exchange(self, gate: str, ask: SyncRequest, hear: Callable[[SyncReply], None]) -> None:
        ceilings = ask.ceilings
        if self.healthy and self._outages_seen.get(gate, 0) != self._pipeline.outages:
            ceilings = self._share(gate).written_back(ask, time.monotonic())
        limits = [
            (limit.name, limit.size, limit.refill_per_second, settled, ceilings.get(limit.name, limit.size))
            for limit, settled in zip(ask.limits, ask.settled, strict=True)
        ]
        rank = _NOBODY_WAITS if ask.rank_behind is None else ask.rank_behind
        packed = _encode((self._node, limits, ask.pause_seconds, ask.wants, rank))
        command = script("exchange", [f"{PREFIX}gate:{gate}"], packed, _encode(ask.notice))
        self._pipeline.send(command, partial(self._heard, gate, ask, hear))

    def forget(self, gate: str) -> None:
        for table in (self._last, self._shares, self._outages_seen):
            table.pop(gate, None)

    async def reserve(self, call: str, claims: list[Claim]) -> None:
        await self._budgets.reserve(call, claims)

    def settle(self, call: str, spent: list[tuple[Pot, float]]) -> None:
        self._budgets.settle(call, spent)

    async def get(self, keys: list[str]) -> list[bytes | None]:
        # One at a time, since a cluster keeps them in different places. They still travel in one batch.
        found: list[Any] = []
        for key in keys[:-1]:
            self._pipeline.send(("GET", f"{PREFIX}note:{key}"), found.append)
        found.append(await self._pipeline.ask(("GET", f"{PREFIX}note:{keys[-1]}")))
        own_notes = await self._own_notes.get(keys)
        return [theirs if isinstance(theirs, bytes) else own for theirs, own in zip(found, own_notes, strict=True)]

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._own_notes.put(key, value, ttl_seconds)
        self.put_for_others(key, value, ttl_seconds)

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._send_note(("SET", f"{PREFIX}note:{key}", value, "PX", max(1, round(ttl_seconds * 1000))))

    def _send_note(self, command: Command) -> None:
        self._pipeline.send(command, lambda reply: self._unsent_notes.append(command) if reply is FAILED else None)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        self._bus.publish(topic, name, value, keep_seconds)

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._bus.subscribe(topic, listener)

    def _heard(self, gate: str, ask: SyncRequest, hear: Callable[[SyncReply], None], reply: Any) -> None:
        now = time.monotonic()
        if reply is FAILED:
            hear(self._share(gate).exchange(ask, now))
            return
        granted, levels, blocked_on, retry_in_seconds = _decode_answer(reply[0])
        notices = {reply[index].decode(): _decode_notice(reply[index + 1]) for index in range(1, len(reply), 2)}
        answer = SyncReply(granted, levels, blocked_on, retry_in_seconds if retry_in_seconds >= 0 else None, notices)
        self._last[gate], self._outages_seen[gate] = (ask, answer, now), self._pipeline.outages
        self._shares.pop(gate, None)
        hear(answer)

    def _share(self, gate: str) -> Share:
        if gate not in self._shares:
            self._shares[gate] = Share(self._last.get(gate), self.nodes, time.monotonic())
        return self._shares[gate]

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS if self.healthy else _RECONNECT_SECONDS)
            await self._beat()

    async def _beat(self) -> None:
        if not self.healthy and await self._pipeline.connect():
            for _ in range(len(self._unsent_notes)):
                self._send_note(self._unsent_notes.popleft())
            await self._bus.catch_up()
        self._budgets.beat()
        await self._bus.beat()
