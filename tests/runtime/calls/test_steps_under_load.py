"""Steps follow the load that the call itself would meet, and do no harm."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.provider import answer, error
from tests.support.virtual import STANDARD, TRIVIAL, bench, in_virtual_time, now

TO_SMALL = [{"when": {"pressure": 0.3}, "model": "small"}]


@pytest.mark.parametrize("is_configured", [True, False])
@in_virtual_time
async def test_a_step_does_not_lead_to_a_longer_queue(is_configured):
    big = {"limits": {"concurrency": 8}, "steps": {"standard": TO_SMALL}}
    small = {"limits": {"rpm": 30, "burst_seconds": 2}} if is_configured else {}
    async with bench(big, small=small) as b:
        b.provider.models["small"] = replace(b.provider.models["small"], tokens_per_minute=33_000, burst_seconds=2)
        records = await asyncio.gather(*(b.call(max_wait_seconds=30) for _ in range(60)))
    assert {record.outcome for record in records} == {"ok"}
    assert now() < 15
    assert any(record.served_by == "sim/small" for record in records)
    assert any("it would wait longer at sim/small" in record.not_stepped for record in records)


@pytest.mark.parametrize("tpm", [150_000, 600_000])
@pytest.mark.parametrize("nodes", [1, 3])
@in_virtual_time
async def test_a_trivial_backlog_steps_no_standard_call(tpm, nodes):
    async with bench({"limits": {"tpm": tpm}, "steps": {"standard": TO_SMALL}}, nodes=nodes) as b:
        greedy = asyncio.ensure_future(b.loop(200, 1, TRIVIAL, cap=128_000, node=nodes - 1))
        records = []
        for _ in range(30):
            await asyncio.sleep(5)
            records.append(await b.call(STANDARD))
        await greedy
    assert max(record.pressure for record in records) > 0.7
    assert {record.served_by for record in records} == {"sim/big"}


@in_virtual_time
async def test_trivial_calls_that_wait_on_kept_room_meet_full_pressure():
    steps = {"trivial": [{"when": {"utilization": 0.9, "pressure": 0.9}, "model": "small"}]}
    async with bench({"limits": {"tpm": 60_000}, "steps": steps}) as b:
        records = await asyncio.gather(*(b.call(TRIVIAL) for _ in range(60)))
    assert sum(record.served_by == "sim/small" for record in records) >= 25


async def test_a_step_that_makes_a_call_invalid_is_undone_and_not_taken_again(start, provider):
    async def behave(request, seen):
        return await (error(400) if seen.json["model"] == "small" else answer())(request, seen)

    provider.usually = behave
    gateway = await start({"steps": {"standard": [{"model": "small"}]}})
    first, second, others = [await gateway.chat({"user": agent}, agent=agent) for agent in ("a", "a", "b")]
    assert [seen.json["model"] for seen in provider.seen] == ["small", "m", "m", "small", "m"]
    assert first["served-by"] == second["served-by"] == others["served-by"] == "openai/m"
    assert first["changed"] is None
    assert first["not-stepped"] == "step 1, but it made this call invalid"
    assert second["not-stepped"] == "step 1, but it has made calls like this one invalid"


async def test_a_call_that_is_invalid_as_it_came_too_does_not_switch_its_step_off(start, provider):
    provider.script.extend([error(400)] * 2)
    gateway = await start({"steps": {"standard": [{"model": "small"}]}})
    assert (await gateway.chat()).status == 400
    assert (await gateway.chat())["served-by"] == "openai/small"
