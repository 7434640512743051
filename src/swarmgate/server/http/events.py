"""Streams of server-sent events that the gateway writes itself, as opposed to those that it relays."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from swarmgate.dialects.bodies import encode

KEEP_ALIVE_SECONDS = 3.0  # The A2A SDK's client gives up after 5 s of silence.
_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-store", "x-accel-buffering": "no"}


@asynccontextmanager
async def event_stream(
    request: web.BaseRequest, headers: Mapping[str, str] | None = None
) -> AsyncIterator[web.StreamResponse]:
    """Begin a streamed response, and keep it alive with comments for as long as the block lasts."""
    response = web.StreamResponse(headers={**(headers or {}), **_HEADERS})
    await response.prepare(request)
    keep_alive = asyncio.create_task(_keep_alive(response))
    try:
        yield response
    finally:
        keep_alive.cancel()


def event(data: object, name: str = "") -> bytes:
    name_line = f"event: {name}\n".encode() if name else b""
    return name_line + b"data: " + encode(data) + b"\n\n"


async def _keep_alive(response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await response.write(b": keep-alive\n\n")
