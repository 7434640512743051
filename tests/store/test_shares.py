"""Nodes whose store is away, in virtual time."""

import asyncio

import pytest

from swarmgate.store.shares import EVEN_AFTER_SECONDS
from tests.support.virtual import CRITICAL, STANDARD, bench, in_virtual_time

# Either allows 600 calls a minute, since a call counts as 1,000 tokens and takes a second.
QUOTA = {"limits": {"tpm": 600_000}}
SLOTS = {"limits": {"concurrency": 10}}


def store_goes_down(sim, seconds):
    sim.node.store.server.go_down(seconds)


def answered(records):
    return sum(record.outcome == "ok" for record in records)


@pytest.mark.parametrize("limits", [QUOTA, SLOTS], ids=["quota", "slots"])
@pytest.mark.parametrize("last_call", ["never", "long before", "just before", "under way"])
@in_virtual_time
async def test_critical_work_at_an_idle_node_gets_an_even_share_and_the_busy_node_makes_room(limits, last_call):
    async with bench(limits | {"reserve": {}}, nodes=2) as sim:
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
