"""The store of several nodes, in Valkey or Redis. While that does not answer, each node works within its share."""

import asyncio
import logging
import secrets
import time
from collections import deque
from functools import partial
from typing import Any

import msgspec

from swarmgate.background import keep_running
from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.gate.sync import PeerState, SyncReply, SyncRequest
from swarmgate.store.base import Listener, OnSyncReply
from swarmgate.store.bus import Bus
from swarmgate.store.indexes import INDEX_ENTRIES_MAX, IndexEntry
from swarmgate.store.memory import NOTE_TTL_SECONDS_MAX, MemoryStore
from swarmgate.store.pipeline import FAILED, PREFIX, Command, Pipeline, script
from swarmgate.store.shared_budgets import SharedBudgets
from swarmgate.store.shares import LocalShares, StoreOutage

HEARTBEAT_SECONDS = 1.0
UNSENT_NOTES_MAX = 2_000  # The latest of an outage. More would hold up the first batch after it.
_RECONNECT_SECONDS = 0.25
_NOBODY_WAITS = 99  # In place of a rank, since Lua's tables cannot hold nil.

_encode = msgspec.msgpack.Encoder().encode
_decode_reply = msgspec.msgpack.Decoder(tuple[int, list[float], str, float]).decode
_decode_peer = msgspec.msgpack.Decoder(PeerState).decode

log = logging.getLogger(__name__)


class ValkeyStore:
    """Sends each exchange to `lua/exchange.lua`, and keeps this node known to the others."""

    shared = True

    def __init__(self, url: str) -> None:
        self._node = secrets.token_hex(6)
        self._pipeline = Pipeline(url)
        self._bus = Bus(self._pipeline, self._node)
        self.clock = Clock(wall=self._bus.wall)
        self._budgets = SharedBudgets(self._pipeline, self._node, self._bus.wall, lambda: self.nodes)
        self._pipeline.before_batch = self._budgets.add_to_batch
        self.balances = self._budgets.balances
        self._own_notes = MemoryStore(self.clock)
        self._shares = LocalShares()
        self._unsent_notes: deque[Command] = deque(maxlen=UNSENT_NOTES_MAX)
        self._background_tasks: list[asyncio.Task[None]] = []

    @property
    def healthy(self) -> bool:
        return self._pipeline.healthy

    @property
    def nodes(self) -> int:
        return self._bus.nodes

    @property
    def node_lost_at(self) -> float:
        return self._bus.node_lost_at

    @property
    def is_recounting(self) -> bool:
        return self._bus.is_recounting

    @property
    def _outage(self) -> StoreOutage:
        return StoreOutage(self._pipeline.outages, self._pipeline.outage_began_at, self.nodes)

    async def start(self) -> None:
        await self._send_heartbeat()
        self._background_tasks = [
            keep_running("The heartbeat to the store", self._send_heartbeats),
            keep_running("Listening to the other nodes", self._bus.listen),
        ]

    async def stop(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        await asyncio.wait(self._background_tasks, timeout=2)
        self._budgets.report_before_stopping()
        self._bus.leave()
        await self._pipeline.close()

    def exchange(self, gate: str, request: SyncRequest, on_reply: OnSyncReply) -> None:
        sent = self._shares.for_store(gate, request, self._outage, time.monotonic()) if self.healthy else request
        command = exchange_command(gate, self._node, sent, sent.ceilings)
        self._pipeline.send(command, partial(self._on_exchange_reply, gate, request, on_reply))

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
        command = ("SET", f"{PREFIX}note:{key}", b"", "PX", max(1, round(ttl_seconds * 1000)), "NX")
        reply = await self._pipeline.ask(command)
        if reply is FAILED:
            self._unsent_notes.append(command)
        return reply is not None

    async def get(self, keys: list[str]) -> list[bytes | None]:
        # They are read one by one, since a cluster keeps them in different places. They still travel in one batch.
        found: list[Any] = []
        for key in keys[:-1]:
            self._pipeline.send(("GET", f"{PREFIX}note:{key}"), found.append)
        found.append(await self._pipeline.ask(("GET", f"{PREFIX}note:{keys[-1]}")))
        own_notes = await self._own_notes.get(keys)
        return [stored if isinstance(stored, bytes) else own for stored, own in zip(found, own_notes, strict=True)]

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._own_notes.put(key, value, ttl_seconds)
        self.put_for_others(key, value, ttl_seconds)

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._send_note(("SET", f"{PREFIX}note:{key}", value, "PX", max(1, round(ttl_seconds * 1000))))

    def put_in_index(self, index: str, entry: IndexEntry) -> None:
        self._own_notes.put_in_index(index, entry)
        ttl_ms = round(NOTE_TTL_SECONDS_MAX * 1000)
        self._send_note(script("index", _index_keys(index), *entry, INDEX_ENTRIES_MAX, ttl_ms))

    async def read_index(self, index: str) -> list[bytes]:
        values_key, _ = _index_keys(index)
        values = await self._pipeline.ask(("HVALS", values_key))
        return await self._own_notes.read_index(index) if values is FAILED else list(values)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        self._bus.publish(topic, name, value, keep_seconds)

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._bus.subscribe(topic, listener)

    def _send_note(self, command: Command) -> None:
        def keep_if_unsent(reply: Any) -> None:
            if reply is FAILED:
                self._unsent_notes.append(command)

        self._pipeline.send(command, keep_if_unsent)

    def _on_exchange_reply(self, gate: str, request: SyncRequest, on_reply: OnSyncReply, raw_reply: Any) -> None:
        """The gate begins no other exchange until it has a reply, so it gets one whatever the store has sent."""
        now = time.monotonic()
        reply = None
        if raw_reply is not FAILED:
            try:
                reply = read_exchange_reply(raw_reply)
            except Exception:
                log.exception("The store's reply about %s could not be read. This node answers from its share.", gate)
        if reply is None:
            reply = self._shares.exchange(gate, request, self._outage, now)
        else:
            self._shares.note_reply(gate, request, reply, self._pipeline.outages, now)
        on_reply(reply)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS if self.healthy else _RECONNECT_SECONDS)
            await self._send_heartbeat()
            await self._pipeline.check_primary()

    async def _send_heartbeat(self) -> None:
        if not self.healthy and await self._pipeline.connect():
            for _ in range(len(self._unsent_notes)):
                self._send_note(self._unsent_notes.popleft())
            await self._bus.catch_up()
        self._budgets.renew()
        await self._bus.beat()


def _index_keys(index: str) -> list[str]:
    """The braces keep both keys on one server of a cluster."""
    return [f"{PREFIX}index:{{{index}}}:values", f"{PREFIX}index:{{{index}}}:ranks"]


def exchange_command(gate: str, node: str, request: SyncRequest, ceilings: dict[str, float]) -> Command:
    limits = [
        (limit.name, limit.size, limit.refill_per_second, settled, ceilings.get(limit.name, limit.size))
        for limit, settled in zip(request.limits, request.settled, strict=True)
    ]
    next_rank = _NOBODY_WAITS if request.next_rank is None else request.next_rank
    packed = _encode((node, limits, request.grant_requests, next_rank))
    return script("exchange", [f"{PREFIX}gate:{gate}"], packed, _encode(request.own_state))


def read_exchange_reply(raw_reply: list[bytes]) -> SyncReply:
    """The script returns its own packed reply, and then each other node's name and state."""
    packed, *names_and_states = raw_reply
    granted, levels, blocked_on, retry_in_seconds = _decode_reply(packed)
    pairs = zip(names_and_states[::2], names_and_states[1::2], strict=True)
    peers = {name.decode(): _decode_peer(state) for name, state in pairs}
    return SyncReply(granted, levels, blocked_on, retry_in_seconds if retry_in_seconds >= 0 else None, peers)
