"""In front of real llama.cpp servers."""

import asyncio

import openai
import pytest

from tests.support.llama import DISTILGPT2, llama_server
from tests.support.running import ours, until

STORY = [{"role": "user", "content": "Tell a long story."}]


@pytest.fixture(scope="module")
def small():
    with llama_server(DISTILGPT2, slots=2, threads=1, alias="little") as url:
        yield url


async def tell(client, model, tokens, **headers):
    options = {
        "max_tokens": tokens,
        "stream": True,
        "extra_headers": ours(**headers),
        "extra_body": {"ignore_eos": True},
    }
    stream = await client.chat.completions.create(model=model, messages=STORY, **options)
    return stream.response.headers, [chunk async for chunk in stream]


@pytest.mark.parametrize("model", [{"limits": {"concurrency": 2}}, {}], ids=["configured", "learned"])
async def test_a_critical_call_starts_next_in_a_flood_of_trivial_streams(start, small, model):
    gateway = await start(providers={"local": {"api": "compatible", "base_url": small, "models": {"little": model}}})
    client = gateway.openai("/local/v1")
    for _ in range(40):
        gateway.later(tell(client, "little", 48, priority="trivial"))
    await until(lambda: gateway.waiting + gateway.running + len(gateway.records) == 40)
    flood = [ticket for gate in gateway.node.scheduler.gates.values() for ticket in gate.core.waiting_tickets()]
    _, chunks = await tell(client, "little", 8, priority="critical")
    await until(lambda: any(record.priority == 0 for record in gateway.records))
    (record,) = [record for record in gateway.records if record.priority == 0]
    arrived_at = record.started_at - gateway.node.clock.wall() + gateway.node.clock.now()
    assert not [ticket for ticket in flood if 0.01 < ticket.granted_at - arrived_at < record.queued_seconds - 0.01]
    assert gateway.waiting > 25
    assert record.usage.output == 8
    assert all(chunk.choices for chunk in chunks)


async def test_its_responses_and_messages_are_gated_and_counted_too(start, small):
    gateway = await start(providers={"local": {"api": "compatible", "base_url": small}})
    for stream in (False, True):
        for path, body in (
            ("responses", {"input": STORY, "max_output_tokens": 6}),
            ("messages", {"messages": STORY, "max_tokens": 6}),
        ):
            assert (
                await gateway.post(f"/local/v1/{path}", {"model": "little", "stream": stream, **body})
            ).status == 200
    await gateway.record(4)
    ends = [(record.outcome, record.usage.estimated, record.usage.input > 10) for record in gateway.records]
    assert ends == [("ok", False, True)] * 4


async def test_a_flood_steps_down_to_the_small_server_and_replies_name_who_answered(start, stack, small):
    big = stack.enter_context(llama_server(DISTILGPT2, slots=2, threads=1, alias="large"))
    steps = {"trivial": [{"when": {"queue_length": 2}, "model": "small/little"}]}
    providers = {
        "big": {
            "api": "compatible",
            "base_url": big,
            "models": {"large": {"limits": {"concurrency": 2}, "steps": steps}},
        },
        "small": {"api": "compatible", "base_url": small},
    }
    client = (await start(providers=providers)).openai("/big/v1")
    priorities = ["trivial"] * 10 + ["critical"]
    replies = await asyncio.gather(*(tell(client, "large", 8, priority=priority) for priority in priorities))
    served = [
        (headers["x-swarmgate-served-by"], chunks[0].model, headers.get("x-swarmgate-changed"))
        for headers, chunks in replies
    ]
    assert served[-1] == ("big/large", "large", None)
    assert set(served) == {served[-1], ("small/little", "little", "model=large>little")}


@pytest.fixture(scope="module")
def replicas():
    # A call that waits for one of the server's few HTTP threads is not yet in its metrics.
    options = ["--metrics", "--api-key", "sk-server", "--threads-http", "32"]
    with (
        llama_server(DISTILGPT2, slots=2, threads=1, options=options) as first,
        llama_server(DISTILGPT2, slots=2, threads=1, options=options) as second,
    ):
        yield [first, second]


def fleet_of(base_url):
    settings = {"api": "compatible", "base_url": base_url, "api_key": "sk-server", "server": "llama.cpp"}
    return {"local": settings | {"models": {"gpt": {}}}}


async def until_noted(gateway, name, sentence):
    async def is_noted():
        return any(sentence in note for note in (await gateway.gate(name))["notes"])

    await until(is_noted, seconds=60)


async def test_calls_avoid_the_replica_that_outside_callers_fill_until_they_leave(start, stack, replicas):
    gateway = await start(providers=fleet_of(replicas))
    busy, calm = (f"local/gpt@{url.split('/')[2]}" for url in replicas)
    outsider = await stack.enter_async_context(openai.AsyncOpenAI(base_url=replicas[0], api_key="sk-server"))

    async def call_from_outside():
        for _ in range(20):
            await tell(outsider, "gpt", 900)

    outside_calls = [gateway.later(call_from_outside()) for _ in range(7)]
    await until_noted(gateway, busy, "about 7, which take 1 of the gate's slots")
    gate = await gateway.gate(busy)
    assert gate["notes"][0] == "Its server states 2 slots."
    assert gate["pressure"] > 0.7

    client = gateway.openai("/local/v1")
    for number in range(4):
        messages = [{"role": "user", "content": f"Question {number}"}]
        reply = await client.chat.completions.with_raw_response.create(model="gpt", messages=messages, max_tokens=2)
        assert reply.headers["x-swarmgate-deployment"] == calm

    for call in outside_calls:
        call.cancel()
    await until_noted(gateway, busy, "0 running and 0 waiting")
    assert (await gateway.gate(busy))["limits"][0]["in_use"] == 0


async def test_our_own_flood_fills_the_stated_slots_and_is_not_taken_for_outside_calls(start, replicas):
    gateway = await start(providers=fleet_of(replicas[1]))
    await until_noted(gateway, "local/gpt", "states 2 slots")
    client = gateway.openai("/local/v1")
    flood = gateway.later(asyncio.gather(*(tell(client, "gpt", 16) for _ in range(24))))
    notes = set()
    most_running = 0
    while not flood.done():
        gate = await gateway.gate("local/gpt")
        notes.update(gate["notes"])
        most_running = max(most_running, gate["running"])
        await asyncio.sleep(0.05)
    await flood
    assert most_running == 2
    assert not [note for note in notes if "outside" in note]


async def test_a_server_without_metrics_still_states_its_slots_and_status_names_the_flag(start, stack):
    gateway = await start(providers=fleet_of(stack.enter_context(llama_server(DISTILGPT2, slots=3, threads=1))))
    await until_noted(gateway, "local/gpt", "started without --metrics")
    assert [limit["size"] for limit in (await gateway.gate("local/gpt"))["limits"]] == [3]
    await tell(gateway.openai("/local/v1"), "gpt", 2)
