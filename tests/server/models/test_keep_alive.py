"""The clients here are as impatient as the config says, so that no test has to wait for minutes."""

import asyncio
import json

import anthropic
import openai
import pytest
from google.genai.errors import APIError

from tests.support.provider import TEXT, error
from tests.support.running import HI, until

ONE_SLOT = {"limits": {"concurrency": 1}, "pool": "all"}
CLIENTS = {
    "pinged": {"user_agent": "pinged", "hangs_up_seconds": 0.06, "keep_alive": "pings", "final_status": 402},
    "gemini-cli": {"hangs_up_seconds": 0.06},
}
PINGED = {"user-agent": "pinged/1"}
CHAT = "/openai/v1/chat/completions"


@pytest.fixture
async def held(start, provider):
    """A gateway whose every provider has its only slot taken, until `free` is awaited."""
    gateway = await start(ONE_SLOT, clients=CLIENTS, api_key="ours")
    leases = [await gateway.post("/api/leases", {"model": f"{name}/m"}) for name in ("openai", "anthropic", "gemini")]

    async def free():
        for lease in leases:
            await gateway.post(f"/api/leases/{lease.json['id']}/settle")

    gateway.free = free
    return gateway


async def raw_call(gateway, user_agent, version="1.1", stream=True):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
    body = json.dumps({"model": "m", "messages": HI, "stream": stream})
    head = f"POST {CHAT} HTTP/{version}\r\nHost: 127.0.0.1\r\nUser-Agent: {user_agent}\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    gateway._stack.callback(writer.close)
    return reader


async def opened(gateway, api):
    """The text of a stream whose status has arrived. It is read when the result is awaited."""
    if api == "messages":
        client = gateway.anthropic(default_headers=PINGED, max_retries=0)
        events = await client.messages.create(model="m", max_tokens=9, messages=HI, stream=True)
        texts = (each.delta.text async for each in events if each.type == "content_block_delta")
    elif api == "responses":
        client = gateway.openai(default_headers=PINGED, max_retries=0)
        events = await client.responses.create(model="m", input="hi", stream=True)
        texts = (each.delta async for each in events if each.type == "response.output_text.delta")
    else:
        client = gateway.openai(default_headers=PINGED, max_retries=0)
        events = await client.chat.completions.create(model="m", messages=HI, stream=True)
        texts = (each.choices[0].delta.content or "" async for each in events)

    async def read():
        return "".join([text async for text in texts])

    return read


@pytest.mark.parametrize("stream", [True, False])
async def test_interim_replies_are_followed_by_the_real_one_with_all_its_headers(held, stream):
    reader = await raw_call(held, "GeminiCLI/0.72", stream=stream)
    for _ in range(5):
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 102 Processing\r\n\r\n"
    await held.free()
    interim, _, reply = (await reader.read()).partition(b"HTTP/1.1 200 OK")
    assert interim.replace(b"HTTP/1.1 102 Processing\r\n\r\n", b"") == b""
    assert b"x-swarmgate-queued-ms" in reply and b"provider" in reply and b"102 Processing" not in reply


async def test_no_interim_reply_falls_into_a_stream_that_has_begun(start, provider):
    provider.hold(after=2)
    gateway = await start(clients=CLIENTS)
    reader = await raw_call(gateway, "GeminiCLI/0.72")
    await reader.readuntil(b"Hello")
    await asyncio.sleep(0.1)
    provider.release()
    assert b"102 Processing" not in await reader.read()


async def test_a_client_that_is_not_known_hears_nothing_while_it_waits(held):
    unknown = await raw_call(held, "python-httpx/1")
    known = await raw_call(held, "pinged")
    for _ in range(3):
        await known.readuntil(b": waiting")
    await held.free()
    reply = await unknown.read()
    assert reply.startswith(b"HTTP/1.1 200") and b"x-swarmgate-served-by" in reply and b"waiting" not in reply


@pytest.mark.parametrize(("user_agent", "options"), [("GeminiCLI", {"version": "1.0"}), ("pinged", {"stream": False})])
async def test_a_call_that_cannot_be_held_is_refused_before_its_client_hangs_up(held, user_agent, options):
    reply = await (await raw_call(held, user_agent, **options)).read()
    assert b" 429 " in reply.partition(b"\r\n")[0] and b"waited-too-long" in reply


@pytest.mark.parametrize("api", ["messages", "responses", "chat"])
async def test_after_an_early_200_the_sdk_gets_the_whole_answer_and_the_ledger_the_wait(held, api):
    read = await opened(held, api)
    assert held.waiting == 1
    await held.free()
    assert await read() == TEXT
    await until(lambda: len(held.records) == 4)
    (record,) = (each for each in held.records if each.caller.agent == "pinged")
    assert record.queued_seconds > 0.05 and record.served_by and record.usage.output == 4


@pytest.mark.parametrize("api", ["messages", "responses", "chat"])
@pytest.mark.parametrize("failure", ["ours", "the provider's"])
async def test_after_an_early_200_a_failure_makes_the_sdk_raise_with_its_message(held, provider, api, failure):
    provider.usually = error(400, message="The prompt is too long.")
    read = await opened(held, api)
    if failure == "ours":
        held.node.scheduler.drain()
    else:
        await held.free()
    with pytest.raises((anthropic.APIError, openai.APIError), match="Swarmgate" if failure == "ours" else "too long"):
        await read()


@pytest.mark.parametrize("fails", [False, True])
async def test_geminis_sdk_is_held_by_blank_lines_and_raises_for_a_late_failure(held, provider, fails):
    if fails:
        provider.usually = error(400, code=400, message="Too long.")
    client = held.gemini()
    client._api_client._http_options.headers["user-agent"] = "pinged"

    async def read():
        return "".join(
            [each.text async for each in await client.models.generate_content_stream(model="m", contents="hi")]
        )

    reading = held.later(read())
    await until(lambda: held.waiting)
    await asyncio.sleep(0.15)
    await held.free()
    if fails:
        with pytest.raises(APIError, match="Too long"):
            await reading
    else:
        assert await reading == TEXT


async def test_a_call_that_is_bound_to_wait_too_long_gets_a_status_and_no_early_200(start):
    gateway = await start({"limits": {"rpm": 1}}, clients=CLIENTS, queue={"max_wait_seconds": 100})
    await gateway.chat()
    first_lines = []
    for _ in range(4):
        first_lines.append(await (await raw_call(gateway, "pinged")).readline())
    assert first_lines[0].startswith(b"HTTP/1.1 200") and first_lines[-1].startswith(b"HTTP/1.1 429")
