"""The official SDKs must get the same text, or fail alike, directly and through the gateway."""

import socket
import struct
from dataclasses import replace

import pytest

from swarmgate.server.models import replies
from tests.differential.routes import HI, ROUTES, TEXT
from tests.differential.wire import Exchange, Run
from tests.support.running import Caller
from tests.transport.raw_server import reply

EXCHANGES = {
    "no type": Exchange(stream=True, content_type=None),
    "wrong type": Exchange(stream=True, content_type="application/json", line_end=b"\r\n"),
    "gzip": Exchange(stream=True, encoding="gzip"),
    "closed": Exchange(stream=True, framing="close", version="1.0"),
}


async def read_chat(caller, prefix, texts):
    client = caller.openai(f"{prefix}/v1", max_retries=0)
    async for chunk in await client.chat.completions.create(model="m", messages=HI, stream=True):
        texts += [choice.delta.content or "" for choice in chunk.choices]


async def read_responses(caller, prefix, texts):
    async for event in await caller.openai(f"{prefix}/v1").responses.create(model="m", input="hi", stream=True):
        texts.append(getattr(event, "delta", ""))


async def read_messages(caller, prefix, texts):
    async for event in await caller.anthropic(prefix).messages.create(
        model="m", messages=HI, max_tokens=9, stream=True
    ):
        texts.append(event.delta.text if event.type == "content_block_delta" else "")


async def read_gemini(caller, prefix, texts):
    async for chunk in await caller.gemini(prefix).models.generate_content_stream(model="m", contents="hi"):
        texts.append(chunk.text or "")


READERS = {"chat": read_chat, "responses": read_responses, "messages": read_messages, "gemini": read_gemini}


async def read_both_ways(stack, gateway, server, name, exchange, route):
    results = []
    for caller, prefix in ((Caller(stack, server.url), ""), (gateway, route.prefix)):
        server.script.append(Run(exchange, route).answer)
        texts = []
        await READERS[name](caller, prefix, texts)
        results.append("".join(texts))
    return results


def up_to_the_text(route):
    last = next(index for index, event in enumerate(route.events) if TEXT.encode() in event)
    return replace(route, events=route.events[: last + 1])


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("exchange", EXCHANGES)
async def test_an_sdk_reads_the_same_text(stack, start, server, name, exchange):
    assert await read_both_ways(stack, await start(), server, name, EXCHANGES[exchange], ROUTES[name]) == [TEXT, TEXT]


@pytest.mark.parametrize("name", READERS)
async def test_a_stream_that_its_server_ends_without_the_last_event_is_an_answer(stack, start, server, name):
    gateway = await start()
    route = up_to_the_text(ROUTES[name])
    assert await read_both_ways(stack, gateway, server, name, Exchange(stream=True), route) == [TEXT, TEXT]
    assert (await gateway.record()).outcome == "ok"


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("length", [b"", b"content-length: 9999\r\n"])
async def test_a_connection_that_closes_in_the_middle_is_never_an_answer(start, server, name, length):
    gateway = await start()
    route = up_to_the_text(ROUTES[name])
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n%s\r\n" % length
    padding = b"\n" if name == "gemini" else b" "  # Google's SDK cannot read a line of spaces.
    server.script.append(reply(head, *route.events, padding, pause_seconds=0.005, then_close=True))
    with pytest.raises(Exception, match="broke off"):
        await READERS[name](gateway, route.prefix, [])
    assert (await gateway.record()).outcome == "broken"


@pytest.mark.parametrize("name", ["chat", "ungated", "tool"])
async def test_a_reset_in_a_body_that_ends_by_closing_reaches_the_caller(start, server, name):
    gateway = await start()
    route = ROUTES[name]
    server.script.append(reply(b'HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n{"half'))
    async with gateway.session.post(gateway.url + route.prefix + route.path, json=route.asked) as response:
        assert await response.content.readany() == b'{"half'
        writer = server.requests[0].writer
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
        with pytest.raises(Exception, match="not completed"):
            await response.read()


async def test_a_padded_error_still_gets_a_fallback_while_nothing_has_been_sent(start, server, monkeypatch):
    monkeypatch.setattr(replies, "BODY_WAIT_SECONDS", 0)
    gateway = await start(
        providers={"openai": {"base_url": server.url, "models": {"m": {"fallbacks": ["openai/spare"]}}}}
    )
    error = b'{"error": {"code": 502, "message": "The model is down."}}'
    failing = reply(b"HTTP/1.1 200 OK\r\n\r\n", b" ", error, pause_seconds=0.01, then_close=True)
    server.script += [failing, Run(Exchange(), ROUTES["chat"]).answer]
    assert (await gateway.chat()).body == ROUTES["chat"].whole
    assert (await gateway.record()).attempts == 2
