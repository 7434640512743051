"""A reply from another server, whose head has arrived and whose body may still be on its way."""

from abc import ABC, abstractmethod

import aiohttp
from multidict import CIMultiDictProxy

REPLY_BYTES_MAX = 256_000_000  # for a reply that is read whole, and not streamed


class ReplyTooLarge(aiohttp.ClientError):
    """A reply that had to be read whole went past its limit."""

    def __init__(self, size_bytes_max: int) -> None:
        super().__init__(f"sent more than {size_bytes_max / 1e6:g} MB in one piece")


class Response(ABC):
    """The status, headers and body of one reply.

    Its connection goes back to the pool by itself once the whole body has arrived. Whoever stops reading before
    that must call `close`.
    """

    __slots__ = ("content", "headers", "status")

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader

    @property
    def is_events(self) -> bool:
        """Whether the body is a stream of server-sent events."""
        return self.headers.get("content-type", "").startswith("text/event-stream")

    @abstractmethod
    def close(self) -> None:
        """Hang up if the body is still arriving. A body that has arrived whole can still be read afterwards."""

    async def read(self, size_bytes_max: int = REPLY_BYTES_MAX) -> bytes:
        """Read the whole body, and close. Raises ReplyTooLarge, or another network error."""
        content = self.content
        chunks = []
        size_bytes = 0
        try:
            while not content.at_eof():
                chunk = await content.readany()
                size_bytes += len(chunk)
                if size_bytes > size_bytes_max:
                    raise ReplyTooLarge(size_bytes_max)
                chunks.append(chunk)
        finally:
            self.close()
        return b"".join(chunks)
