"""An error belongs to its agent, path or tier while others get through."""

import asyncio

import pytest

from swarmgate.core.health import breaker
from swarmgate.sim.scenarios.worlds.provider import Verdict
from tests.support.provider import answer, error
from tests.support.scripted import OK, scene
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, in_virtual_time


def breaks_some(status):
    return lambda job: Verdict(status, {}) if job.is_broken else OK


@pytest.mark.parametrize("status", [402, 429, 500])
@pytest.mark.parametrize("agents", [1, 5])
@pytest.mark.parametrize("priority", [CRITICAL, STANDARD, TRIVIAL])
@in_virtual_time
async def test_agents_whose_calls_always_fail_are_held_apart_and_nobody_else_notices(status, agents, priority):
    async with scene(breaks_some(status)) as at:

        async def broken(name):
            async with at.flood(1, TRIVIAL, agent=name, is_broken=True):
                await asyncio.sleep(70)

        floods = asyncio.gather(*(broken(f"broken-{number}") for number in range(agents)))
        await asyncio.sleep(10)
        ends = []
        for _ in range(16):
            ends.append(await at.call(priority, agent="sound"))
            await asyncio.sleep(2)
        assert sorted(at.gate.held_apart()) == [f"agent broken-{number}" for number in range(agents)]
        assert at.gate.state() == "up"
        assert at.gate.pressure() < 0.05
        assert len(at.gate.explain()) == 1
        await floods
    assert {status for status, _ in ends} == {200}
    assert max(waited for _, waited in ends) < 0.1


@pytest.mark.parametrize("status", [402, 500])
@in_virtual_time
async def test_unnamed_callers_that_always_fail_do_not_hold_up_another_priority(status):
    async with scene(breaks_some(status)) as at, at.flood(5, TRIVIAL, is_broken=True):
        for _ in range(5):
            await asyncio.sleep(10)
            assert await at.call(STANDARD) == (200, pytest.approx(0, abs=0.1))


@in_virtual_time
async def test_a_call_that_alone_keeps_drawing_429s_is_told_so():
    async with scene(breaks_some(429)) as at, at.flood(2):
        status, waited = await at.call(is_broken=True)
    assert status == 429
    assert waited < 90


@in_virtual_time
async def test_one_answer_clears_an_agent():
    async with scene(breaks_some(500)) as at, at.flood(2, agent="sound"):
        for _ in range(5):
            await asyncio.sleep(2)
            await at.call(agent="stuck", is_broken=True)
        assert at.gate.held_apart() == ["agent stuck"]
        await at.call(agent="stuck")
        assert at.gate.held_apart() == []


async def test_a_service_tier_that_has_no_capacity_is_held_apart(start, provider):
    async def behave(request, seen):
        return await (error(429) if seen.json.get("service_tier") == "flex" else answer())(request, seen)

    provider.usually = behave
    gateway = await start()
    for number in range(6):
        assert (await gateway.chat({"service_tier": "flex"}, agent=f"night-{number}", max_wait=0)).status == 429
        assert (await gateway.chat())["queued-ms"] == "0"
    assert (await gateway.gate("openai/m"))["held_apart"] == ["service tier flex"]


@pytest.mark.parametrize("status", [429, 500])
async def test_one_failing_path_of_a_tool_is_held_apart(start, provider, status):
    async def behave(request, seen):
        return await error(status if "export" in seen.path else 200, {"retry-after": "60"})(request, seen)

    provider.usually = behave
    gateway = await start(tools={"crm": {"url": provider.url}})
    for _ in range(8):
        assert (await gateway.get("/tools/crm/export")).status == status
        search = await gateway.get("/tools/crm/search")
        assert search.status == 200
        assert search["queued-ms"] == "0"
    assert (await gateway.gate("crm"))["held_apart"] == ["GET /export"]


async def test_one_failing_query_does_not_take_its_path_down(start, provider, monkeypatch):
    async def behave(request, seen):
        return await error(500 if "bad" in seen.path else 200)(request, seen)

    monkeypatch.setattr(breaker, "STREAK_SECONDS_MIN", 0)
    monkeypatch.setattr(breaker, "probe_gap_seconds", lambda seconds: 60)
    provider.usually = behave
    gateway = await start(tools={"crm": {"url": provider.url}})
    assert [(await gateway.get("/tools/crm/find?q=bad")).status for _ in range(6)] == [500] * 5 + [503]
    assert (await gateway.get("/tools/crm/find?q=good")).status == 200


@in_virtual_time
async def test_unnamed_calls_that_always_draw_429s_soon_slow_nobody_of_their_own_priority():
    async with scene(breaks_some(429)) as at:
        broken = []
        sound = []
        for number in range(120):
            broken.append(asyncio.ensure_future(at.call(is_broken=True)))
            if number % 4 == 0:
                sound.append(asyncio.ensure_future(at.call()))
            await asyncio.sleep(0.5)
        waits = [waited for _, waited in await asyncio.gather(*sound)]
        for call in broken:
            call.cancel()
    assert max(waits[:8]) < 12
    assert max(waits[8:]) < 0.1
