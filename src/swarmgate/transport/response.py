"""A reply from another server, whose head has arrived and whose body may still be on its way."""

from abc import ABC, abstractmethod

import aiohttp
from multidict import CIMultiDictProxy

REPLY_BYTES_MAX = 256_000_000  # for a reply that is read whole, and not streamed
HEADER_BYTES_MAX = 65_536  # for one header of a reply
UNPACKED_ENCODINGS = ("gzip", "deflate", "br", "zstd")  # aiohttp unpacks these as it reads, and leaves any other


class ReplyTooLarge(aiohttp.ClientError):
    """A reply that had to be read whole went past its limit."""

    def __init__(self, size_bytes_max: int) -> None:
        super().__init__(f"sent more than {size_bytes_max / 1e6:g} MB in one piece")


class Response(ABC):
    """The status, headers and body of one reply.

    Its connection goes back to the pool by itself once the whole body has arrived. Whoever stops reading before
    that must call `close`.
    """

    __slots__ = ("content", "headers", "location", "status")

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader
    location: str  # The Location that a caller may be given. It is empty until the server's own has been checked.

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").lower()

    @property
    def is_unpacked(self) -> bool:
        """Whether the body is decompressed as it is read, so that its encoding and its length no longer hold."""
        return self.headers.get("content-encoding", "").lower() in UNPACKED_ENCODINGS

    @property
    def ends_by_closing(self) -> bool:
        """Whether only the connection's end marks the body's end. A server that dies then seems to have finished."""
        headers = self.headers
        return "content-length" not in headers and "chunked" not in headers.get("transfer-encoding", "").lower()

    @property
    def was_reset(self) -> bool:
        """Whether a body that ends by closing was cut off by a reset, which aiohttp takes for its end."""
        return False

    @property
    def is_events(self) -> bool:
        """Whether the body is a stream of server-sent events."""
        return self.content_type.startswith("text/event-stream")

    @abstractmethod
    def close(self) -> None:
        """Hang up if the body is still arriving. A body that has arrived whole can still be read afterwards."""

    async def read_chunk(self) -> bytes:
        """The next piece of the body, which is empty at its end. Raises a network error."""
        chunk = await self.content.readany()
        if not chunk and self.was_reset:
            raise aiohttp.ClientPayloadError("The connection was reset.")
        return chunk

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
            if self.was_reset:
                raise aiohttp.ClientPayloadError("The connection was reset.")
        finally:
            self.close()
        return b"".join(chunks)
