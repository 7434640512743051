"""Messages between nodes, and the count of the nodes that are alive. `lua/bus.lua` is the store's side of this.

A message has a subject, `topic:name`, and goes to every other node through one stream. A message can also be kept
for a time. The store then holds the latest one of each subject, so that a node that starts later, or that has been
through an outage, can catch up. A node remembers the kept messages that it published, in case the store loses them.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from swarmgate.store.base import Listener
from swarmgate.store.client import STORE_ERRORS, StoreClient
from swarmgate.store.pipeline import FAILED, PREFIX, RETURN_SECONDS, UNUSED_KEY, Command, Pipeline, script

KEPT_MAX = 50_000
_NODES_KEY = f"{PREFIX}{{bus}}:roll"
_STREAM_KEY = f"{PREFIX}{{bus}}:stream"
_KEPT_KEY = f"{PREFIX}{{bus}}:kept"
_KEYS = [_NODES_KEY, _STREAM_KEY, _KEPT_KEY]
_BLOCK_MS = 1000  # how long one read of the stream waits for a message
_READ_TIMEOUT_SECONDS = 3 * _BLOCK_MS / 1000
_READ_RETRY_SECONDS = 0.25
_CLEAN_UP_SECONDS = 600.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _KeptMessage:
    """A kept message that this node published."""

    value: bytes
    expires_at: float  # by `time.monotonic`
    entry_id: bytes | None = None  # its id in the stream; None until the store has confirmed it

    def note_reply(self, reply: Any) -> None:
        if isinstance(reply, bytes):
            self.entry_id = reply


class Bus:
    """One node's end of the bus: its listeners, its place in the stream, and its reading of the store's clock."""

    def __init__(self, pipeline: Pipeline, node: str) -> None:
        self.nodes = 1  # how many were alive at the last heartbeat, this one included
        self.node_lost_at = -math.inf  # when a node was last seen to drop out of that count
        self._nodes_before_outage = 1
        self._pipeline = pipeline
        self._node = node
        self._listeners: dict[str, list[Listener]] = defaultdict(list)  # by topic
        self._kept: dict[str, _KeptMessage] = {}  # by subject, the oldest first
        self._position = b"0"  # the id of the last entry that was read from the stream
        self._wall_offset = time.time() - time.monotonic()
        self._cleaned_up_at = time.monotonic()

    @property
    def is_recounting(self) -> bool:
        """No heartbeat reaches a store that is away, so the first node to come back to it finds itself alone."""
        return self._pipeline.has_been_away and time.monotonic() < self._pipeline.connected_at + RETURN_SECONDS

    def wall(self) -> float:
        """Seconds since the epoch by the store's clock, so that nodes agree even if their own clocks do not."""
        return time.monotonic() + self._wall_offset

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._listeners[topic].append(listener)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float) -> None:
        """Send a message to the other nodes. With `keep_seconds` of 0, only those that are listening get it."""
        subject = f"{topic}:{name}"
        on_reply = None
        if keep_seconds:
            message = _KeptMessage(value, time.monotonic() + keep_seconds)
            on_reply = message.note_reply
            self._kept.pop(subject, None)
            self._kept[subject] = message
            if len(self._kept) > KEPT_MAX:
                del self._kept[next(iter(self._kept))]
        self._pipeline.send(self._command("publish", subject, value, keep_seconds), on_reply)

    def leave(self) -> None:
        """Stop being counted at once, and not only when our heartbeats are missed."""
        self._pipeline.send(self._command("leave"))

    async def beat(self) -> None:
        """Send a heartbeat. The reply gives the number of nodes and the store's time."""
        sent_at = time.monotonic()
        reply = await self._pipeline.ask(self._command("beat"))
        if reply is FAILED:
            return
        answered_at = time.monotonic()
        nodes, seconds, microseconds, fallen_silent = reply
        if fallen_silent:  # A node that has just started has no earlier count to compare with.
            self.node_lost_at = answered_at
        self._note_count(nodes, answered_at)
        offset = int(seconds) + int(microseconds) / 1e6 - (sent_at + answered_at) / 2
        # The store read its clock at some point in the round trip, so a smaller difference may be only noise.
        if abs(offset - self._wall_offset) > answered_at - sent_at:
            self._wall_offset = offset

    async def catch_up(self) -> None:
        """Send our kept messages again, and deliver those of other nodes. Call this after each connection."""
        self._nodes_before_outage = self.nodes
        self._resend_kept()
        reply = await self._pipeline.ask(self._command("catch-up"))
        if reply is FAILED:
            return
        self._position = reply[0]
        for message in reply[1:]:
            self._receive_kept(message)

    async def listen(self) -> None:
        """Deliver other nodes' messages as they come, until this is cancelled."""
        client = StoreClient(self._pipeline.url)  # A read blocks its connection, so it cannot share the pipeline's.
        while True:
            try:
                with suppress(*STORE_ERRORS):
                    await self._read_until_pipeline_reconnects(client)
            finally:
                await client.disconnect()
            await asyncio.sleep(_READ_RETRY_SECONDS)

    def _note_count(self, nodes: int, now: float) -> None:
        # A node that took itself to be alone would ask no other about a score or a key, and would take every limit
        # whole in the next outage.
        if self.is_recounting:
            nodes = max(nodes, self._nodes_before_outage)
        if nodes < self.nodes:
            self.node_lost_at = now
        self.nodes = nodes

    async def _read_until_pipeline_reconnects(self, client: StoreClient) -> None:
        connected_at = self._pipeline.connected_at
        while True:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                streams = await client.redis.xread({_STREAM_KEY: self._position}, block=_BLOCK_MS)
                if not streams:  # A replica that was left behind by a failover would be silent for ever.
                    await client.check_writable(UNUSED_KEY)
            if self._pipeline.connected_at != connected_at:
                return  # These entries may be the old primary's, whose ids mean nothing on the new one.
            for _, entries in streams or ():
                for position, fields in entries:
                    self._position = position
                    self._receive_from_stream(fields)
            if time.monotonic() - self._cleaned_up_at > _CLEAN_UP_SECONDS:
                self._cleaned_up_at = time.monotonic()
                # The reply is not needed. We ask because the script deletes expired messages as it goes.
                await self._pipeline.ask(self._command("catch-up"))

    def _resend_kept(self) -> None:
        now = time.monotonic()
        self._kept = {subject: message for subject, message in self._kept.items() if message.expires_at > now}
        for subject, message in self._kept.items():
            arguments = (subject, message.value, message.expires_at - now)
            if message.entry_id is None:
                command = self._command("publish", *arguments)
            else:  # Another node may have replaced a message that the store once had.
                command = self._command("restore", *arguments, message.entry_id)
            self._pipeline.send(command, message.note_reply)

    def _receive_kept(self, message: list[bytes]) -> None:
        try:
            raw_subject, value, raw_seconds = message
            subject = raw_subject.decode()
            seconds_left = float(raw_seconds)
        except ValueError:
            log.warning("The store kept a malformed message, %.200r, which is skipped.", message[0])
            return
        if subject not in self._kept:
            self._deliver(subject, value, seconds_left)

    def _receive_from_stream(self, fields: dict[bytes, bytes]) -> None:
        try:
            if fields[b"node"].decode() == self._node:
                return
            subject = fields[b"subject"].decode()
            value = fields[b"value"]
            keep_seconds = float(fields[b"keep"])
        except (KeyError, ValueError):
            log.warning("The store's stream has a malformed message at %s, which is skipped.", self._position.decode())
            return
        self._kept.pop(subject, None)  # This message replaces ours, so we must not send ours again.
        self._deliver(subject, value, keep_seconds)

    def _deliver(self, subject: str, value: bytes, seconds_left: float) -> None:
        topic, _, name = subject.partition(":")
        for listener in self._listeners.get(topic, ()):
            try:
                listener(name, value, seconds_left)
            except Exception:  # One node's odd message must not stop this node from getting later ones.
                log.exception("A message on %s could not be taken in", topic)

    def _command(self, action: str, *arguments: object) -> Command:
        return script("bus", _KEYS, action, self._node, *arguments)
