"""Waiting and leaving, over real sockets."""

import asyncio
import random

import anthropic
import openai
import pytest
from google.genai import errors

from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.running import HI, ours, until


def slots(count):
    return {"limits": {"concurrency": count}}


async def test_a_critical_call_starts_next_behind_a_hundred_trivial_streams(start, provider):
    provider.hold(after=1)
    gateway = await start(slots(2))
    for _ in range(102):
        gateway.later(gateway.chat({"stream": True}, priority="trivial"))
    await until(lambda: gateway.waiting == 100)
    critical = gateway.later(gateway.chat({"user": "the one"}, priority="critical"))
    await until(lambda: gateway.waiting == 101)
    gate = await gateway.gate("openai/m")
    assert (gate["waiting"], gate["running"], gate["bound_by"], gate["advice"]) == (101, 2, "concurrency", "prune")
    provider.release(1)
    await until(lambda: len(provider.seen) == 3)
    assert provider.seen[2].json["user"] == "the one"
    provider.release()
    assert int((await critical)["queued-ms"]) > 0
    assert provider.peak == 2


async def test_callers_that_leave_at_any_stage_leave_nothing_behind(start, provider):
    provider.hold(after=2)
    gateway, rng = await start(slots(1)), random.Random(1)
    calls = [gateway.later(gateway.chat({"stream": number % 2 == 0})) for number in range(100)]
    await until(lambda: gateway.waiting == 99)
    while calls:
        calls.pop(rng.choice([0, 0, rng.randrange(len(calls))])).cancel()
        await asyncio.sleep(rng.choice([0, 0, 0.005]))
    await until(lambda: len(gateway.records) == 100 and not provider.open)
    check_drained(gateway.node)
    provider.release()
    assert (await gateway.chat()).status == 200


async def test_a_full_queue_drops_a_trivial_call_for_a_critical_one(start, provider):
    provider.hold()
    gateway = await start(slots(1), queue={"max_tickets": 3})
    trivial = [gateway.later(gateway.chat(priority="trivial")) for _ in range(4)]
    await until(lambda: gateway.waiting == 3)
    critical = gateway.later(gateway.chat(priority="critical"))
    (dropped,), _ = await asyncio.wait(trivial, return_when=asyncio.FIRST_COMPLETED)
    refused = dropped.result()
    assert (refused.status, refused["reason"], refused["priority"]) == (429, "queue-full", "trivial")
    assert int(refused.headers["retry-after"]) >= 1
    assert refused.headers["x-should-retry"] == "true"
    provider.release()
    assert (await critical).status == 200


async def test_the_queue_is_bounded_in_bytes_too(start, provider):
    provider.hold()
    gateway = await start(slots(1), queue={"max_megabytes": 0.05})
    for _ in range(2):
        gateway.later(gateway.chat({"user": "x" * 30_000}))
    await until(lambda: gateway.waiting == 1)
    assert (await gateway.chat({"user": "x" * 30_000}))["reason"] == "queue-full"


@pytest.mark.parametrize(
    ("waiting_before", "size_bytes"),
    [([], 60_000), (["critical"] * 3, 30_000), (["standard"] * 3, 40_000)],
    ids=["larger than the queue", "no room beside critical calls", "no room beside its equals"],
)
async def test_a_call_that_the_queue_has_no_room_for_is_refused_alone(start, provider, waiting_before, size_bytes):
    provider.hold()
    gateway = await start(slots(1), queue={"max_megabytes": 0.05})
    calls = [gateway.later(gateway.chat())]
    await until(lambda: provider.open)
    calls += [gateway.later(gateway.chat({"user": "x" * 10_000}, priority=each)) for each in waiting_before]
    calls += [gateway.later(gateway.chat(priority="trivial")) for _ in range(5)]
    await until(lambda: gateway.waiting == len(calls) - 1)
    assert (await gateway.chat({"user": "x" * size_bytes}))["reason"] == "queue-full"
    provider.release()
    assert {got.status for got in await asyncio.gather(*calls)} == {200}


async def test_a_call_larger_than_the_queue_runs_if_it_need_not_wait(start):
    gateway = await start(slots(1), queue={"max_megabytes": 0.05})
    assert (await gateway.chat({"user": "x" * 55_000})).status == 200


async def test_each_sdk_reads_our_refusal_as_its_own_rate_limit_error(start, provider):
    provider.hold()
    gateway, headers = await start(slots(1), api_key="stored"), ours(max_wait=0)
    for path in ("/openai/v1/responses", "/anthropic/v1/messages", "/gemini/v1/models/m:generateContent"):
        gateway.later(gateway.post(path, {"model": "m"}))
    await until(lambda: provider.open == 3)
    with pytest.raises(openai.RateLimitError, match="waited") as refused:
        await gateway.openai(max_retries=0).responses.create(model="m", input="hi", extra_headers=headers)
    assert refused.value.code == "waited-too-long"
    with pytest.raises(anthropic.RateLimitError, match="rate_limit_error"):
        await gateway.anthropic(max_retries=0).messages.create(
            model="m", max_tokens=1, messages=HI, extra_headers=headers
        )
    with pytest.raises(errors.ClientError, match="RESOURCE_EXHAUSTED"):
        await gateway.gemini(headers=headers).models.generate_content(model="m", contents="hi")


async def test_a_call_is_refused_before_its_sdk_gives_up_on_it(start, provider):
    provider.hold()
    gateway = await start(slots(1), api_key="stored")
    gateway.later(gateway.chat())
    await until(lambda: provider.open)
    # If the gateway let it wait any longer, the SDK would raise its own APITimeoutError.
    with pytest.raises(openai.RateLimitError, match="as long as it may"):
        await gateway.openai(timeout=10, max_retries=0).chat.completions.create(model="m", messages=HI)
    assert gateway.records[0].caller.max_wait_seconds == 9
    assert gateway.records[0].queued_seconds > 8
