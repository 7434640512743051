"""Commands to Valkey or Redis, sent in batches: one round trip at a time, with whatever has gathered meanwhile."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

PREFIX = "swarmgate:1:"  # the format's version: a change to any key or value needs a new one, and a migration
SILENCE_SECONDS = 0.5
CONNECT_SECONDS = 3.0
STORE_ERRORS = (RedisError, RedisClusterException, OSError, TimeoutError)
_SCRIPTS = ("exchange", "budgets", "bus")

Command = tuple[Any, ...]
Done = Callable[[Any], None]  # gets the reply, or FAILED
FAILED = object()

log = logging.getLogger(__name__)


@cache
def _source(name: str) -> str:
    return files(__package__).joinpath("lua", f"{name}.lua").read_text("utf-8")


@cache
def _sha(name: str) -> str:
    return hashlib.sha1(_source(name).encode(), usedforsecurity=False).hexdigest()


def script(name: str, keys: list[str], *arguments: object) -> Command:
    return ("EVALSHA", _sha(name), len(keys), *keys, *arguments)


def open_client(url: str) -> Any:
    scheme, rest = url.split("://", 1)
    kind = redis.RedisCluster if scheme.endswith("+cluster") else redis.Redis
    plain = "rediss" if scheme.removesuffix("+cluster") in ("rediss", "valkeys") else "redis"
    # No retries: a command that is late is answered from this node's own share instead.
    return kind.from_url(f"{plain}://{rest}", retry=Retry(NoBackoff(), 0), socket_timeout=None, protocol=2)


class Pipeline:
    def __init__(self, url: str) -> None:
        self.client = open_client(url)
        self.healthy = False
        self.outages = 0
        self.before_batch: Callable[[], None] = lambda: None  # may add commands, knowing that none is under way
        self._queue: list[tuple[Command, Done | None]] = []
        self._sender: asyncio.Task[None] | None = None
        self._complained = False

    async def connect(self) -> bool:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                for name in _SCRIPTS:
                    await self.client.script_load(_source(name))
        except STORE_ERRORS as error:
            self.failed(error)
            return False
        if self._complained:
            log.info("The store is back.")
        self.healthy, self._complained = True, False
        return True

    async def close(self) -> None:
        if self._sender:
            await self._sender
        await self.client.aclose()

    def send(self, command: Command, done: Done | None = None) -> None:
        if self.healthy:
            self._queue.append((command, done))
            self.wake()
        elif done:
            done(FAILED)

    async def ask(self, command: Command) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self.send(command, lambda value: None if reply.done() else reply.set_result(value))
        return await reply

    def wake(self) -> None:
        self._sender = self._sender or asyncio.create_task(self._send_batches())

    def failed(self, error: BaseException) -> None:
        if not self._complained:
            cause = str(error) or type(error).__name__
            log.warning("The store does not answer (%s). This node works within its share.", cause)
        self.outages += self.healthy
        self.healthy, self._complained = False, True

    async def _send_batches(self) -> None:
        try:
            while True:
                await asyncio.sleep(0)  # calls that arrived together go together
                self.before_batch()
                batch, self._queue = self._queue, []
                if not batch:
                    return
                for (_, done), reply in zip(batch, await self._execute(batch), strict=True):
                    if done:
                        done(reply)
        finally:
            self._sender = None

    async def _execute(self, batch: list[tuple[Command, Done | None]]) -> list[Any]:
        if self.healthy:
            pipeline = self.client.pipeline(transaction=False)
            for command, _ in batch:
                pipeline.execute_command(*command)
            try:
                async with _unless_silent():
                    replies: list[Any] = await pipeline.execute()
                    return replies
            except STORE_ERRORS as error:
                self.failed(error)
        return [FAILED] * len(batch)


@asynccontextmanager
async def _unless_silent() -> AsyncIterator[None]:
    """The last part of the wait is timed afresh, so that a stall of our own loop is not blamed on the store."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(SILENCE_SECONDS / 2, lambda: limit.reschedule(loop.time() + SILENCE_SECONDS / 2))
        try:
            yield
        finally:
            timer.cancel()
