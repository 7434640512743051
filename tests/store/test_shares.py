"""Nodes whose store is away, in virtual time."""

import asyncio

import pytest

from swarmgate.store.shares import EVEN_AFTER_SECONDS
from tests.support.virtual import CRITICAL, STANDARD, bench, in_virtual_time, now

# Either allows 600 calls a minute, since a call counts as 1,000 tokens and takes a second.
QUOTA = {"limits": {"tpm": 600_000}}
SLOTS = {"limits": {"concurrency": 10}}


def store_goes_down(sim, seconds):
    sim.node.store.server.go_down(seconds)


def gate_of(sim, node):
    return sim.nodes[node].models.catalog.entry("sim", "big", "").gate


async def pause(sim, node, seconds):
    gate_of(sim, node).core.pause_for(seconds, now())
    gate_of(sim, node).refresh(older_than_seconds=-1)
    await asyncio.sleep(0.1)


def answered(records):
    return sum(record.outcome == "ok" for record in records)


@pytest.mark.parametrize("limits", [QUOTA, SLOTS], ids=["quota", "slots"])
@pytest.mark.parametrize("last_call", ["never", "long before", "just before", "under way"])
@in_virtual_time
async def test_critical_work_at_an_idle_node_gets_an_even_share_and_the_busy_node_makes_room(limits, last_call):
    async with bench(limits, nodes=2) as sim:
        if last_call == "long before":
            await sim.call(node=1)
        busy = asyncio.ensure_future(sim.loop(300, 64, STANDARD, node=0))
        await asyncio.sleep(120)
        if last_call == "just before":
            await sim.call(CRITICAL, node=1)
        if last_call == "under way":
            sim.later(CRITICAL, node=1)
        await asyncio.sleep(0.5)
        store_goes_down(sim, 600)
        answered_before = answered(sim.records)
        critical = answered(await sim.loop(60, 64, CRITICAL, node=1))
        together = answered(sim.records) - answered_before
        await busy
    assert 0.48 <= critical / 600 <= 0.56
    assert 0.95 <= together / 600 <= 1.1


@in_virtual_time
async def test_a_busy_node_loses_little_in_a_short_outage_and_has_an_even_share_in_a_long_one():
    async with bench(QUOTA, nodes=4) as sim:
        busy = asyncio.ensure_future(sim.loop(200, 64))

        async def part_used(seconds):
            before = answered(sim.records)
            await asyncio.sleep(seconds)
            return (answered(sim.records) - before) / (10 * seconds)

        await asyncio.sleep(120)
        store_goes_down(sim, 1)
        assert await part_used(3) >= 0.9
        store_goes_down(sim, 60)
        await asyncio.sleep(EVEN_AFTER_SECONDS + 1)
        assert await part_used(40) == pytest.approx(0.25, abs=0.01)
        await busy


@in_virtual_time
async def test_an_idle_nodes_first_call_goes_at_once_however_large():
    async with bench(QUOTA, nodes=2) as sim:
        store_goes_down(sim, 60)
        assert (await sim.call(tokens=200_000, node=1)).queued_seconds == 0


@in_virtual_time
async def test_what_an_idle_node_only_assumed_to_be_used_is_there_after_the_outage():
    async with bench(QUOTA, nodes=2) as sim:
        store_goes_down(sim, 0.5)
        await sim.call(node=1)
        await asyncio.sleep(0.1)
        records = await asyncio.gather(*(sim.call() for _ in range(500)))
    assert max(record.queued_seconds for record in records) < 1


@pytest.mark.parametrize("paused_by", [0, 1], ids=["this node", "another node"])
@in_virtual_time
async def test_a_share_keeps_a_pause_from_before_the_outage(paused_by):
    async with bench(QUOTA, nodes=2) as sim:
        await pause(sim, paused_by, 20)
        assert (await sim.call(max_wait_seconds=0.5)).outcome == "waited-too-long"
        await asyncio.sleep(0.5)  # The last exchange before the outage asks for no grant, so it hears of no pause.
        store_goes_down(sim, 60)
        assert (await sim.call()).queued_seconds == pytest.approx(19, abs=0.3)


@in_virtual_time
async def test_a_pause_that_began_in_an_outage_holds_on_every_node_after_it():
    async with bench(QUOTA, nodes=2) as sim:
        store_goes_down(sim, 1)
        await pause(sim, 0, 20)
        await asyncio.sleep(1)
        first = sim.later(node=0)
        await asyncio.sleep(0.1)
        records = await asyncio.gather(first, sim.call(node=1))
    assert min(record.queued_seconds for record in records) == pytest.approx(19, abs=0.3)
