"""What the pollers of tools' and servers' gauges share."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from multidict import CIMultiDict

from swarmgate.dialects.exposition import Unreadable
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, describe

METRICS_BYTES_MAX = 8_000_000
READ_SECONDS = 5.0
CONFIG_CHECK_SECONDS = 1.0

Source = TypeVar("Source")


class NotPublished(Unreadable):
    """The server answered, and not with what was asked for."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered {status}")
        self.status = status


async def keep_readers(
    sources: Callable[[], Collection[Source]], start_reader: Callable[[Source], "asyncio.Task[None]"]
) -> None:
    """Keep a reader running for each source, across reloads, until this is cancelled.

    Each has a task of its own, so that a slow or failing endpoint holds up no other.
    """
    readers: dict[Source, asyncio.Task[None]] = {}
    try:
        while True:
            wanted = sources()
            for source in readers.keys() - wanted:
                readers.pop(source).cancel()
            for source in wanted:
                if source not in readers or readers[source].done():
                    readers[source] = start_reader(source)
            await asyncio.sleep(CONFIG_CHECK_SECONDS)
    finally:
        for reader in readers.values():
            reader.cancel()


async def fetch(connections: Connections, url: str, headers: Mapping[str, str]) -> bytes:
    """A page, within bounds on time and size. Raises Unreadable."""
    try:
        async with asyncio.timeout(READ_SECONDS):
            response = await connections.send("GET", url, CIMultiDict(headers), b"", None, may_repeat=True)
            body = await response.read(METRICS_BYTES_MAX)
    except NETWORK_ERRORS as error:
        _, _, sentence = describe(error, "it")
        raise Unreadable(sentence.removesuffix(".")) from None
    except ValueError:  # Its message may quote a URL that has a key in it.
        raise Unreadable("its URL or key cannot be sent") from None
    if response.status != 200:
        raise NotPublished(response.status)
    return body
