"""Gates that only observe, in virtual time."""

import asyncio
import dataclasses
import random

import pytest
from msgspec.structs import replace

from swarmgate.core.endings import Ending
from swarmgate.core.limits.limit import CONCURRENCY, PACE
from swarmgate.core.record import Caller, CallRecord
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.server.api.gate_status import gates_status
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.worlds.provider import Verdict
from swarmgate.sim.scenarios.worlds.runs import count_between, gated
from swarmgate.sim.scenarios.worlds.world import World, WorldLimit
from tests.support.pools import pool_of, slots
from tests.support.scripted import scene
from tests.support.virtual import CRITICAL, TRIVIAL, bench, in_virtual_time, now


def switch(nodes, mode):
    for node in nodes:
        node.configure(replace(node.config, mode=mode))


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(
    "limits",
    [{"rpm": 2}, {"tpm": 2000}, {"tpm": 10}, {"concurrency": 1}, {"concurrent_tokens": 1000}, {"stagger_ms": 5000}],
    ids=str,
)
@in_virtual_time
async def test_no_limit_or_bound_holds_or_refuses_a_call(limits, nodes):
    model = {"limits": limits, "reserve": {"critical": 0.5}}
    queue = {"max_tickets": 1, "max_wait_seconds": 0}
    async with bench(model, mode="observe", queue=queue, nodes=nodes) as world:
        calls = [world.later(TRIVIAL, node=number % nodes, speculative=True) for number in range(30)]
        await asyncio.sleep(0.5)
        assert world.provider.running["big"] == 30
        records = await asyncio.gather(*calls)
        assert {(each.outcome, each.queued_seconds, each.advice) for each in records} == {("ok", 0, "normal")}
        assert max(each.pressure for each in records) > 0


@in_virtual_time
async def test_no_step_is_taken():
    steps = {"trivial": [{"model": "small", "max_tokens": 50}]}
    async with bench({"steps": steps}, mode="observe") as world:
        observed = await world.call(TRIVIAL)
        switch(world.nodes, "enforce")
        enforced = await world.call(TRIVIAL)
    assert (observed.served_by, observed.changed) == ("sim/big", "")
    assert enforced.served_by == "sim/small"


@pytest.mark.parametrize(("signed", "served_by"), [(False, "sim/big"), (True, "sim/small")])
@in_virtual_time
async def test_a_stepped_conversation_goes_back_unless_only_the_other_model_can_read_it(signed, served_by):
    async with bench({"steps": {"trivial": [{"model": "small"}]}}) as world:
        assert (await world.call(TRIVIAL, conversation="talk")).served_by == "sim/small"
        switch(world.nodes, "observe")
        record = await world.call(TRIVIAL, conversation="talk", turn=1, tokens=1000, signed=signed)
        assert record.served_by == served_by


@in_virtual_time
async def test_a_conversation_that_keeps_its_step_takes_no_further_one():
    further = {"when": {"utilization": 0.5}, "model": "small", "max_tokens": {"scale": 0.5}}
    async with bench({"limits": {"concurrency": 1}, "steps": {"trivial": [{"model": "small"}, further]}}) as world:
        assert (await world.call(TRIVIAL, conversation="talk")).step == 1
        switch(world.nodes, "observe")
        load = world.later()
        await asyncio.sleep(0.01)
        record = await world.call(TRIVIAL, conversation="talk", turn=1, tokens=1000, signed=True)
        assert (record.served_by, record.step) == ("sim/small", 1)
        await load


@pytest.mark.parametrize("status", [429, 503])
@in_virtual_time
async def test_neither_a_pause_nor_an_outage_keeps_a_call_from_its_one_attempt(status):
    async with scene(lambda job: Verdict(status, {})) as world:
        switch(world.nodes, "observe")
        for _ in range(100):
            assert await world.call(seconds=0) == (status, pytest.approx(0.05))
        assert len(world.attempts) == 100
        assert world.gate.state() == ("paused" if status == 429 else "down")


@pytest.mark.parametrize("nodes", [1, 3])
@in_virtual_time
async def test_a_switch_to_observe_sends_all_that_waits_at_once(nodes):
    async with bench({"limits": {"rpm": 1}}, nodes=nodes) as world:
        calls = [world.later(node=number % nodes) for number in range(40)]
        await asyncio.sleep(5)
        assert world.provider.answered == 1
        switch(world.nodes, "observe")
        await asyncio.sleep(0.05)
        assert world.provider.answered == 40
        assert [record.outcome for record in await asyncio.gather(*calls)] == ["ok"] * 40
        assert [node.scheduler.waiting_room.tickets for node in world.nodes] == [0] * nodes


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_no_call_is_lost_or_counted_twice_while_nodes_switch_back_and_forth(seed):
    rng = random.Random(seed)
    budgets = [{"tokens": 1_000_000, "per": "month"}]
    async with bench({"limits": {"concurrency": 2, "tpm": 60_000}}, nodes=3, budgets=budgets) as world:
        calls = []
        for _ in range(150):
            calls.append(world.later(rng.choice([CRITICAL, TRIVIAL]), node=rng.randrange(3)))
            await asyncio.sleep(rng.choice([0, 0.002, 0.005, 0.3]))
            if rng.random() < 0.3:
                switch([rng.choice(world.nodes)], rng.choice(["enforce", "observe"]))
        assert [record.outcome for record in await asyncio.gather(*calls)] == ["ok"] * 150
        await asyncio.sleep(2)
        assert world.provider.answered == 150
        assert all(gate.is_idle for node in world.nodes for gate in node.scheduler.gates.values())
        (balance,) = world.node.scheduler.spending.overview.all()
        assert (balance.spent, balance.reserved) == (150 * 910, 0)


@in_virtual_time
async def test_a_switch_to_observe_ends_a_back_off():
    verdicts = iter([Verdict(429, {"retry-after": "100"}), Verdict(200, {})])
    async with scene(lambda job: next(verdicts)) as world:
        call = asyncio.ensure_future(world.call())
        await asyncio.sleep(5)
        switch(world.nodes, "observe")
        assert await call == (200, pytest.approx(5, abs=0.1))


@in_virtual_time
async def test_calls_that_wait_at_several_deployments_are_each_sent_once_after_a_switch():
    async with pool_of({"east": slots(1), "west": slots(1)}) as pool:
        calls = [pool.later(seconds=10) for _ in range(20)]
        await asyncio.sleep(1)
        switch(pool.nodes, "observe")
        await asyncio.sleep(0.01)
        assert pool.sent().total() == 20
        assert [record.outcome for record in await asyncio.gather(*calls)] == ["ok"] * 20
        assert all(gate.is_idle for gate in pool.nodes[0].scheduler.gates.values())


@in_virtual_time
async def test_a_conversation_leaves_a_warm_deployment_that_would_have_kept_it_waiting_long():
    async with pool_of({"east": slots(1), "west": slots(1, order=2)}, mode="observe") as pool:
        assert (await pool.call(talk="talk", seconds=30)).deployment == "east/m"
        pool.later(seconds=60)
        await asyncio.sleep(0.1)
        moved = await pool.call(talk="talk", turn=1, tokens=1000)
        assert (moved.deployment, moved.queued_seconds) == ("west/m", 0)


@in_virtual_time
async def test_a_failure_at_one_deployment_is_the_callers_to_retry():
    async with pool_of({"east": {}, "west": {"order": 2}}, mode="observe") as pool:
        pool.troubles["east"] = Ending.OVERLOADED
        assert (await pool.call()).status == 503
        assert pool.sent() == {"east": 1}


@pytest.mark.parametrize("nodes", [1, 3])
@in_virtual_time
async def test_a_bucket_is_left_empty_and_not_in_debt(nodes):
    async with bench({"limits": {"tpm": 60_000}}, mode="observe", nodes=nodes) as world:
        await asyncio.gather(*(world.loop(30, 10, node=number) for number in range(nodes)))
        await asyncio.sleep(0.1)
        switch(world.nodes, "enforce")
        assert (await world.call(CRITICAL)).queued_seconds < 3
        # The bucket refills by one call each second, so the flood has left none saved up.
        records = await asyncio.gather(*(world.call(CRITICAL) for _ in range(20)))
        assert max(record.queued_seconds for record in records) == pytest.approx(20, abs=3)


@in_virtual_time
async def test_a_limit_from_headers_is_enforced_from_the_moment_of_the_switch():
    async with bench(mode="observe", provider_tpm=120_000, sends_headers=True) as world:
        await world.loop(30, 8)
        assert world.provider.throttled > 100
        world.provider.throttled = 0
        switch(world.nodes, "enforce")
        assert world.gate.state() == "up"
        assert [(limit.name, limit.figure) for limit in world.gate.limits] == [("tpm", 120_000)]
        records = await world.loop(60, 8, CRITICAL)
        assert world.provider.throttled <= 2
        assert len(records) == pytest.approx(120, rel=0.1)


async def observed_and_then_enforced(**manners):
    """Callers offer four times a bucket's three calls a second. Each mode lasts two minutes.

    Returns the gate's status at the end of observing and just after, and the run.
    """
    world = World(0, (WorldLimit("bucket", False, 3, 10),), 3, load=4, answer_seconds=1, seconds=240)
    world = dataclasses.replace(world, **manners)
    statuses = []

    def watch(node):
        def enforce():
            statuses.extend(gates_status(node.scheduler))
            switch([node], "enforce")
            statuses.extend(gates_status(node.scheduler))

        switch([node], "observe")
        asyncio.get_running_loop().call_later(120, enforce)

    run = await gated(world, watch=watch)
    return *statuses, run


@in_virtual_time
async def test_a_pace_is_learned_from_bare_429s():
    before, after, run = await observed_and_then_enforced()
    assert before["notes"][0].startswith("If it enforced: ")
    assert after["state"] == "up"
    (pace,) = [limit["limit"] for limit in after["limits"] if limit["name"] == PACE]
    assert pace == pytest.approx(180, rel=0.4)
    assert count_between(run.accepted_at, 120, 180) > 0.9 * 180
    assert count_between(run.refused_at, 120, 180) < count_between(run.refused_at, 60, 120) / 4


@in_virtual_time
async def test_a_provider_whose_refusals_have_used_up_its_quota_recovers_after_the_switch():
    before, after, run = await observed_and_then_enforced(refusals_use_quota=True, retry_after="a constant")
    assert count_between(run.accepted_at, 30, 120) == 0
    assert (before["state"], after["state"]) == ("paused", "up")
    assert count_between(run.accepted_at, 120, 240) > 0.7 * 360


async def learned_slots(capacity, loads):
    """Of a tool that shares its time among its calls, after ten seconds under each load."""
    running = 0

    async def call_until(ends_at):
        nonlocal running
        while now() < ends_at:
            async with ToolCall(node.scheduler, CallRecord("tool", Caller(), "db", 0)).admitted() as attempt:
                running += 1
                await asyncio.sleep(0.001)
                await asyncio.sleep(0.2 * max(1, running / capacity))
                running -= 1
                attempt.end(Ending.ANSWERED)

    async with cluster({"mode": "observe", "tools": {"db": {}}}, 0) as (node,):
        for load in loads:
            await asyncio.gather(*(call_until(now() + 10) for _ in range(load)))
        (limit,) = node.scheduler.gates["tool", "db"].limits
        assert limit.name == CONCURRENCY
        return limit.size


@in_virtual_time
async def test_a_tools_capacity_is_learned_from_the_rise_and_fall_of_its_load():
    assert 10 <= await learned_slots(10, [3, 8, 20, 60, 5, 40]) <= 20


@in_virtual_time
async def test_a_tool_that_has_shown_no_queue_is_not_limited_below_the_load_that_it_took():
    assert await learned_slots(1000, [50, 50, 5]) == 50
