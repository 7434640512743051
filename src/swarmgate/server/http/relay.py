"""Passes a reply back as it comes, unread."""

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.server.http.outbound import INERT
from swarmgate.transport.connections import NETWORK_ERRORS, Response


async def relay(
    request: web.BaseRequest, response: Response, headers: CIMultiDict[str]
) -> tuple[web.StreamResponse, bool]:
    """Also returns whether the other side finished. It raises ConnectionError if the caller has left."""
    headers.update(INERT)
    content, is_as_sent = response.content, "content-encoding" not in response.headers
    if is_as_sent and content.is_eof() and not content.exception() and request.method != "HEAD":
        response.close()
        return web.Response(status=response.status, headers=headers, body=content.read_nowait()), True
    reply = web.StreamResponse(status=response.status, headers=headers)
    if is_as_sent and (length := response.headers.get("content-length", "")).isdigit():
        reply.content_length = int(length)
    try:
        await reply.prepare(request)
        while True:
            try:
                chunk = await content.readany()
            except NETWORK_ERRORS:
                break_off(request)
                return reply, False
            if not chunk:
                return reply, True
            await reply.write(chunk)
    except BaseException:
        break_off(request)
        raise
    finally:
        response.close()


def break_off(request: web.BaseRequest) -> None:
    """A clean end would pass off half an answer as a whole one."""
    if request.transport:
        request.transport.close()
