"""Passes a provider's or a tool's response back to the caller as it arrives, without parsing it."""

from collections.abc import Awaitable, Callable

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from swarmgate.server.http.outbound import SANDBOX_HEADERS
from swarmgate.transport.connections import NETWORK_ERRORS, Response

# It sends a reply's status line and headers, and returns the response to which the body is then written.
Begin = Callable[[web.BaseRequest, web.StreamResponse], Awaitable[web.StreamResponse]]

# These have no headers, because a browser would load a 103's links on behalf of the gateway's origin.
_INTERIM_REPLIES = {102: b"HTTP/1.1 102 Processing\r\n\r\n", 103: b"HTTP/1.1 103 Early Hints\r\n\r\n"}


def pass_interim(request: web.BaseRequest, status: int) -> None:
    """A server sends interim replies to keep its caller's read time-out from firing, so the caller needs them too."""
    transport = request.transport
    has_begun = request.writer.output_size > 0
    # A caller that has not read the last one needs no other, and they would pile up in memory.
    if transport and not has_begun and request.version >= HttpVersion11 and not transport.get_write_buffer_size():
        transport.write(_INTERIM_REPLIES.get(status, b""))


async def _prepare(request: web.BaseRequest, reply: web.StreamResponse) -> web.StreamResponse:
    await reply.prepare(request)
    return reply


async def relay(
    request: web.BaseRequest, response: Response, headers: CIMultiDict[str], begin: Begin = _prepare
) -> tuple[web.StreamResponse, bool]:
    """Return the caller's response, and whether it is complete. Raises ConnectionError if the caller has left."""
    headers.update(SANDBOX_HEADERS)
    content = response.content
    is_as_sent = not response.is_unpacked
    has_arrived = content.is_eof() and not content.exception() and not response.was_reset
    if is_as_sent and has_arrived and request.method != "HEAD":
        response.close()
        return web.Response(status=response.status, headers=headers, body=content.read_nowait()), True
    reply = web.StreamResponse(status=response.status, headers=headers)
    length = response.headers.get("content-length", "")
    if is_as_sent and length.isdigit():
        reply.content_length = int(length)
    try:
        reply = await begin(request, reply)
        while True:
            try:
                chunk = await response.read_chunk()
            except NETWORK_ERRORS:
                abort_response(request)
                return reply, False
            if not chunk:
                return reply, True
            await reply.write(chunk)
    except BaseException:
        abort_response(request)
        raise
    finally:
        response.close()


def abort_response(request: web.BaseRequest) -> None:
    """Close the caller's connection, because a clean end would make half a reply look like a whole one."""
    if request.transport:
        request.transport.close()
