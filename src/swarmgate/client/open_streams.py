"""The streams that this program has begun to read and has not closed, so that a worker's block can end without them."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from swarmgate.client.answers import Update
from swarmgate.client.crossing import Crossing
from swarmgate.client.errors import Cancelled


class OpenStream:
    """One stream of updates, for as long as its `with` block lasts."""

    def __init__(self, updates: Crossing[Update]) -> None:
        self._updates = updates
        self._rests_with: tuple[str, object] | None = None  # its agent and its reader, between two steps
        self._was_left = False

    def __enter__(self) -> Self:
        _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.discard(self)

    @contextmanager
    def resting(self, update: Update) -> Iterator[None]:
        """The reader has this update, and has yet to ask for the next. Raises Cancelled."""
        self._rests_with = None if update.answer else (update.agent, _reader())
        try:
            yield
        finally:
            self._rests_with = None
        if self._was_left:
            raise Cancelled(f"The stream was closed when the block of {update.agent} ended. Read it inside the block.")

    def close_if_left(self, agent: str) -> None:
        if self._rests_with == (agent, _reader()):
            self._was_left = True
            self._updates.close()


_open: set[OpenStream] = set()


def close_streams_left(agent: str) -> None:
    """Close the agent's streams that the calling code was reading. It cannot read on while it waits for the agent."""
    for stream in _open.copy():
        stream.close_if_left(agent)


def _reader() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()
