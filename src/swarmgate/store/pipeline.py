"""Sends commands to Valkey or Redis in batches.

One batch is under way at a time, and the commands that gather meanwhile make up the next. So a busy node pays for
few round trips, and the store sees its commands in the order in which they were sent.

Gates and budgets wait for their replies with no time limit of their own. They rely on one promise: the callback
of every command is called exactly once, with the store's reply or with FAILED.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from importlib.resources import files
from typing import Any

from swarmgate.store.client import CONNECT_SECONDS, STORE_ERRORS, StoreClient, describe

PREFIX = "swarmgate:1:"  # the format's version: a change to any key or value needs a new one, and a migration
SILENCE_SECONDS = 0.5  # a batch that has no reply after this long begins an outage
UNUSED_KEY = f"{PREFIX}{{bus}}:unused"  # never written; it is on the bus's server in a cluster
# A store may accept a connection and then fail the next batch, again and again. The log tells that as one outage.
STEADY_SECONDS = 1.5
RETURN_SECONDS = 6.0  # how long the other nodes get to come back after an outage, as for a missed heartbeat
_SCRIPTS = ("exchange", "budgets", "bus", "index")

Command = tuple[Any, ...]
OnReply = Callable[[Any], None]  # gets the store's reply, or FAILED
FAILED = object()  # the store gave no reply, so the command may or may not have run

log = logging.getLogger(__name__)


@cache
def _source(name: str) -> str:
    return files(__package__).joinpath("lua", f"{name}.lua").read_text("utf-8")


@cache
def _sha(name: str) -> str:
    return hashlib.sha1(_source(name).encode(), usedforsecurity=False).hexdigest()


def script(name: str, keys: list[str], *arguments: object) -> Command:
    """The command that runs one of the scripts in `lua/`."""
    return ("EVALSHA", _sha(name), len(keys), *keys, *arguments)


class Pipeline:
    """One node's connection to the store: the commands that wait to be sent, and whether the store is answering.

    A batch that fails begins an outage. During an outage every command fails at once, without being sent.
    The outage ends when the pipeline's owner calls `connect` and that succeeds.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.healthy = False
        self.has_been_away = False  # if only at the start
        self.outages = 0  # how many have begun, by which a gate can tell that it has been through one
        self.outage_began_at = time.monotonic()  # of the latest
        self.connected_at = 0.0  # when the latest outage ended
        # This is called while no batch is under way. Commands that it sends join the batch that is about to leave.
        self.before_batch: Callable[[], None] = lambda: None
        self._client = StoreClient(url)
        self._queue: list[tuple[Command, OnReply | None]] = []
        self._sender: asyncio.Task[None] | None = None
        self._outage_logged = False

    @property
    def client(self) -> Any:
        return self._client.redis

    async def connect(self) -> bool:
        """Connect afresh, and return whether we have reached a server that takes writes."""
        # After a failover, the connection that we have still leads to the old primary.
        await self._client.disconnect()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._client.check_writable(UNUSED_KEY)
                for name in _SCRIPTS:  # A store that has restarted lacks them, and so does a promoted replica.
                    await self.client.script_load(_source(name))
        except STORE_ERRORS as error:
            self._begin_outage(describe(error))
            return False
        self.healthy = True
        self.connected_at = time.monotonic()
        return True

    async def check_primary(self) -> None:
        """Begin an outage if the server that we use is no longer the primary, though it may still take writes."""
        if self.healthy and await self._client.primary_has_moved():
            self._begin_outage("the sentinels name a new primary")

    async def close(self) -> None:
        """Send what is still queued, and then disconnect."""
        if self._sender:
            await self._sender
        await self._client.disconnect()

    def send(self, command: Command, done: OnReply | None = None) -> None:
        """Queue a command for the next batch. During an outage, `done` gets FAILED before this returns."""
        if self.healthy:
            self._queue.append((command, done))
            self.wake()
        elif done:
            done(FAILED)

    async def ask(self, command: Command) -> Any:
        """Send a command, and wait for the store's reply or for FAILED."""
        reply = asyncio.get_running_loop().create_future()

        def on_reply(value: Any) -> None:
            if not reply.cancelled():
                reply.set_result(value)

        self.send(command, on_reply)
        return await reply

    def wake(self) -> None:
        """Make sure that `before_batch` is called soon, and that whatever is then queued is sent."""
        if self._sender is None:
            self._sender = asyncio.create_task(self._send_batches())

    def _begin_outage(self, cause: str) -> None:
        self.has_been_away = True
        if not self._outage_logged:
            log.warning("The store does not answer (%s). This node works within its share.", cause)
            self._outage_logged = True
        if self.healthy:
            self.outages += 1
            self.outage_began_at = time.monotonic()
            self.healthy = False

    def _note_success(self) -> None:
        if self._outage_logged and self.healthy and time.monotonic() - self.connected_at >= STEADY_SECONDS:
            log.info("The store is back.")
            self._outage_logged = False

    async def _send_batches(self) -> None:
        try:
            while True:
                await asyncio.sleep(0)  # Calls that arrived together get to add their commands to the same batch.
                batch = self._next_batch()
                if not batch:
                    return
                replies = await self._execute(batch)
                for (_, on_reply), reply in zip(batch, replies, strict=True):
                    try:
                        if on_reply:
                            on_reply(reply)
                    except Exception:
                        log.exception("A reply from the store could not be handled. The other replies go on.")
        finally:
            self._sender = None

    def _next_batch(self) -> list[tuple[Command, OnReply | None]]:
        try:
            self.before_batch()
        except Exception:
            log.exception("A batch for the store could not be completed. It is sent as it is.")
        batch = self._queue
        self._queue = []
        return batch

    async def _execute(self, batch: list[tuple[Command, OnReply | None]]) -> list[Any]:
        """One reply for each command. If anything goes wrong, each of them is FAILED."""
        if not self.healthy:
            return [FAILED] * len(batch)
        try:
            pipeline = self.client.pipeline(transaction=False)
            for command, _ in batch:
                pipeline.execute_command(*command)
            async with _silence_timeout():
                replies: list[Any] = await pipeline.execute(raise_on_error=False)
            # redis-py would raise this error with the command's arguments in its message, which goes to the log.
            if refused := next((reply for reply in replies if isinstance(reply, Exception)), None):
                raise refused
        except Exception as error:
            if not isinstance(error, STORE_ERRORS):
                log.exception("The store's client raised an unexpected error.")
            # Whatever the error, gates that get FAILED spend from their own share. Only after an outage do they
            # tell the store what they spent.
            self._begin_outage(describe(error))
            return [FAILED] * len(batch)
        self._note_success()
        return replies


@asynccontextmanager
async def _silence_timeout() -> AsyncIterator[None]:
    """Raises TimeoutError after SILENCE_SECONDS.

    The second half of the wait is timed from when the first half is seen to end. If our own event loop stalls,
    it then still has time to read a reply that has arrived, and the stall is not blamed on the store.
    """
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        timer = loop.call_later(SILENCE_SECONDS / 2, lambda: limit.reschedule(loop.time() + SILENCE_SECONDS / 2))
        try:
            yield
        finally:
            timer.cancel()
