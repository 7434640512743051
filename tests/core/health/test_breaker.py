"""Outages, in virtual time."""

import asyncio
import random

import pytest

from swarmgate.sim.scenarios.worlds.provider import Verdict
from tests.support.scripted import OK, Plain, scene
from tests.support.virtual import CRITICAL, in_virtual_time, now


def down_until(seconds):
    return lambda job: Verdict(529, {}) if now() < seconds else OK


@in_virtual_time
async def test_an_outage_draws_only_probes_and_says_why():
    async with scene(down_until(60)) as at, at.flood(40, agent="many"):
        await asyncio.sleep(30)
        assert at.gate.state() == "down"
        assert "it says that it is overloaded (529)" in at.gate.explain()[0]
        await asyncio.sleep(33)
        assert at.gate.state() == "up"
    assert at.count(529, since=10) <= 26
    assert at.count(200) >= 40
    assert at.endings[503] > 0


@pytest.mark.parametrize("callers", [1, 30])
@in_virtual_time
async def test_an_sdk_that_would_have_outlasted_an_outage_still_does(callers):
    async with scene(down_until(5)) as at:
        ends = await asyncio.gather(*(at.call(agent="one", retries=10) for _ in range(callers)))
    assert {status for status, _ in ends} == {200}
    assert now() < 10


@pytest.mark.parametrize("seconds_after", [0.01, 0.7, 1.4])
@in_virtual_time
async def test_no_call_fails_once_the_model_is_back_even_without_retries(seconds_after):
    async with scene(down_until(30)) as at, at.flood(10, agent="many"):
        await asyncio.sleep(30 + seconds_after)
        assert (await at.call(agent="many"))[0] == 200


@in_virtual_time
async def test_a_critical_calls_first_attempt_is_sent_in_an_outage():
    async with scene(down_until(20)) as at:
        async with at.flood(10, CRITICAL, agent="many"):
            await asyncio.sleep(20)
        assert at.gate.state() == "down"
        assert await at.call(CRITICAL, agent="many") == (200, pytest.approx(0, abs=0.1))


@in_virtual_time
async def test_errors_that_come_before_any_long_answer_are_no_outage():
    rng = random.Random(0)

    def fails_some(job):
        return Verdict(500, {}) if rng.random() < 0.2 else OK

    async with scene(fails_some) as at:
        calls = asyncio.gather(*(at.call(seconds=60, retries=5) for _ in range(200)))
        for _ in range(50):
            await asyncio.sleep(0.2)
            assert at.gate.state() == "up"
        await calls
    assert at.endings == {200: 200}


@pytest.mark.parametrize("agent", ["", "shared"])
@in_virtual_time
async def test_failing_prompts_fail_no_other_call_of_the_same_agent_and_priority(agent):
    provider = Plain(lambda job: Verdict(500, {}) if job.is_broken else OK)
    async with scene(provider) as at, at.flood(10, agent=agent, is_broken=True):
        for _ in range(20):
            await asyncio.sleep(3)
            assert (await at.call(agent=agent))[0] == 200
