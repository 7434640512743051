"""Calls whose budget is reserved by running calls, and not spent."""

import asyncio

import pytest

from swarmgate.core.budgets import balances
from swarmgate.runtime.budgets import queue as budget_queue
from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.running import until
from tests.support.valkey import valkey
from tests.support.virtual import CRITICAL, TRIVIAL, bench, in_virtual_time


def budget(tokens, **more):
    return [{"tokens": tokens, "per": "month", **more}]


@pytest.mark.parametrize("shared", [False, True], ids=["one node", "two nodes on Valkey"])
async def test_small_uncapped_calls_wait_for_reservations_to_settle_and_all_run(start, stack, provider, shared):
    provider.hold()
    settings = {"budgets": [{"tokens": 100_000, "per": "task"}]}
    if shared:
        settings["store"] = stack.enter_context(valkey()).url
    gateways = [await start(**settings) for _ in range(1 + shared)]
    calls = asyncio.gather(*(gateways[number % len(gateways)].chat(task="job") for number in range(20)))
    await until(lambda: provider.open == 7 and sum(gateway.waiting for gateway in gateways) == 13)
    provider.release()
    assert [got.status for got in await calls] == [200] * 20


@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_capped_calls_wait_too_and_are_refused_only_once_the_budget_is_spent(nodes):
    async with bench(budgets=budget(10_000), nodes=nodes) as b:
        records = await asyncio.gather(*(b.call(tokens=990, cap=4000, node=number % nodes) for number in range(20)))
        answered = [record for record in records if record.outcome == "ok"]
        assert len(answered) == 6  # After six answers of 1,000 tokens, less than one call's reservation is left.
        assert {record.outcome for record in records} == {"ok", "budget"}
        assert {record.waited_on for record in answered if record.queued_seconds > 0.5} == {"budget"}
        await asyncio.sleep(1)
        for node in b.nodes:
            check_drained(node)


@in_virtual_time
async def test_a_large_critical_claim_is_not_starved_by_small_trivial_ones():
    async with bench(budgets=budget(1_000_000)) as b:
        flood = asyncio.ensure_future(b.loop(20, 100, TRIVIAL, tokens=10, cap=20_000))
        await asyncio.sleep(5.5)
        record = await b.call(CRITICAL, tokens=10, cap=900_000)
        assert record.outcome == "ok"
        assert record.queued_seconds <= 1.1
        await flood


@in_virtual_time
async def test_a_call_that_waits_for_its_budget_holds_no_slot():
    async with bench({"limits": {"concurrency": 2}}, budgets=budget(6000, agent="capped")) as b:
        covered = [b.later(agent="capped", tokens=10, cap=4000) for _ in range(3)]
        await asyncio.sleep(0.1)
        assert (await b.call(agent="free")).queued_seconds == 0
        assert [record.outcome for record in await asyncio.gather(*covered)] == ["ok"] * 3


@in_virtual_time
async def test_the_wait_for_a_budget_ends_like_any_other_wait():
    async with bench(budgets=budget(6000), queue={"max_tickets": 2}) as b:
        running = b.later(tokens=10, cap=4000)
        await asyncio.sleep(0.1)
        impatient = await b.call(tokens=10, cap=4000, max_wait_seconds=0.1)
        assert impatient.outcome == "waited-too-long"
        assert "a budget that running calls have reserved" in str(impatient.trace)

        waiting = [b.later(priority, tokens=10, cap=4000) for priority in (TRIVIAL, TRIVIAL, CRITICAL)]
        await asyncio.sleep(0.1)
        b.node.scheduler.drain()
        outcomes = [record.outcome for record in await asyncio.gather(*waiting, running)]
        assert outcomes == ["unavailable", "queue-full", "unavailable", "ok"]
        check_drained(b.node)


@in_virtual_time
async def test_small_claims_pass_a_large_one_of_their_priority_only_within_the_room_that_it_does_not_need():
    async with bench(budgets=budget(100_000)) as b:
        b.later(tokens=10, cap=50_000)
        await asyncio.sleep(0.1)
        large = b.later(tokens=10, cap=70_000)
        await asyncio.sleep(0.1)
        small = [b.later(tokens=10, cap=12_000) for _ in range(3)]
        trivial = b.later(TRIVIAL, tokens=10, cap=10)
        first, second, third = await asyncio.gather(*small)
        assert first.queued_seconds == 0
        assert second.queued_seconds == 0
        assert third.waited_on == "budget"
        assert (await trivial).waited_on == "budget"
        assert (await large).queued_seconds == pytest.approx(0.9, abs=0.05)


@in_virtual_time
async def test_a_call_that_is_refused_because_too_many_pots_are_open_opens_none(monkeypatch):
    monkeypatch.setattr(balances, "POTS_MAX", 3)
    async with bench(budgets=[{"tokens": 100_000, "per": "task"}]) as b:
        outcomes = [(await b.call(task=f"task-{number // 2}")).outcome for number in range(10)]
        assert outcomes == ["ok"] * 6 + ["budget"] * 4
        assert len(b.node.store.balances.current(0)) == 3


@in_virtual_time
async def test_required_calls_get_room_in_a_budget_before_speculative_ones():
    async with bench(budgets=budget(100_000)) as b:
        speculative = [b.later(tokens=10, cap=60_000, speculative=True) for _ in range(4)]
        await asyncio.sleep(0.5)
        required = await b.call(tokens=10, cap=60_000)
        assert required.queued_seconds < 1  # It waited only for the one that was running.
        await asyncio.gather(*speculative)


async def test_calls_that_wait_for_another_nodes_reservation_only_poll_the_store(start, stack, provider, monkeypatch):
    provider.hold()
    settings = {"budgets": budget(100_000), "store": stack.enter_context(valkey()).url}
    holder, waiter = [await start(**settings) for _ in range(2)]
    holder.later(holder.chat({"max_tokens": 60_000}))
    await until(lambda: provider.open == 1)
    monkeypatch.setattr(budget_queue, "POLL_SECONDS", 3600)
    for _ in range(3):
        waiter.later(waiter.chat({"max_tokens": 60_000}))

    async def all_wait_for_the_budget():  # The node's count includes tickets at the gate, which await the store.
        return [pot["waiting"] for pot in (await waiter.status())["budgets"]] == [3]

    await until(all_wait_for_the_budget)  # If each refusal woke the others, they would never all be waiting.
    (pot,) = (await waiter.status())["budgets"]
    assert pot["waiting"] == 3
