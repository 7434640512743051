import asyncio
from functools import partial

import pytest

from tests.support.provider import TEXT, Says, answer, error, replying, sse, streaming
from tests.support.running import HI, ours, until

PRICE = {"input": 10, "output": 10, "tiers": {"flex": 0.5}}
FLEX_FOR_TRIVIAL = {"price": PRICE, "steps": {"trivial": [{"service_tier": "flex"}]}}
NO_ROOM = {"code": "resource_unavailable"}


@pytest.fixture
def start(start, provider):
    """Anthropic has no flex tier, and a config that says otherwise is refused."""
    return partial(start, providers={"anthropic": {"base_url": provider.url}})


def tiers_seen(provider):
    return [seen.json.get("service_tier") for seen in provider.seen]


def flex_does(behaviour):
    return lambda request, seen: (behaviour if seen.json.get("service_tier") == "flex" else answer())(request, seen)


async def test_trivial_work_goes_to_flex_on_the_same_model_and_the_rest_is_left_alone(start, provider):
    provider.usually = answer(Says(input=900, output=100))
    gateway = await start(FLEX_FOR_TRIVIAL)
    client = gateway.openai(default_headers=ours(priority="trivial"))
    assert (await client.chat.completions.create(model="m", messages=HI)).choices[0].message.content == TEXT
    assert (await client.responses.create(model="m", input="hi")).output_text == TEXT
    await gateway.chat()
    assert tiers_seen(provider) == ["flex", "flex", None]
    await gateway.record(3)
    assert [record.dollars for record in gateway.records] == pytest.approx([0.005, 0.005, 0.01])
    assert [record.dollars_saved for record in gateway.records] == pytest.approx([0.005, 0.005, 0])


async def test_gemini_is_asked_for_flex_in_its_own_words(start, provider):
    gateway = await start(FLEX_FOR_TRIVIAL)
    await gateway.gemini(headers=ours(priority="trivial")).models.generate_content(model="m", contents="hi")
    assert provider.seen[0].json["serviceTier"] == "flex"


async def test_a_call_that_was_served_in_the_standard_tier_is_billed_for_that(start, provider):
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    provider.usually = replying({"choices": [{"finish_reason": "stop"}], "usage": usage, "service_tier": "default"})
    gateway = await start(FLEX_FOR_TRIVIAL)
    await gateway.chat(priority="trivial")
    record = await gateway.record()
    assert (record.dollars, record.dollars_saved) == pytest.approx((0.01, 0))


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, {"retry-after": "100"}, **NO_ROOM),
        error(429, {"retry-after": "100", "x-ratelimit-limit-requests": "1", "x-ratelimit-remaining-requests": "0"}),
        error(503, {"retry-after": "100"}),
        error(408),
        error(400, param="service_tier"),
        streaming(sse({"error": {"message": "No room.", **NO_ROOM}})),
    ],
    ids=["no room", "429 with limits", "503", "408", "no such tier", "inside a stream"],
)
async def test_a_flex_refusal_goes_again_at_once_as_it_came_and_pauses_nobody(start, provider, refusal):
    provider.usually = flex_does(refusal)
    gateway = await start(FLEX_FOR_TRIVIAL)
    body = b'{"model": "m",  "stream": true, "stream_options": {"include_usage": true}, "messages": []}'
    for _ in range(30):
        got = await gateway.post("/openai/v1/chat/completions", body, priority="trivial", max_wait=0)
        assert got.status == 200 and got["changed"] is None
        assert provider.seen[-1].body == body
        assert (await gateway.chat(max_wait=0)).status == 200
    assert tiers_seen(provider)[:2] == ["flex", None]
    await gateway.record(60)
    assert {record.dollars for record in gateway.records} == {24 * 10 / 1e6}
    assert (await gateway.gate("openai/m"))["limits"] == []


async def test_a_callers_own_flex_call_gets_its_refusal_and_pauses_nobody(start, provider):
    provider.usually = flex_does(error(429, {"retry-after": "100"}, **NO_ROOM))
    gateway = await start()
    for _ in range(10):
        assert (await gateway.chat({"service_tier": "flex"}, max_wait=0)).status == 429
        assert (await gateway.chat(max_wait=0)).status == 200


async def test_while_calls_wait_a_flex_tier_that_has_no_room_is_not_tried_by_each(start, provider):
    provider.hold()
    held = provider.usually
    refusal = error(429, **NO_ROOM)
    provider.usually = lambda request, seen: (refusal if "service_tier" in seen.json else held)(request, seen)
    gateway = await start(FLEX_FOR_TRIVIAL | {"limits": {"concurrency": 1}})
    calls = [gateway.later(gateway.chat())]
    await until(lambda: provider.open)
    calls += [gateway.later(gateway.chat(priority="trivial")) for _ in range(20)]
    await until(lambda: gateway.waiting == 20)
    provider.release()
    assert {got.status for got in await asyncio.gather(*calls)} == {200}
    assert tiers_seen(provider).count("flex") <= 2


async def test_a_pinned_call_and_an_embedding_stay_in_their_tier(start, provider):
    gateway = await start(FLEX_FOR_TRIVIAL)
    await gateway.chat(priority="trivial", pin="true")
    await gateway.post("/openai/v1/embeddings", {"model": "m", "input": "hi"}, priority="trivial")
    assert tiers_seen(provider) == [None, None]
