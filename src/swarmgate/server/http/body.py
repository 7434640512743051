"""Reads request bodies, within limits on their size, their time, and the memory that all of them take."""

import asyncio
from collections.abc import Callable

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall, Reason, Refusal

UPLOAD_SECONDS_MAX = 120.0


class BodyReader:
    """Reads the bodies of all of a gateway's requests, and counts the bytes of those that are still arriving."""

    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._arriving_bytes = 0

    async def read(self, request: web.BaseRequest, size_bytes_max: float | None = None) -> bytes:
        """The size limit defaults to the config's. Raises BadCall or Refusal."""
        content = request.content
        size_bytes_max = size_bytes_max or self._config().max_body_megabytes * 1e6
        if (request.content_length or 0) > size_bytes_max:
            raise _too_large(size_bytes_max)
        try:
            # Most bodies arrive together with their headers, and reading them needs no timer.
            if content.is_eof() and "content-encoding" not in request.headers:
                body = content.read_nowait()
                if len(body) > size_bytes_max:
                    raise _too_large(size_bytes_max)
                return body
            expects_continue = request.headers.get("expect", "").lower() == "100-continue"
            if expects_continue and request.transport and request.version >= HttpVersion11:
                # This goes past the request's writer, which would count it as the start of the reply.
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(UPLOAD_SECONDS_MAX):
                return await self._read_in_chunks(request, size_bytes_max)
        except TimeoutError:
            raise BadCall(f"The body did not arrive within {UPLOAD_SECONDS_MAX:.0f} s.", 408) from None
        except (web.RequestPayloadError, HttpProcessingError):
            cause = "The body does not match its Content-Length, Transfer-Encoding or Content-Encoding."
            raise BadCall(cause) from None

    async def _read_in_chunks(self, request: web.BaseRequest, size_bytes_max: float) -> bytes:
        chunks = []
        size_bytes = 0
        arriving_bytes_max = max(size_bytes_max, self._config().queue.max_megabytes * 1e6)
        try:
            while chunk := await request.content.readany():
                chunks.append(chunk)
                size_bytes += len(chunk)
                self._arriving_bytes += len(chunk)
                if size_bytes > size_bytes_max:
                    raise _too_large(size_bytes_max)
                if self._arriving_bytes > arriving_bytes_max:
                    raise Refusal(Reason.QUEUE_FULL, "Too many large bodies are arriving at once. Retry in 1 s.", 1)
        finally:
            self._arriving_bytes -= size_bytes
        return b"".join(chunks)


def _too_large(size_bytes_max: float) -> Refusal:
    return Refusal(Reason.TOO_LARGE, f"The body is larger than the limit of {size_bytes_max / 1e6:g} MB. Send less.")
