"""What is learned from 429s, through the real runtime in virtual time."""

import asyncio
import random
import statistics

import pytest

from swarmgate.sim.scenarios.worlds.provider import Verdict
from swarmgate.sim.scenarios.worlds.runs import count_between, gated
from swarmgate.sim.scenarios.worlds.world import World, WorldLimit
from tests.support.scripted import OK, Plain, limited, scene
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, in_virtual_time, now


def at_random(share, status=429, seed=0):
    rng = random.Random(seed)
    return lambda job: Verdict(status, {}) if rng.random() < share else OK


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(
    ("share", "least_per_second", "seeds"), [(0.05, 37, 1), (0.2, 32, 1), (0.5, 13, 3), (0.7, 4, 3)]
)
def test_stray_429s_slow_only_the_calls_that_draw_them(share, least_per_second, seeds, nodes):
    """With no gateway, these 40 callers get 38, 33, 17 and 7 answers a second.

    Where half are refused, a few long back-offs can halve one run's figure. Each run has a clock of its own, so that
    the moment at which the last one ended has no say in it.
    """

    @in_virtual_time
    async def answers_per_second(seed):
        async with scene(at_random(share, seed=seed), nodes=nodes) as at, at.flood(40):
            await asyncio.sleep(120)
        assert at.endings.keys() == {200}
        return at.count(200) / 120

    assert statistics.mean(map(answers_per_second, range(seeds))) >= least_per_second


def with_useless_hint(provider):
    def begin(job):
        verdict = provider.begin(job, now())
        return verdict if verdict.status == 200 else Verdict(429, {"retry-after": "1", "retry-after-ms": "0"})

    return Plain(begin)


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(
    "provider",
    [
        lambda: limited("bucket", 5, 10),
        lambda: limited("bucket", 5, 10, retry_after="exact"),
        lambda: with_useless_hint(limited("bucket", 5, 10)),
        lambda: limited("bucket", 5, 10, headers="about another limit"),
        lambda: limited("bucket", 5, 50, counts_tokens=True),
        lambda: limited("fixed window", 5, 50),
        lambda: limited("sliding window", 5, 50),
    ],
    ids=["bare", "exact hint", "zero hint", "a day's headers", "tokens", "fixed", "sliding"],
)
@in_virtual_time
async def test_a_rate_that_nobody_states_is_found_and_fails_no_call(provider, nodes):
    async with scene(provider(), nodes=nodes) as at, at.flood(60, tokens=1000):
        await asyncio.sleep(180)
    assert at.endings.keys() == {200}
    assert at.count(200) >= 0.9 * 5 * 180
    assert at.count(429, since=60) <= 0.15 * at.count(200, since=60)


@in_virtual_time
async def test_a_slow_rate_behind_a_days_headers_is_found():
    async with scene(limited("sliding window", 0.5, 30, headers="about another limit")) as at:
        ends = await asyncio.gather(*(at.call() for _ in range(60)))
    assert {status for status, _ in ends} == {200}
    assert at.count(429) < 100
    assert now() < 135


@pytest.mark.parametrize("priority", [CRITICAL, TRIVIAL])
@pytest.mark.parametrize("limit", [("cap", 1, 8), ("fixed window", 0.8, 8)], ids=["cap", "window"])
@in_virtual_time
async def test_calls_past_a_cap_or_a_window_wait_and_are_answered(limit, priority):
    async with scene(limited(*limit)) as at:
        ends = await asyncio.gather(*(at.call(priority, seconds=8) for _ in range(24)))
    assert {status for status, _ in ends} == {200}
    assert now() < 45


@pytest.mark.parametrize(("nodes", "most_refused"), [(1, 0.1), (3, 0.2)])
@in_virtual_time
async def test_a_cap_is_found_and_followed_when_it_is_raised(nodes, most_refused):
    """Several nodes may take it for a slot too high, since each hears late of the others' endings."""
    provider = limited("cap", 4, 8, trouble="limit changes", trouble_at=100, limit_factor=4)
    async with scene(provider, nodes=nodes) as at, at.flood(20, seconds=1.7), at.flood(20, seconds=2.3):
        await asyncio.sleep(99)
        assert "It seems to take 8 at once" in " ".join(at.gate.explain())
        await asyncio.sleep(101)
    assert at.count(200, 20, 100) >= 0.9 * 4 * 80
    assert at.count(429, 20, 100) <= most_refused * at.count(200, 20, 100)
    assert at.count(200, since=150) >= 0.8 * 16 * 50


@in_virtual_time
async def test_a_short_window_before_long_answers_is_not_taken_for_a_cap():
    """While the calls in flight keep rising, every 429 comes at their peak."""
    window = WorldLimit("sliding window", counts_tokens=True, calls_per_second=15, holds_calls=15)
    world = World(3, (window,), 15, 1.1, answer_seconds=25, refusal_seconds=0.15, refusals_use_quota=True, seconds=200)
    run = await gated(world)
    assert count_between(run.accepted_at, 100, 200) >= 0.65 * 15 * 100


@pytest.mark.parametrize(("factor", "settled_by"), [(4, 100), (0.5, 60)])
@in_virtual_time
async def test_a_rate_that_changes_is_followed(factor, settled_by):
    provider = limited("bucket", 5, 10, trouble="limit changes", trouble_at=200, limit_factor=factor)
    async with scene(provider) as at, at.flood(60):
        await asyncio.sleep(300 + settled_by)
    answers = at.count(200, since=200 + settled_by)
    assert answers >= 0.85 * 5 * factor * 100
    assert at.count(429, since=200 + settled_by) <= 0.25 * answers


@in_virtual_time
async def test_a_pause_lets_through_only_probes_and_a_critical_calls_first_attempt():
    async with scene(lambda job: Verdict(429, {})) as at, at.flood(50, TRIVIAL):
        await asyncio.sleep(20)
        assert at.gate.state() == "paused"
        assert at.gate.explain()[0].startswith("Paused for 20 s, since 429s outnumbered acceptances by")
        assert 4 <= at.count(429, 10, 20) <= 6
        critical = [asyncio.ensure_future(at.call(CRITICAL)) for _ in range(10)]
        await asyncio.sleep(0.1)
        assert at.count(429, since=20) >= 10
        await asyncio.sleep(10)
        assert at.count(429, since=20.1) <= 6
        for call in critical:
            call.cancel()
    assert not at.endings


@pytest.mark.parametrize("storm_seconds", [20, 55, 200])
@in_virtual_time
async def test_a_storm_of_429s_leaves_no_slow_pace_behind(storm_seconds):
    async with scene(lambda job: Verdict(429, {}) if 70 < now() < 70 + storm_seconds else OK) as at, at.flood(10):
        await asyncio.sleep(70 + storm_seconds + 70)
    assert at.count(200, since=now() - 60) >= 0.9 * 10 * 60


@in_virtual_time
async def test_no_call_is_sent_again_inside_its_retry_after():
    sent_at = {}

    def refuse(job):
        assert now() - sent_at.get(job.name, -30) >= 30
        sent_at[job.name] = now()
        return Verdict(429, {"retry-after": "30"})

    async with scene(refuse) as at, at.flood(10):
        await asyncio.sleep(100)
    assert at.count(429) >= 20


@in_virtual_time
async def test_a_pause_is_probed_by_others_too_if_its_most_important_call_is_always_refused():
    provider = Plain(lambda job: Verdict(429, {}) if job.is_broken else OK)
    async with scene(provider) as at, at.flood(10, CRITICAL, is_broken=True):
        await asyncio.sleep(10)
        assert at.gate.state() == "paused"
        status, waited = await at.call(STANDARD)
    assert status == 200
    assert waited < 4.5


@in_virtual_time
async def test_a_reset_forgets_the_findings_on_every_node():
    is_limited = True
    async with scene(lambda job: Verdict(429, {}) if is_limited else OK, nodes=3) as at, at.flood(30):
        await asyncio.sleep(10.5)
        is_limited = False
        at.gate.reset()
        await asyncio.sleep(0.3)
        assert [gate.explain() for node in at.nodes for gate in node.scheduler.gates.values()] == [[], [], []]
        assert at.count(200) == 30


@pytest.mark.parametrize(("blip_seconds", "longest_wait"), [(0.2, 1), (1, 7), (10, 20)])
@in_virtual_time
async def test_a_blip_at_a_quiet_gate_is_not_taken_for_a_slow_provider(blip_seconds, longest_wait):
    async with scene(lambda job: Verdict(429, {}) if 60 <= now() < 60 + blip_seconds else OK) as at:
        for _ in range(3):
            await at.call(seconds=20)
        ends = await asyncio.gather(*(at.call() for _ in range(50)))
    assert max(waited for _, waited in ends) < longest_wait


@in_virtual_time
async def test_a_pause_that_its_callers_left_holds_nobody_later():
    async with scene(lambda job: Verdict(429, {}) if 5 < now() < 100 else OK) as at:
        async with at.flood(20):
            await asyncio.sleep(30)
        await asyncio.sleep(1800)
        ends = await asyncio.gather(*(at.call() for _ in range(30)))
    assert max(waited for _, waited in ends) < 0.1


@in_virtual_time
async def test_a_probe_that_lacks_stated_quota_does_not_block_a_critical_call():
    provider = Plain(lambda job: Verdict(429, {}) if now() < 1 else OK)
    async with scene(provider, limits={"tpm": 60_000}) as at, at.flood(5, TRIVIAL, tokens=20_000), at.flood(8):
        await asyncio.sleep(0.9)
        for _ in range(5):
            await asyncio.sleep(0.5)
            assert (await at.call(CRITICAL, seconds=0))[1] < 0.1


@pytest.mark.parametrize(
    ("limit", "callers", "seconds"), [(("bucket", 48, 108), 93, 0.7), (("sliding window", 47, 47), 600, 3.0)]
)
@in_virtual_time
async def test_a_fast_flood_does_not_drown_a_provider_whose_refusals_use_quota(limit, callers, seconds):
    """Dozens of calls are sent before the first of them is refused, so the newest ones say nothing yet."""
    provider = limited(*limit, refusals_use_quota=True)
    async with scene(provider, refusal_seconds=0.2) as at, at.flood(callers, seconds=seconds):
        await asyncio.sleep(40)
    assert at.count(200, since=20) >= 0.7 * limit[1] * 20
    assert at.count(429, since=20) <= at.count(200, since=20)
