"""The gate's rules, in virtual time."""

import asyncio
import gc
import itertools
import sys
from collections import Counter

import pytest

from swarmgate.core.gate import key_queue
from swarmgate.runtime import conversations, scheduler
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, bench, in_virtual_time, now


def limits(**stated):
    return {"limits": stated}


def tokens(records):
    return sum(record.usage.input for record in records)


@pytest.mark.parametrize(
    ("stated", "per_minute"),
    [
        ({"rpm": 120, "burst_seconds": 1}, 120),
        ({"tpm": 100_000, "burst_seconds": 2}, 100),
        ({"input_tpm": 90_000, "burst_seconds": 2}, 100),
        ({"output_tpm": 1_000, "burst_seconds": 2}, 100),
        ({"concurrency": 3}, 180),
        ({"concurrent_tokens": 4_500}, 240),
        ({"stagger_ms": 250}, 240),
    ],
    ids=str,
)
@pytest.mark.parametrize("priority", [CRITICAL, TRIVIAL])
@in_virtual_time
async def test_a_lone_priority_gets_the_whole_of_each_limit_and_no_more(stated, per_minute, priority):
    async with bench(limits(**stated)) as b:
        assert len(await b.loop(180, 20, priority)) == pytest.approx(3 * per_minute, rel=0.05)


@in_virtual_time
async def test_models_in_a_pool_share_its_limits():
    async with bench({"pool": "p"}, small={"pool": "p", **limits(concurrency=1)}) as b:
        await asyncio.gather(b.call(), b.call(model="small"))
        assert (round(now()), b.gate.name) == (2, "sim/p")


@pytest.mark.parametrize("stated", [{"tpm": 300_000, "burst_seconds": 5}, {"concurrency": 5}], ids=str)
@in_virtual_time
async def test_waiting_priorities_get_their_floors_under_four_times_too_much_critical_work(stated):
    async with bench(limits(**stated)) as b:
        served = await asyncio.gather(b.loop(400, 20, CRITICAL), b.loop(400, 5, STANDARD), b.loop(400, 5, TRIVIAL))
        assert [len(records) / sum(map(len, served)) for records in served] == pytest.approx(
            [0.9, 0.05, 0.05], abs=0.01
        )


@in_virtual_time
async def test_a_floor_of_zero_is_strict_order():
    async with bench({**limits(concurrency=2), "floors": {"trivial": 0}}) as b:
        assert not (await asyncio.gather(b.loop(100, 8, CRITICAL), b.loop(100, 4, TRIVIAL)))[1]


@in_virtual_time
async def test_a_floor_earned_against_standard_work_never_delays_a_critical_call():
    async with bench({**limits(concurrency=1), "floors": {"trivial": 0.5}}) as b:
        background = asyncio.gather(b.loop(60, 5, STANDARD), b.loop(60, 5, TRIVIAL))
        for _ in range(10):
            await asyncio.sleep(3.3)
            assert (await b.call(CRITICAL, tokens=10, cap=10)).queued_seconds <= 1.1
        await background


@in_virtual_time
async def test_agents_share_by_tokens_however_many_calls_they_queue():
    async with bench(limits(tpm=300_000, burst_seconds=2)) as b:
        greedy, modest = await asyncio.gather(
            b.loop(300, 50, agent="greedy", tokens=4000, cap=10), b.loop(300, 12, agent="modest", tokens=500, cap=10)
        )
        assert tokens(greedy) == pytest.approx(tokens(modest), rel=0.1)


@in_virtual_time
async def test_a_big_ticket_is_not_starved_by_small_ones():
    async with bench(limits(tpm=60_000)) as b:
        small = asyncio.ensure_future(b.loop(300, 30, tokens=200))
        await asyncio.sleep(60)
        assert (await b.call(tokens=40_000)).queued_seconds < 60
        await small


@in_virtual_time
async def test_light_tickets_slip_past_heavy_ones_but_not_for_ever():
    async with bench(limits(tpm=60_000)) as b:
        heavy, light = await asyncio.gather(b.loop(1500, 5, tokens=20_000), b.loop(1500, 20, tokens=200))
        assert sorted(record.queued_seconds for record in light)[len(light) // 2] < 15
        assert tokens(heavy) > 0.25 * (tokens(heavy) + tokens(light))


@in_virtual_time
async def test_a_flow_that_returns_is_not_starved_by_new_ones():
    async with bench(limits(concurrency=1)) as b:
        _, named = await asyncio.gather(b.loop(300, 9), b.loop(300, 1, agent="returning"))
        assert len(named) >= 20


@in_virtual_time
async def test_quota_is_held_back_once_critical_work_has_shown_up():
    async with bench(limits(tpm=60_000) | {"reserve": {"critical": 0}}) as b:
        flood, waits = asyncio.ensure_future(b.loop(300, 40, TRIVIAL)), []
        for _ in range(12):
            await asyncio.sleep(20)
            waits.append((await b.call(CRITICAL, tokens=5000)).queued_seconds)
        await flood
        assert waits[0] > 1
        assert max(waits[3:]) == 0


@pytest.mark.parametrize(("sends_headers", "used_min", "throttled_max"), [(True, 0.95, 0.01), (False, 0.75, 0.1)])
@in_virtual_time
async def test_a_limit_that_nobody_configured_is_learned(sends_headers, used_min, throttled_max):
    async with bench(provider_tpm=1_200_000, provider_burst=2, sends_headers=sends_headers) as b:
        load = asyncio.ensure_future(b.loop(130, 64))
        await asyncio.sleep(10)
        charged, throttled = b.provider.tokens_charged, b.provider.throttled
        records = await load
        assert (b.provider.tokens_charged - charged) / 2_400_000 >= used_min
        assert (b.provider.throttled - throttled) / len(records) <= throttled_max
        assert Counter(record.outcome for record in records).keys() == {"ok"}


@in_virtual_time
async def test_headers_show_what_others_on_the_account_use():
    async with bench(limits(tpm=600_000), provider_tpm=600_000, sends_headers=True) as b:
        b.provider._charge("big", 590_000)
        await b.call()
        assert b.gate.snapshot().levels[0][1] < 25_000


@in_virtual_time
async def test_pressure_rises_at_once_and_falls_smoothly():
    async with bench(limits(tpm=60_000)) as b:
        await b.call(tokens=900)
        for _ in range(50):
            b.later(cap=100)
        await asyncio.sleep(0.001)
        readings = [b.gate.pressure()]
        for _ in range(120):
            await asyncio.sleep(1)
            readings.append(b.gate.pressure())
        assert readings[0] > 0.75
        assert readings[-1] < 0.05
        assert max(before - after for before, after in itertools.pairwise(readings)) < 0.05


@in_virtual_time
async def test_busy_slots_alone_stay_below_yield():
    async with bench(limits(concurrency=4)) as b:
        assert max(record.pressure for record in await b.loop(30, 4)) < 0.5


@in_virtual_time
async def test_a_wait_ends_at_the_callers_limit_and_names_what_held_it():
    async with bench(limits(rpm=1)) as b:
        await b.call()
        record = await b.call(max_wait_seconds=7)
        assert (record.outcome, record.waited_on, round(record.queued_seconds)) == ("waited-too-long", "rpm", 7)


@in_virtual_time
async def test_memory_levels_off_under_endless_new_names(monkeypatch):
    monkeypatch.setattr(conversations, "TURNS_MAX", 1000)
    monkeypatch.setattr(key_queue, "FLOWS_MAX", 1000)
    async with bench() as b:
        blocks = []
        for batch in range(20):
            await asyncio.gather(
                *(b.call(agent=f"agent-{batch}-{number}", conversation=f"{batch}-{number}") for number in range(1000))
            )
            b.records.clear()
            b.provider._caches.clear()
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        assert blocks[-1] - blocks[5] < 5000


@in_virtual_time
async def test_gates_that_callers_make_up_are_capped(monkeypatch):
    monkeypatch.setattr(scheduler, "GATES_MAX", 20)
    async with bench() as b:
        await b.call()
        await b.call()
        for number in range(100):
            b.node.models.catalog.entry("sim", f"made-up-{number}", "")
        assert len(b.node.scheduler.gates) <= 20
        assert b.gate.successes == 2


@in_virtual_time
async def test_true_headers_are_not_doubted_while_a_very_large_call_waits_for_a_full_bucket():
    async with bench(provider_tpm=100_000, sends_headers=True) as world:
        await world.call(tokens=5_000)
        large = world.later(TRIVIAL, tokens=95_000)
        for _ in range(100):
            world.later(CRITICAL, tokens=1_200)
            await asyncio.sleep(0.8)
            assert not any("not applied" in note for note in world.gate.explain())
        assert (await large).outcome == "ok"
