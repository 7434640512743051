import asyncio
from collections import Counter

import pytest

from swarmgate.core.endings import Ending
from tests.support.pools import pool_of, slots
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, in_virtual_time, now

THREE_SLOTS = {"a": slots(1), "b": slots(1), "c": slots(1)}
UNSTATED = {"a": {}, "b": {}, "c": {}}
on_one_node_and_three = pytest.mark.parametrize("nodes", [1, 3])


@on_one_node_and_three
@in_virtual_time
async def test_a_call_takes_whichever_deployment_frees_first(nodes):
    async with pool_of(THREE_SLOTS, nodes=nodes) as pool:
        for seconds in (50, 3, 50):
            pool.later(seconds=seconds)
            await asyncio.sleep(0.3)
        record = await pool.call()
        assert record.queued_seconds < 2.5


@on_one_node_and_three
@in_virtual_time
async def test_a_call_that_will_not_wait_is_refused_only_if_every_deployment_is_full(nodes):
    async with pool_of(THREE_SLOTS, nodes=nodes) as pool:
        calls = []
        for _ in range(4):
            calls.append(pool.later(seconds=5, max_wait_seconds=0))
            await asyncio.sleep(0.5)
        assert [record.outcome for record in await asyncio.gather(*calls)] == ["ok", "ok", "ok", "waited-too-long"]


@in_virtual_time
async def test_critical_calls_pass_the_whole_queue_and_use_every_deployment():
    async with pool_of(THREE_SLOTS) as pool, pool.flood(60, TRIVIAL):
        await asyncio.sleep(5)
        records = await asyncio.gather(*(pool.call(CRITICAL) for _ in range(3)))
    assert {record.deployment for record in records} == {"a/m", "b/m", "c/m"}
    assert max(record.queued_seconds for record in records) < 1.1


@in_virtual_time
async def test_agents_share_the_pool_fairly_however_many_calls_each_has_waiting():
    async with pool_of(THREE_SLOTS) as pool, pool.flood(60, agent="greedy"), pool.flood(6, agent="modest"):
        await asyncio.sleep(200)
    served = Counter(record.caller.agent for record in pool.records)
    assert served["modest"] == pytest.approx(served["greedy"], rel=0.1)
    assert served.total() > 0.95 * 3 * 200


@in_virtual_time
async def test_no_deployment_of_a_large_pool_is_idle_while_calls_wait():
    async with pool_of({f"d{number}": slots(1) for number in range(20)}) as pool:
        seconds = [1 + 9 * (number % 3 == 0) for number in range(300)]
        await asyncio.gather(*(pool.call(seconds=each) for each in seconds))
    assert now() < 1.05 * sum(seconds) / 20 + max(seconds)


@on_one_node_and_three
@in_virtual_time
async def test_unequal_quotas_that_nobody_states_are_all_used_and_critical_calls_do_not_wait(nodes):
    quotas = {"a": 600_000, "b": 300_000, "c": 100_000}
    async with pool_of(UNSTATED, nodes=nodes) as pool:
        for name, quota in quotas.items():
            pool.give_quota(name, tokens_per_minute=quota, burst_seconds=10)
        async with pool.flood(60, TRIVIAL):
            await asyncio.sleep(60)
            before = {name: pool.providers[name].tokens_charged for name in quotas}
            critical = []
            for _ in range(120):
                critical.append(pool.later(CRITICAL))
                await asyncio.sleep(1)
            used = {name: (pool.providers[name].tokens_charged - before[name]) / 2 for name in quotas}
            delays = sorted(record.duration_seconds - 1 for record in await asyncio.gather(*critical))
    assert all(used[name] >= 0.85 * quota for name, quota in quotas.items()), used
    assert delays[113] < 0.15
    assert all(record.outcome == "ok" for record in pool.records)


@in_virtual_time
async def test_a_later_order_takes_only_what_the_earlier_would_keep_waiting():
    async with pool_of({"paid": {"order": 2}, "reserved": slots(3)}) as pool:
        async with pool.flood(3):
            await asyncio.sleep(30)
        assert pool.sent()["paid"] == 0
        async with pool.flood(5):
            await asyncio.sleep(100)
        assert pool.sent(since=30)["reserved"] > 0.95 * 3 * 100
        assert max(record.queued_seconds for record in pool.records) < 0.1


@in_virtual_time
async def test_an_earlier_order_is_kept_full_where_only_its_refusals_show_its_limit():
    async with pool_of({"paid": {"order": 2}, "reserved": {}}) as pool:
        pool.give_quota("reserved", tokens_per_minute=300_000, burst_seconds=10)
        async with pool.flood(12):
            await asyncio.sleep(300)
    assert pool.providers["reserved"].tokens_charged > 0.9 * 5 * 300_000
    assert max(record.duration_seconds for record in pool.records) < 1.5


@in_virtual_time
async def test_a_conversation_that_spilled_over_comes_back_once_its_cache_is_gone():
    async with pool_of({"paid": {"order": 2}, "reserved": slots(1)}) as pool:
        busy = pool.later(seconds=2)
        await asyncio.sleep(0.1)
        assert (await pool.call(talk="t")).deployment == "paid/m"
        await busy
        assert (await pool.call(talk="t", turn=1)).deployment == "paid/m"
        await asyncio.sleep(400)
        assert (await pool.call(talk="t", turn=2)).deployment == "reserved/m"


@pytest.mark.parametrize(
    ("tokens", "busy_seconds", "stays"), [(200_000, 8, True), (200_000, 300, False), (2_000, 8, False)]
)
@in_virtual_time
async def test_a_conversation_moves_only_if_the_wait_costs_more_than_its_cache(tokens, busy_seconds, stays):
    async with pool_of({"a": slots(1), "b": slots(1)}) as pool:
        first = await pool.call(talk="t", tokens=tokens)
        blockers = {"a/m": "x", "b/m": "y"}
        for talk in blockers.values():
            record = await pool.call(talk=talk, signed=True)
            if record.deployment == first.deployment:
                pool.later(talk=talk, turn=1, signed=True, seconds=busy_seconds)
        await asyncio.sleep(0.1)
        second = await pool.call(talk="t", turn=1, tokens=tokens + 100)
    assert second.queued_seconds > 0
    assert (second.deployment == first.deployment) is stays
    assert second.queued_seconds < busy_seconds


@on_one_node_and_three
@pytest.mark.parametrize("trouble", [Ending.UNREACHED, Ending.OVERLOADED, Ending.THROTTLED, Ending.OUT_OF_MONEY])
@in_virtual_time
async def test_no_call_fails_while_a_deployment_is_out_and_it_is_used_again_afterwards(trouble, nodes):
    async with pool_of({name: slots(5) for name in "abc"}, nodes=nodes) as pool, pool.flood(12):
        await asyncio.sleep(20)
        pool.troubles["a"] = trouble
        await asyncio.sleep(60)
        assert pool.sent(since=25)["a"] < 55 * nodes  # Each node probes it.
        pool.troubles.clear()
        await asyncio.sleep(180)
    assert all(record.outcome == "ok" for record in pool.records)
    assert pool.sent(since=200)["a"] > 0.6 * pool.sent(since=200)["b"]


@on_one_node_and_three
@in_virtual_time
async def test_a_deployment_that_takes_calls_and_never_answers_is_passed_by_until_it_does(nodes):
    async def arrive(seconds):
        for _ in range(10 * seconds):
            calls.append(pool.later())
            await asyncio.sleep(0.1)

    calls = []
    async with pool_of(UNSTATED, nodes=nodes) as pool:
        await arrive(20)
        pool.troubles["a"] = Ending.LOST
        await arrive(120)
        assert pool.sent(since=40)["a"] <= 7 * nodes
        pool.troubles.clear()
        await arrive(90)
        assert pool.sent(since=210)["a"] >= 3
        assert all(record.outcome == "ok" for record in await asyncio.gather(*calls))


@in_virtual_time
async def test_few_calls_are_spent_on_probing_a_deployment_that_is_slow_to_fail():
    async with pool_of({"a": {}, "b": {}}) as pool:
        pool.troubles["a"] = Ending.OVERLOADED
        pool.failure_seconds = 3
        for _ in range(200):
            await pool.call(seconds=0.1)
            await asyncio.sleep(1)
        assert pool.sent()["a"] < 15
        pool.troubles.clear()
        await asyncio.sleep(60)
        assert (await pool.call()).deployment == "a/m"


@in_virtual_time
async def test_a_few_long_calls_do_not_cost_a_conversation_its_cache():
    async with pool_of({"a": {}, "b": {"order": 2}}) as pool:
        await pool.call(talk="t", tokens=50_000)
        long_calls = [pool.later(seconds=200) for _ in range(5)]
        await asyncio.sleep(30)
        assert (await pool.call(talk="t", turn=1, tokens=51_000)).deployment == "a/m"
        await asyncio.gather(*long_calls)


@on_one_node_and_three
@in_virtual_time
async def test_a_signed_conversation_is_never_sent_elsewhere(nodes):
    async with pool_of(UNSTATED, nodes=nodes) as pool:
        homes = {talk: (await pool.call(talk=talk, signed=True)).deployment for talk in "uvwxyz"}
        pool.troubles["a"] = Ending.UNREACHED
        await asyncio.sleep(0.1)
        for turn in (1, 2, 3):
            for talk, home in homes.items():
                record = await pool.call(talk=talk, turn=turn, signed=True)
                assert record.deployment in (home, "")
                assert (record.outcome == "ok") is (home != "a/m")


@in_virtual_time
async def test_a_call_too_large_for_one_deployment_goes_to_another():
    async with pool_of({"a": {"limits": {"tpm": 5_000}}, "b": {"limits": {"tpm": 50_000}, "order": 2}}) as pool:
        assert (await pool.call(tokens=20_000)).deployment == "b/m"
        assert (await pool.call(tokens=90_000)).outcome == "too-large"


@pytest.mark.parametrize("when", [{"pressure": 0.5}, {"queue_length": 2}, {"utilization": 0.9}])
@in_virtual_time
async def test_nothing_steps_down_while_any_deployment_has_room(when):
    front = {"steps": {"trivial": [{"when": when, "model": "small"}]}}
    async with pool_of({"a": slots(2), "b": slots(20, order=2)}, front=front) as pool:
        async with pool.flood(6, TRIVIAL):
            await asyncio.sleep(30)
        assert not any(record.step or record.pressure >= 0.5 for record in pool.records)
        pool.troubles["b"] = Ending.UNREACHED
        async with pool.flood(30, TRIVIAL):
            await asyncio.sleep(30)
        assert sum(record.served_by == "front/small" for record in pool.records) > 100


@in_virtual_time
async def test_a_budget_covers_the_pool_and_each_call_costs_its_deployments_price():
    sections = {"a": slots(1, price={"input": 100}), "b": slots(1, price={"input": 300})}
    async with pool_of(sections, budgets=[{"per": "day", "usd": 2}]) as pool:
        records = await asyncio.gather(*(pool.call(STANDARD, tokens=1000) for _ in range(30)))
    answered = [record for record in records if record.outcome == "ok"]
    assert {(each.deployment, round(each.dollars, 3)) for each in answered} == {("a/m", 0.1), ("b/m", 0.3)}
    assert 1.8 <= sum(each.dollars for each in answered) <= 2 + 1e-9
    assert {record.outcome for record in records} == {"ok", "budget"}
