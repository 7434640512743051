"""Room for critical work, in buckets, windows and slots."""

import asyncio

import pytest

from swarmgate import config
from tests.support.scripted import OK, limited, scene
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, in_virtual_time, now

AT_ONCE = 0.1


def accepts(job):
    return OK


@in_virtual_time
async def test_the_first_critical_calls_find_room_in_a_bucket_that_trivial_work_is_draining():
    async with scene(accepts, limits={"tpm": 120_000}) as at, at.flood(40, TRIVIAL):
        await asyncio.sleep(120)
        ends = await asyncio.gather(*(at.call(CRITICAL, tokens=14_500) for _ in range(3)))
    assert max(waited for _, waited in ends) < AT_ONCE
    assert at.count(200, 60, 120) == pytest.approx(120, abs=3)


@in_virtual_time
async def test_a_trivial_call_too_big_for_its_half_goes_when_the_bucket_is_full():
    async with scene(accepts, limits={"tpm": 120_000}) as at:
        waits = [(await at.call(TRIVIAL, tokens=99_500))[1] for _ in range(2)]
    assert waits[0] < AT_ONCE
    assert 40 < waits[1] < 55


@in_virtual_time
async def test_critical_calls_wait_little_at_configured_limits_that_are_really_fixed_windows():
    provider = limited("fixed window", 5, 50)
    async with scene(provider, limits={"rpm": 300, "burst_seconds": 10}) as at, at.flood(40, TRIVIAL):
        await asyncio.sleep(20)
        calls = []
        while now() < 200:
            calls.append(asyncio.ensure_future(at.call(CRITICAL)))
            await asyncio.sleep(1.7)
        assert max(waited for _, waited in await asyncio.gather(*calls)) < 2
    assert at.count(200, 20, 200) >= 0.9 * 5 * 180


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(("quiet_seconds", "keeps_a_slot"), [(500, True), (700, False)])
@in_virtual_time
async def test_a_slot_is_kept_for_ten_minutes_after_critical_work(quiet_seconds, keeps_a_slot, nodes):
    async with scene(accepts, nodes=nodes, limits={"concurrency": 8}) as at:
        await at.call(CRITICAL)
        await asyncio.sleep(quiet_seconds)
        async with at.flood(30, TRIVIAL, seconds=30):
            await asyncio.sleep(5)
            _, waited = await at.call(CRITICAL)
    assert (waited < AT_ONCE) is keeps_a_slot


@pytest.mark.parametrize(("priority", "running"), [(TRIVIAL, 4), (STANDARD, 6), (CRITICAL, 8)])
@in_virtual_time
async def test_a_reserve_holds_before_any_important_call_has_come(priority, running):
    reserve = {"critical": 0.25, "standard": 0.2}
    async with scene(accepts, limits={"concurrency": 8}, reserve=reserve) as at, at.flood(30, priority, seconds=30):
        await asyncio.sleep(5)
    assert at.count(200) == running


@in_virtual_time
async def test_a_reserve_replaces_the_half_that_trivial_work_leaves():
    async with scene(accepts, limits={"rpm": 100}, reserve={"critical": 0.1}) as at, at.flood(200, TRIVIAL):
        await asyncio.sleep(0.2)
    assert at.count(200) == 90


@in_virtual_time
async def test_a_reserve_never_closes_a_gate_of_one_slot():
    async with scene(accepts, limits={"concurrency": 1}, reserve={"critical": 0.5}) as at:
        assert (await at.call(TRIVIAL))[1] < AT_ONCE


@in_virtual_time
async def test_a_floor_outranks_kept_room():
    async with scene(accepts, limits={"concurrency": 4}, reserve={"critical": 0.5}) as at, at.flood(20, CRITICAL):
        await asyncio.sleep(1.5)
        assert (await at.call(TRIVIAL))[1] < 10


def test_a_reserve_of_everything_is_refused():
    with pytest.raises(config.ConfigError, match=r"tools\.db\.reserve: together its shares must be below 1"):
        config.parse("tools: {db: {reserve: {critical: 0.6, standard: 0.4}}}")
