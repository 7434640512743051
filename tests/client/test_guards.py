import asyncio
import threading
import time

import pytest

import swarmgate
from swarmgate.client import held_lease
from swarmgate.client.link import current_link
from tests.support.running import until


async def test_one_guard_serves_threads_and_coroutines_in_priority_order(gates):
    order = []
    db = swarmgate.guard("db")

    @db
    def from_thread(name):
        order.append(name)

    @db
    async def from_coroutine(name):
        order.append(name)

    async with db:
        with swarmgate.task(priority="trivial"):
            calls = [asyncio.ensure_future(from_coroutine("trivial"))]
        await until(lambda: gates.waiting == 1)
        with swarmgate.task(priority="critical"):
            calls.append(asyncio.ensure_future(asyncio.to_thread(from_thread, "critical")))
        await until(lambda: gates.waiting == 2)
    await asyncio.gather(*calls)
    assert order == ["critical", "trivial"]


async def test_a_refusal_is_typed_and_carries_the_time_to_retry(gates):
    async with swarmgate.guard("db"):
        with swarmgate.task(max_wait_seconds=0), pytest.raises(swarmgate.WaitedTooLong) as refused:
            await swarmgate.guard("db").__aenter__()
    assert refused.value.reason == "waited-too-long"
    assert refused.value.retry_after_seconds >= 1
    with pytest.raises(swarmgate.SwarmgateError, match="did you mean 'db'"):
        await swarmgate.guard("dbb").__aenter__()


async def test_cancellation_and_errors_give_the_slot_back(gates):
    @swarmgate.guard("db")
    async def query(seconds):
        await asyncio.sleep(seconds)
        raise KeyError

    for delay in (0, 0.0005, 0.001, 0.002, 0.005, 0.02):
        calls = [asyncio.ensure_future(query(60)) for _ in range(2)]
        await asyncio.sleep(delay)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    with pytest.raises(KeyError):
        await query(0)
    assert gates.records[-1].outcome == "rejected"


async def test_a_lease_is_renewed_while_its_holder_blocks(gates, monkeypatch):
    monkeypatch.setattr(held_lease, "TTL_SECONDS", 1.5)
    await asyncio.to_thread(swarmgate.guard("db")(time.sleep), 2.5)
    assert gates.records[0].outcome == "ok"


async def test_a_tools_pressure_steps_down_the_leases_of_the_task_that_uses_it(gates):
    async def think():
        async with swarmgate.lease("bedrock/big", input_tokens=100, max_tokens=1000) as lease:
            lease.used(120, 30)
        return lease.model, lease.max_tokens

    gates.press(0.8)
    advised = []
    with swarmgate.task(priority="trivial", on_advice=advised.append) as task:
        async with swarmgate.guard("wide"):
            pass
        assert await think() == ("small", 500)
        assert task.advice == "step-down"
        assert advised == ["step-down"]
    with swarmgate.task(priority="trivial"):
        assert await think() == ("big", 1000)
    assert gates.records[-1].usage.input == 120
    assert gates.records[-1].usage.output == 30


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_long_park_saves_the_context_and_restores_it_before_the_call_goes_on(gates, threaded):
    events = []

    def park():
        events.append("parked")
        return "saved context"

    async def call():
        if threaded:
            return await asyncio.to_thread(swarmgate.guard("db")(events.append), "ran")
        async with swarmgate.guard("db"):
            return events.append("ran")

    async with swarmgate.guard("db"):
        with swarmgate.task(on_park=park, on_resume=events.append, park_after_seconds=0.05):
            parked = asyncio.ensure_future(call())
        await until(lambda: events)
    await parked
    assert events == ["parked", "saved context", "ran"]


def test_an_unreachable_gateway_raises_unless_the_user_chose_to_go_on():
    guarded = swarmgate.guard("db")(lambda: "ran")
    with pytest.raises(swarmgate.SwarmgateError, match="connect"):
        guarded()
    swarmgate.connect("http://127.0.0.1:9")
    with pytest.raises(swarmgate.GatewayUnreachable, match="No Swarmgate gateway answers"):
        guarded()
    swarmgate.connect("http://127.0.0.1:9", fail_open=True)
    assert swarmgate.fan_out_sync([guarded]).results == {"required-0": "ran"}


async def test_on_park_may_call_the_tool_that_its_own_call_waits_for(gates):
    events = []

    async def park():
        events.append("parking")
        async with swarmgate.guard("db"):
            return "saved"

    async def resume(saved):
        events.append(saved)

    async with swarmgate.guard("db"):
        with swarmgate.task(on_park=park, on_resume=resume, park_after_seconds=0.05):
            parked = asyncio.ensure_future(asyncio.to_thread(swarmgate.guard("db")(events.append), "ran"))
        await until(lambda: gates.waiting == 2)
    await parked
    assert events == ["parking", "saved", "ran"]


@pytest.mark.parametrize("kind", ["tool", "model"])
async def test_a_caller_that_leaves_with_its_grant_on_the_way_gives_it_back_unused(gates, monkeypatch, kind):
    take = current_link().gates.take
    granted = threading.Event()

    async def slow_to_arrive(*arguments):
        await take(*arguments)
        granted.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(current_link().gates, "take", slow_to_arrive)
    monkeypatch.setattr(held_lease, "TTL_SECONDS", 3600)
    blocks = {"tool": swarmgate.guard("db"), "model": swarmgate.lease("bedrock/big", input_tokens=9, max_tokens=64_000)}
    entering = asyncio.ensure_future(blocks[kind].__aenter__())
    await until(granted.is_set)
    entering.cancel()
    await until(lambda: gates.records)
    assert all(gate.is_idle for gate in gates.node.scheduler.gates.values())
    assert gates.records[0].usage.output == 0


async def test_cancelling_a_task_frees_a_running_blocks_slot_and_refuses_its_next_call(gates):
    with swarmgate.task() as task:
        async with swarmgate.guard("db"):
            await asyncio.to_thread(task.cancel)
            with pytest.raises(swarmgate.Cancelled):
                await swarmgate.guard("wide").__aenter__()
            assert gates.is_idle("db")
    assert [record.outcome for record in gates.records] == ["cancelled", "cancelled"]
