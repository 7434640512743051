"""The other processes of the overhead benchmark: `python -m benchmarks.peers upstream PORT`, or `relay PORT URL`."""

import asyncio
import json
import sys
from functools import cache

import aiohttp
import msgspec
import uvloop
from aiohttp import web

HEAD = {"id": "chatcmpl-1", "created": 1, "model": "m"}
CHUNKS = 500
QUOTA_HEADERS = {
    f"x-ratelimit-{figure}-{unit}": value
    for unit in ("requests", "tokens")
    for figure, value in (("limit", "100000000000"), ("remaining", "99999999999"), ("reset", "1ms"))
}
top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def event(**members):
    return b"data: " + json.dumps({**HEAD, "object": "chat.completion.chunk", **members}).encode() + b"\n\n"


WORD = event(choices=[{"index": 0, "delta": {"content": " word"}, "finish_reason": None}])
STOP = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])


async def upstream(request):
    body = await request.read()
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": CHUNKS, "total_tokens": len(body) // 4 + CHUNKS}
    if len(body) > 10_000 or b'"stream":true' not in body.replace(b" ", b""):
        choice = {"index": 0, "message": {"role": "assistant", "content": "word " * 60}, "finish_reason": "stop"}
        return web.json_response(
            {**HEAD, "object": "chat.completion", "choices": [choice], "usage": usage}, headers=QUOTA_HEADERS
        )
    response = web.StreamResponse(headers={"content-type": "text/event-stream", **QUOTA_HEADERS})
    await response.prepare(request)
    for _ in range(CHUNKS):
        await response.write(WORD)
        await asyncio.sleep(0)
    await response.write(
        STOP + (event(choices=[], usage=usage) if b"include_usage" in body else b"") + b"data: [DONE]\n\n"
    )
    return response


def claude(kind):
    """One answer of Claude's in each of its three framings. Their test kit is loaded only when it is needed."""

    @cache
    def pieces():
        from tests.support import clouds, provider

        says = provider.Says((" word",) * CHUNKS)
        events = clouds.claude(says, "m")[1]
        if kind == "messages":
            return "text/event-stream", [provider.sse(each, each["type"]) for each in events]
        return clouds.EVENT_STREAM, clouds.converse(says)[1] if kind == "converse" else list(map(clouds.chunk, events))

    async def handle(request):
        await request.read()
        content_type, events = pieces()
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(request)
        for each in events:
            await response.write(each)
            await asyncio.sleep(0)
        return response

    return handle


def relay(url):
    """The least that a gateway can do: parse the top level of the JSON, and pass bytes both ways."""
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())

    async def handle(request):
        body = await request.read()
        streams = bytes(top_level(body).get("stream", b"")) == b"true"
        headers = {name: request.headers[name] for name in ("content-type", "authorization")}
        async with session.post(url, data=body, headers=headers) as theirs:
            headers = {"content-type": theirs.headers["content-type"]}
            if not streams:
                return web.Response(body=await theirs.read(), status=theirs.status, headers=headers)
            response = web.StreamResponse(status=theirs.status, headers=headers)
            await response.prepare(request)
            async for chunk in theirs.content.iter_any():
                await response.write(chunk)
            return response

    return handle


async def main(role, port, url=None):
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", upstream if role == "upstream" else relay(url))
    app.router.add_post("/v1/messages", claude("messages"))
    app.router.add_post("/model/{id}/invoke-with-response-stream", claude("invoke"))
    app.router.add_post("/model/{id}/converse-stream", claude("converse"))
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
    await asyncio.sleep(3600)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
