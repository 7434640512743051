"""The stand-in provider, through the official SDKs."""

import asyncio
import socket
from dataclasses import replace

import aiohttp
import anthropic
import openai
import pytest

from swarmgate.sim.demo.http_provider import serving
from swarmgate.sim.practice.provider import MODELS, practice_app
from tests.support.processes import swarmgate

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
async def url():
    async with serving(practice_app()) as url:
        yield url


@pytest.fixture
async def client(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0) as client:
        yield client


async def test_openais_sdk_gets_the_same_answer_whole_and_streamed(client):
    whole = await client.chat.completions.create(model="small", messages=HELLO)
    async with client.chat.completions.stream(
        model="small", messages=HELLO, stream_options={"include_usage": True}
    ) as stream:
        streamed = await stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.usage == whole.usage
    assert whole.usage.completion_tokens == len(whole.choices[0].message.content.split()) == 20
    assert [model.id async for model in client.models.list()] == ["big", "small"]


async def test_anthropics_sdk_gets_the_same_cut_answer_whole_and_streamed(url):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="any", max_retries=0) as client:
        whole = await client.messages.create(model="small", max_tokens=3, messages=HELLO)
        async with client.messages.stream(model="small", max_tokens=3, messages=HELLO) as stream:
            streamed = await stream.get_final_message()
    for message in (whole, streamed):
        assert message.content[0].text == "No model read"
        assert message.stop_reason == "max_tokens"
        assert message.usage.output_tokens == 3


@pytest.mark.parametrize("model", ["big", "a-name-of-my-own"])
async def test_a_fifth_call_is_refused_until_a_caller_leaves(monkeypatch, client, model):
    monkeypatch.setitem(MODELS, "big", replace(MODELS["big"], first_token_seconds=0, tokens_per_second=0.001))
    async with serving(practice_app()) as url:
        slow = client.with_options(base_url=f"{url}/v1")

        def begin():
            return slow.chat.completions.create(model=model, messages=HELLO, stream=True)

        streams = [await begin() for _ in range(4)]
        with pytest.raises(openai.RateLimitError, match=f"{model} takes 4 calls at once"):
            await begin()
        await streams.pop().close()
        while len(streams) < 4:
            try:
                streams.append(await begin())
            except openai.RateLimitError:
                await asyncio.sleep(0.01)
        for stream in streams:
            await stream.close()


@pytest.mark.parametrize("body", [b"", b"[]", b'{"model": "big"}', b'{"model": "\xff", "messages": []}'])
async def test_a_body_that_is_no_call_gets_400(url, body):
    async with aiohttp.ClientSession() as session, session.post(f"{url}/v1/chat/completions", data=body) as reply:
        assert reply.status == 400
        assert "not a chat call" in (await reply.json())["error"]["message"]


async def test_traffic_says_why_its_calls_failed(url):
    ran = await asyncio.to_thread(swarmgate, "practice", "traffic", "--url", f"{url}/wrong")
    assert ran.stdout.endswith("61 failed with: 404 Not Found\n")


def test_a_port_or_a_url_that_cannot_be_used_gets_a_plain_message():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*taken.getsockname())
        for arguments, message in [
            (["provider", "--port", taken.getsockname()[1]], f"Cannot listen on {address}"),
            (["traffic", "--url", f"http://{address}/v1"], f"Nothing answers at http://{address}/v1."),
            (["traffic", "--url", address], f"--url: {address} is not a URL"),
        ]:
            ran = swarmgate("practice", *arguments)
            assert ran.returncode != 0
            assert ran.stderr.startswith(message), ran.stderr
            assert ran.stderr.count("\n") == 1, ran.stderr
