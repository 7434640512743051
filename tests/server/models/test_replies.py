"""Streams, and how they end."""

import asyncio

import anthropic
import openai
import pytest
from google.genai import errors

from swarmgate.server.models import replies
from tests.support.provider import TEXT, Says, answer, chat, hang, open_stream, sse, streaming
from tests.support.running import HI, until

STREAM = {"model": "m", "messages": HI, "stream": True}


async def test_a_stream_is_relayed_as_it_comes(start, provider):
    provider.hold(after=2)
    stream = await (await start()).openai().chat.completions.create(**STREAM)
    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "Hello"]
    provider.release()
    assert len([chunk async for chunk in stream]) == 4


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_obfuscation": False}])
async def test_usage_is_asked_for_and_hidden_from_a_caller_that_did_not_ask(start, provider, options):
    gateway = await start()
    chunks = [chunk async for chunk in await gateway.openai().chat.completions.create(**STREAM, stream_options=options)]
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    assert provider.seen[0].json["stream_options"] == {**(options or {}), "include_usage": True}
    assert (await gateway.record()).usage.output == 4
    assert len(gateway.records) == 1


async def test_a_provider_that_is_not_to_be_asked_for_usage_gets_the_call_as_it_came(start, provider):
    gateway = await start(provider_settings={"stream_usage": False})
    chunks = [chunk async for chunk in await gateway.openai().chat.completions.create(**STREAM)]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXT
    assert provider.seen[0].json == STREAM
    assert (await gateway.record()).usage.estimated


async def test_a_caller_that_asked_for_usage_gets_it(start):
    stream = await (await start()).openai().chat.completions.create(**STREAM, stream_options={"include_usage": True})
    assert [chunk.usage.prompt_tokens async for chunk in stream if chunk.usage] == [20]


async def test_usage_on_the_last_event_with_content_is_counted_and_the_content_kept(start, provider):
    async def behave(request, seen):
        response = await open_stream(request)
        choices = [{"index": 0, "delta": {"content": "all of it"}, "finish_reason": "stop"}]
        await response.write(sse({"choices": choices, "usage": {"prompt_tokens": 5, "completion_tokens": 3}}))
        return response

    provider.usually, gateway = behave, await start()
    assert b"all of it" in (await gateway.chat(STREAM)).body
    assert (await gateway.record()).usage.output == 3
    assert gateway.records[0].outcome == "ok"


async def test_a_stream_without_usage_is_marked_as_an_estimate(start, provider):
    provider.usually, gateway = answer(Says(words=("word",) * 300, reports_usage=False)), await start()
    await gateway.chat(STREAM)
    usage = (await gateway.record()).usage
    assert usage.estimated
    assert usage.output == pytest.approx(300, rel=0.2)


async def test_text_and_usage_survive_one_byte_at_a_time_with_crlf_and_no_space(start, provider):
    words = ("你好", "世界", "🎉🐝")

    async def behave(request, seen):
        response = await open_stream(request)
        for byte in (
            b"".join(chat(seen, Says(words, input=11, output=7))[1])
            .replace(b"\n", b"\r\n")
            .replace(b"data: ", b"data:")
        ):
            await response.write(bytes([byte]))
            await asyncio.sleep(0)
        return response

    provider.usually, gateway = behave, await start()
    stream = await gateway.openai().chat.completions.create(**STREAM)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "".join(words)
    usage = (await gateway.record()).usage
    assert usage.input == 11
    assert usage.output == 7
    assert usage.estimated is False


async def read_chat(gateway, texts):
    async for chunk in await gateway.openai().chat.completions.create(**STREAM):
        texts.append(chunk.choices[0].delta.content)


async def read_responses(gateway, texts):
    async for event in await gateway.openai().responses.create(model="m", input="hi", stream=True):
        texts.append(getattr(event, "delta", ""))


async def read_messages(gateway, texts):
    async for event in await gateway.anthropic().messages.create(**STREAM, max_tokens=9):
        texts.append(event.delta.text if event.type == "content_block_delta" else "")


async def read_gemini(gateway, texts):
    async for chunk in await gateway.gemini().models.generate_content_stream(model="m", contents="hi"):
        texts.append(chunk.text)


@pytest.mark.parametrize("abruptly", [False, True])
@pytest.mark.parametrize(
    ("read", "raised"),
    [
        (read_chat, openai.APIError),
        (read_responses, openai.APIError),
        (read_messages, anthropic.APIError),
        (read_gemini, errors.APIError),
    ],
)
async def test_a_provider_that_closes_after_three_chunks_makes_the_sdk_raise(start, provider, read, raised, abruptly):
    texts = []

    async def behave(request, seen):
        response = await answer(stop_after=3)(request, seen)
        await response.write(b'data: {"half an ev')
        if abruptly:
            await until(lambda: len(texts) == 3)
            request.transport.abort()
        return response

    provider.usually, gateway = behave, await start()
    with pytest.raises(raised, match="broke off"):
        await read(gateway, texts)
    record = await gateway.record()
    assert "".join(texts)
    assert TEXT.startswith("".join(texts))
    assert record.outcome == "broken"
    assert len(provider.seen) == 1
    assert gateway.running == 0
    assert record.usage.input > 0


async def test_a_stream_that_breaks_after_one_of_two_answers_makes_the_sdk_raise(start, provider):
    chunks = []

    async def breaks(request, seen):
        await until(lambda: len(chunks) == 2)
        request.transport.abort()

    unfinished = sse({"choices": [{"index": 1, "delta": {"content": "Hel"}}]})
    finished = sse({"choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]})
    provider.usually, gateway = streaming(unfinished, finished, then=breaks), await start()
    with pytest.raises(openai.APIError, match="broke off"):
        async for chunk in await gateway.openai().chat.completions.create(**STREAM, n=2):
            chunks.append(chunk)
    assert (await gateway.record()).outcome == "broken"


async def test_a_stream_is_not_held_for_a_fallback_for_longer_than_a_caller_would_bear(start, provider, monkeypatch):
    monkeypatch.setattr(replies, "OPENING_SECONDS_MAX", -1)
    provider.usually = streaming(sse({"type": "response.created", "response": {"id": "resp_1"}}), then=hang)
    own = {"base_url": f"{provider.url}/v1", "models": {"m": {"fallbacks": ["openai/spare"]}}}
    gateway = await start(providers={"openai": own})
    stream = await gateway.openai(timeout=20, max_retries=0).responses.create(model="m", input="hi", stream=True)
    assert (await anext(stream)).type == "response.created"


async def test_a_caller_that_stops_reading_holds_back_the_provider(start, provider):
    written_bytes, stalled = 0, asyncio.Event()

    async def flood(request, seen):
        nonlocal written_bytes
        response, event = await open_stream(request), sse({"choices": [{"delta": {"content": "x" * 50_000}}]})
        while written_bytes < 50_000_000:
            try:
                await asyncio.wait_for(response.write(event), 1)
            except TimeoutError:
                break
            written_bytes += len(event)
        stalled.set()
        return response

    provider.usually, gateway = flood, await start()
    async with gateway.session.post(f"{gateway.url}/openai/v1/chat/completions", json=STREAM):
        await stalled.wait()
    assert written_bytes < 25_000_000  # what is left sits in the kernel's socket buffers
    await until(lambda: not gateway.running)


async def test_a_huge_prompt_that_is_still_arriving_holds_up_nobody(start, provider):
    gateway, go_on = await start(), asyncio.Event()

    async def upload():
        yield b'{"model": "m", "messages": [{"role": "user", "content": "' + b"x" * 5_000_000
        await go_on.wait()
        yield b'"}]}'

    huge = gateway.later(gateway.request("POST", "/openai/v1/chat/completions", data=upload()))
    assert (await gateway.chat(STREAM)).body.endswith(b"[DONE]\n\n")
    assert (await gateway.get("/healthz")).status == 200
    go_on.set()
    assert (await huge).status == 200


async def test_a_stream_of_two_answers_that_its_server_ends_after_one_arrives_as_it_was_sent(start, provider):
    finished = sse({"choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]})
    provider.usually, gateway = streaming(finished), await start()
    assert (await gateway.chat({"stream": True, "n": 2})).body == finished


async def test_a_background_stream_whose_caller_leaves_is_charged_its_cap(start, provider):
    created = {"type": "response.created", "response": {"id": "resp_1", "status": "queued", "background": True}}
    provider.usually, gateway = streaming(sse(created), then=hang), await start()
    asked = {"model": "m", "input": "hi", "background": True, "max_output_tokens": 5000}
    async with await gateway.openai().responses.create(**asked, stream=True) as stream:
        await anext(stream)
    assert (await gateway.record()).usage.output == 5000


async def test_a_broken_stream_of_interactions_raises_as_it_does_directly(start, provider):
    delta = {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Half"}}
    has_half = asyncio.Event()

    async def break_off(request, seen):
        await has_half.wait()
        request.transport.close()

    provider.script.append(streaming(sse(delta, "step.delta"), then=break_off))
    gateway = await start()
    kinds = []
    with pytest.raises(Exception, match=r"(?i)connection"):  # The SDK's class for it is private.
        async for event in await gateway.gemini().interactions.create(model="m", input="hi", stream=True):
            kinds.append(event.event_type)
            has_half.set()
    assert kinds == ["step.delta", "error"]
    assert (await gateway.record()).outcome == "broken"
