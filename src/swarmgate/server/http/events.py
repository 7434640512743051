"""Server-sent events of our own making."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from swarmgate.dialects.bodies import encode

KEEP_ALIVE_SECONDS = 3.0  # A2A's client gives up after 5 s of silence
_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-store", "x-accel-buffering": "no"}


@asynccontextmanager
async def event_stream(
    request: web.BaseRequest, headers: Mapping[str, str] | None = None
) -> AsyncIterator[web.StreamResponse]:
    """A reply that has begun, and is kept alive with comments for as long as the block lasts."""
    response = web.StreamResponse(headers={**(headers or {}), **_HEADERS})
    await response.prepare(request)
    beating = asyncio.create_task(_keep_alive(response))
    try:
        yield response
    finally:
        beating.cancel()


def event(data: object, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + encode(data) + b"\n\n"


async def _keep_alive(response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await response.write(b": keep-alive\n\n")
