"""What all kinds of call share, tried where their features meet."""

import asyncio

import pytest

from swarmgate.core import tuning
from swarmgate.core.endings import Ending
from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.record import Caller, CallRecord
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.mesh.routing.agent_call import AgentCall
from swarmgate.mesh.routing.router import Query
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.provider import Says, answer
from tests.support.virtual import CRITICAL, TRIVIAL, bench, in_virtual_time, now


async def call_tool(node, seconds, **caller):
    record = CallRecord("tool", Caller(**caller), "db", node.clock.wall())
    async with ToolCall(node.scheduler, record).admitted() as attempt:
        await asyncio.sleep(seconds)
        attempt.end(Ending.ANSWERED)
    return record


async def hold_lease(node, request, settlement, seconds=0.0):
    lease = node.leases.open(Caller(), request)
    grant = await lease.wait_for_grant()
    await asyncio.sleep(seconds)
    return await node.leases.settle("", grant.id, settlement)


@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_a_critical_call_goes_next_past_the_children_of_a_running_call(nodes):
    async with bench(tools={"db": {"limits": {"rpm": 60}}}, nodes=nodes) as b:
        calls = [asyncio.ensure_future(call_tool(b.node, 500, task="job", priority=TRIVIAL))]
        await asyncio.sleep(0.1)
        calls += [
            asyncio.ensure_future(call_tool(b.node, 0.01, task=f"job/{number}", priority=TRIVIAL))
            for number in range(200)
        ]
        await asyncio.sleep(5)
        assert (await call_tool(b.nodes[-1], 0.01, priority=CRITICAL)).queued_seconds <= 1.2
        await asyncio.gather(*calls)


@pytest.mark.parametrize("limit", ["tpm", "input_tpm", "output_tpm"])
@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_a_lease_that_is_settled_with_a_billion_tokens_closes_its_model_for_two_buckets_at_most(nodes, limit):
    async with bench({"limits": {limit: 60_000}}, nodes=nodes) as b:
        request = LeaseRequest("sim/big", input_tokens=10)
        await hold_lease(b.node, request, Settlement(input_tokens=10**9, output_tokens=10**9))
        await asyncio.sleep(0.1)
        record = await b.call(CRITICAL, cap=None, node=nodes - 1)
        assert record.outcome == "ok"
        assert 59 < record.queued_seconds <= 120


async def test_after_one_answer_larger_than_the_quota_a_short_call_waits_and_runs(start, provider):
    # The quota refills in a fraction of a second, so that the test need not wait for two minutes.
    gateway = await start({"limits": {"tpm": 10_000, "burst_seconds": 0.2}})
    provider.script.append(answer(Says(output=12_000)))
    assert (await gateway.chat()).status == 200
    assert (await gateway.chat()).status == 200
    assert gateway.records[1].waited_on == "tpm"


@pytest.mark.parametrize("outcome", ["error", "timeout"])
@pytest.mark.parametrize("request_", [LeaseRequest("sim/big"), LeaseRequest(tool="db")], ids=["model", "tool"])
@in_virtual_time
async def test_leases_that_fail_count_against_their_service(request_, outcome):
    async with bench(tools={"db": {}}) as b:
        for _ in range(5):
            record = await hold_lease(b.node, request_, Settlement(outcome), seconds=0.3)
        gate = b.node.scheduler.gates[record.kind, record.gate]
        assert record.outcome == "error"
        assert gate.state() == "down"
        assert gate.successes == 0
        await asyncio.sleep(1)
        await hold_lease(b.node, request_, Settlement("ok"))
        assert gate.state() == "up"


@pytest.mark.parametrize(("outcome", "word"), [("rejected", "rejected"), ("cancelled", "left")])
@in_virtual_time
async def test_a_holders_own_mistake_or_cancellation_is_no_mark_against_the_service(outcome, word):
    async with bench() as b:
        records = [await hold_lease(b.node, LeaseRequest("sim/big"), Settlement(outcome), 0.3) for _ in range(12)]
        assert {record.outcome for record in records} == {word}
        assert b.gate.state() == "up"


@in_virtual_time
async def test_time_outs_that_were_mostly_spent_in_our_queue_are_no_mark_against_the_service():
    async with bench(tools={"db": {"limits": {"rpm": 60, "burst_seconds": 1}}}) as b:
        request = LeaseRequest(tool="db")
        await asyncio.gather(*(hold_lease(b.node, request, Settlement("timeout"), 0.1) for _ in range(12)))
        assert b.node.scheduler.gates["tool", "db"].state() == "up"


@in_virtual_time
async def test_a_required_call_passes_speculative_calls_that_came_before_it():
    async with bench(tools={"db": {"limits": {"concurrency": 2}, "pressure": {"max_latency_ms": 60_000}}}) as b:
        guesses = [asyncio.ensure_future(call_tool(b.node, 1, task=f"t/{n}", speculative=True)) for n in range(6)]
        await asyncio.sleep(0.01)
        await call_tool(b.node, 1, task="t/required")
        assert now() == pytest.approx(2)
        await asyncio.gather(*guesses)


async def test_an_observer_that_raises_is_logged_and_costs_the_call_nothing(start, caplog):
    gateway = await start()
    gateway.node.scheduler.observers.insert(0, lambda record: 1 / 0)
    assert (await gateway.chat(task="job")).status == 200
    assert len(gateway.records) == 1
    assert "ZeroDivisionError" in caplog.text
    check_drained(gateway.node)


@in_virtual_time
async def test_callers_that_leave_a_slow_model_do_not_lower_its_learned_slots():
    provider = {"api": "compatible", "base_url": "http://127.0.0.1:9/v1"}
    async with cluster({"providers": {"local": provider}}, 0) as (node,):
        for _ in range(4):
            await node.leases.open(Caller(), LeaseRequest(model="local/m", ttl_seconds=60)).running
        (slots,) = node.models.catalog.entry("local", "m", "").gate.snapshot().limits
        assert slots.size == tuning.SLOTS_AT_START


@in_virtual_time
async def test_an_agent_whose_tasks_broke_takes_all_tasks_again_once_it_is_back():
    async def task(node, ending, seconds):
        record = CallRecord("agent", Caller(), "work", node.clock.wall())
        with AgentCall(node.mesh, record, Query(capability="work")) as call:
            await call.prepare()
            async with call.admitted() as attempt:
                await asyncio.sleep(seconds)
                attempt.end(ending)
        return record.outcome

    async with cluster({}, 0) as (node,):
        node.mesh.registry.put(Listing("a", None, "a", Profile("", skills=[Skill("work")]), 8))
        for _ in range(10):
            await task(node, Ending.BROKEN, 1)
        outcomes = await asyncio.gather(*(task(node, Ending.ANSWERED, 5) for _ in range(8)))
        assert outcomes == ["ok"] * 8
