"""Limits that headers state, and what becomes of them when the provider behaves otherwise."""

import asyncio

import pytest

from swarmgate.sim.scenarios.worlds.provider import Verdict
from tests.support.provider import error
from tests.support.scripted import Plain, limited, scene
from tests.support.virtual import TRIVIAL, in_virtual_time, now


@pytest.mark.parametrize("headers", ["true", "true, with no reset time"])
@in_virtual_time
async def test_a_crowd_that_starts_at_once_soon_uses_the_whole_of_a_short_bucket(headers):
    async with scene(limited("bucket", 5, 10, headers=headers)) as at, at.flood(80):
        await asyncio.sleep(20)
    assert at.count(200, since=8) >= 0.85 * 5 * 12


@pytest.mark.parametrize("headers", ["true", "true, with no reset time"])
@pytest.mark.parametrize("shape", ["fixed window", "sliding window"])
@pytest.mark.parametrize("seconds", [10, 60])
@in_virtual_time
async def test_trivial_work_leaves_no_half_of_a_window(shape, seconds, headers):
    async with scene(limited(shape, 5, 5 * seconds, headers=headers)) as at, at.flood(20, TRIVIAL):
        await asyncio.sleep(360)
        assert "does not refill steadily" in " ".join(at.gate.explain())
    assert at.count(200, since=120) >= 0.92 * 5 * 240
    assert at.count(429, since=120) <= 0.03 * 5 * 240


@in_virtual_time
async def test_a_bucket_that_bears_out_its_headers_stays_steady():
    async with scene(limited("bucket", 5, 300, headers="true")) as at, at.flood(20, TRIVIAL):
        await asyncio.sleep(300)
        assert at.gate.explain() == ["Its headers state rpm 300, in a bucket of 60 s."]
    assert not at.count(429)


@in_virtual_time
async def test_headers_that_never_change_are_not_believed():
    headers = {"x-ratelimit-limit-requests": "60", "x-ratelimit-remaining-requests": "59"}
    async with scene(lambda job: Verdict(200, headers)) as at, at.flood(20):
        await asyncio.sleep(60)
        assert "is not applied" in at.gate.explain()[0]
    assert at.count(200, since=30) >= 0.95 * 20 * 30


@in_virtual_time
async def test_a_figure_for_a_second_is_not_kept_as_one_for_a_minute():
    provider = limited("fixed window", 10, 10, headers="true")

    def begin(job):
        status, headers = provider.begin(job, now())
        return Verdict(status, headers | {"x-ratelimit-limit-requests": "10"})

    async with scene(Plain(begin)) as at, at.flood(30):
        await asyncio.sleep(240)
    assert at.count(200, since=120) >= 0.8 * 10 * 120


async def test_a_limit_that_only_a_refusal_names_is_taken_to_hold_a_minute(start, provider):
    quota = {"quotaId": "GenerateContentInputTokensPerModelPerMinute", "quotaValue": "6000000"}
    provider.script.append(error(429, details=[{"violations": [quota]}, {"retryDelay": "0.01s"}]))
    gateway = await start()
    await gateway.gemini().models.generate_content(model="m", contents="hi")
    (limit,) = (await gateway.gate("gemini/m"))["limits"]
    assert limit["size"] == 6_000_000
