"""Carries an agent's replies from a delegation's coroutine to the caller, who may leave at any time."""

import asyncio

from swarmgate.dialects.bodies import Json

_BUFFERED_REPLIES_MAX = 8


class ReplyChannel:
    """A bounded queue, so a slow caller slows the reading of the agent. Once the caller has left, it drops all."""

    def __init__(self) -> None:
        self.has_receiver = True
        self._queue: asyncio.Queue[Json | Exception | None] = asyncio.Queue(_BUFFERED_REPLIES_MAX)

    async def send(self, reply: Json | Exception | None) -> None:
        """Send a reply, an error for `receive` to raise, or None to say that no more replies will come."""
        if self.has_receiver:
            await self._queue.put(reply)

    def end_nowait(self) -> None:
        """Say that no more replies will come, if there is room. This is for a sender that may be being cancelled."""
        if self.has_receiver and not self._queue.full():
            self._queue.put_nowait(None)

    async def receive(self) -> Json | None:
        """The next reply, or None after the last."""
        reply = await self._queue.get()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop_receiving(self) -> None:
        self.has_receiver = False
        while not self._queue.empty():  # This wakes a sender that is waiting for room.
            self._queue.get_nowait()
