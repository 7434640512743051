"""Messages between nodes, and the roll of who is there."""

import asyncio
import logging
import time
from collections import defaultdict

from swarmgate.store.base import Listener
from swarmgate.store.pipeline import FAILED, PREFIX, STORE_ERRORS, Command, Pipeline, script

KEPT_MAX = 50_000
_KEYS = [f"{PREFIX}{{bus}}:{name}" for name in ("roll", "stream", "kept")]
_BLOCK_MS = 1000
_CATCH_UP_SECONDS = 600.0  # catching up also clears out what has expired

log = logging.getLogger(__name__)


class Bus:
    def __init__(self, pipeline: Pipeline, node: str) -> None:
        self.nodes = 1
        self._pipeline, self._node = pipeline, node
        self._listeners: dict[str, list[Listener]] = defaultdict(list)
        self._kept: dict[str, tuple[bytes, float, bool]] = {}  # ours: the value, when it expires, whether it went out
        self._position = b"0"
        self._wall_offset = time.time() - time.monotonic()

    def wall(self) -> float:
        """By the store's clock, whatever this machine's says."""
        return time.monotonic() + self._wall_offset

    def subscribe(self, topic: str, listener: Listener) -> None:
        self._listeners[topic].append(listener)

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float) -> None:
        subject = f"{topic}:{name}"
        if keep_seconds:
            self._kept.pop(subject, None)
            self._kept[subject] = value, time.monotonic() + keep_seconds, self._pipeline.healthy
            if len(self._kept) > KEPT_MAX:
                del self._kept[next(iter(self._kept))]
        self._pipeline.send(self._command("publish", subject, value, keep_seconds))

    def leave(self) -> None:
        self._pipeline.send(self._command("leave"))

    async def beat(self) -> None:
        asked_at = time.monotonic()
        if (reply := await self._pipeline.ask(self._command("beat"))) is not FAILED:
            (self.nodes, seconds, microseconds), now = reply, time.monotonic()
            offset = int(seconds) + int(microseconds) / 1e6 - (asked_at + now) / 2
            if abs(offset - self._wall_offset) > now - asked_at:  # a smaller difference may be the round trip's
                self._wall_offset = offset

    async def catch_up(self) -> None:
        """Say again what the store may have lost or missed, and hear all that is kept there."""
        now = time.monotonic()
        self._kept = {subject: kept for subject, kept in self._kept.items() if kept[1] > now}
        for subject, (value, expires_at, went_out) in self._kept.items():
            self._pipeline.send(self._command("restore" if went_out else "publish", subject, value, expires_at - now))
            self._kept[subject] = value, expires_at, True
        if (reply := await self._pipeline.ask(self._command("catch-up"))) is not FAILED:
            self._position = reply[0]
            for subject, value, seconds in reply[1:]:
                if subject.decode() not in self._kept:
                    self._deliver(subject.decode(), value, float(seconds))

    async def listen(self) -> None:
        """Until it is cancelled."""
        caught_up_at = time.monotonic()
        while True:
            try:
                async with asyncio.timeout(3 * _BLOCK_MS / 1000):
                    streams = await self._pipeline.client.xread({_KEYS[1]: self._position}, block=_BLOCK_MS)
            except STORE_ERRORS:
                await asyncio.sleep(0.25)
                continue
            for position, message in streams[0][1] if streams else ():
                self._position = position
                if message[b"node"].decode() != self._node:
                    self._kept.pop(subject := message[b"subject"].decode(), None)
                    self._deliver(subject, message[b"value"], float(message[b"keep"]))
            if time.monotonic() - caught_up_at > _CATCH_UP_SECONDS:
                caught_up_at = time.monotonic()
                await self._pipeline.ask(self._command("catch-up"))

    def _deliver(self, subject: str, value: bytes, seconds: float) -> None:
        topic, _, name = subject.partition(":")
        for listener in self._listeners[topic]:
            try:
                listener(name, value, seconds)
            except Exception:  # one node's odd message must not stop all the others
                log.exception("A message on %s could not be taken in", topic)

    def _command(self, action: str, *arguments: object) -> Command:
        return script("bus", _KEYS, action, self._node, *arguments)
