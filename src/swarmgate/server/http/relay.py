"""Passes a provider's or a tool's response back to the caller as it arrives, without parsing it."""

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.server.http.outbound import SANDBOX_HEADERS
from swarmgate.transport.connections import NETWORK_ERRORS, Response


async def relay(
    request: web.BaseRequest, response: Response, headers: CIMultiDict[str]
) -> tuple[web.StreamResponse, bool]:
    """Return the caller's response, and whether it is complete. Raises ConnectionError if the caller has left."""
    headers.update(SANDBOX_HEADERS)
    content = response.content
    # A compressed body is decompressed as we read it, so its Content-Length no longer holds.
    is_uncompressed = "content-encoding" not in response.headers
    if is_uncompressed and content.is_eof() and not content.exception() and request.method != "HEAD":
        response.close()
        return web.Response(status=response.status, headers=headers, body=content.read_nowait()), True
    reply = web.StreamResponse(status=response.status, headers=headers)
    length = response.headers.get("content-length", "")
    if is_uncompressed and length.isdigit():
        reply.content_length = int(length)
    try:
        await reply.prepare(request)
        while True:
            try:
                chunk = await content.readany()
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
