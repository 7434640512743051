"""The bound on open calls. With a bound of ten, trivial calls may fill six places and standard ones eight."""

import asyncio

import pytest

from swarmgate.transport.descriptors import DescriptorBudget
from tests.support.provider import error
from tests.support.running import until


@pytest.fixture
def bounded(start, provider):
    async def bounded(*arguments, **settings):
        provider.hold()
        gateway = await start(*arguments, **settings)
        gateway.open_calls = gateway.node.scheduler.open_calls
        gateway.open_calls.set_bound(10)
        return gateway

    return bounded


async def fill(gateway, count, body=None, **headers):
    wanted = len(gateway.open_calls) + count
    calls = [gateway.later(gateway.chat(body, **headers)) for _ in range(count)]
    await until(lambda: len(gateway.open_calls) == wanted)
    return calls


async def test_each_priority_is_refused_at_its_own_bound_and_its_connection_is_closed(bounded, provider):
    gateway = await bounded()
    calls = []
    for priority, count in (("trivial", 6), ("standard", 2), ("critical", 2)):
        calls += await fill(gateway, count, priority=priority)
        got = await gateway.chat(priority=priority)
        assert (got.status, got["reason"]) == (429, "queue-full")
        assert int(got.headers["retry-after"]) >= 1
        assert got.headers["connection"] == "close"
    provider.release()
    assert {(await call).status for call in calls} == {200}
    assert len(provider.seen) == 10
    assert len(gateway.open_calls) == 0


async def test_a_backlog_at_one_gate_makes_way_for_a_call_that_another_can_run(bounded, provider):
    gateway = await bounded({"limits": {"concurrency": 1}})
    backlog = await fill(gateway, 8)
    gateway.later(gateway.chat({"model": "other"}))
    done, _ = await asyncio.wait(backlog, return_when=asyncio.FIRST_COMPLETED)
    assert [call.result()["reason"] for call in done] == ["queue-full"]
    await until(lambda: provider.open == 2)
    assert len(gateway.open_calls) == 8


async def test_a_waiting_call_is_never_dropped_for_a_less_important_one(bounded):
    gateway = await bounded({"limits": {"concurrency": 1}})
    await fill(gateway, 8)
    assert (await gateway.chat({"model": "other"}, priority="trivial"))["reason"] == "queue-full"
    assert gateway.waiting == 7


async def test_a_retry_keeps_its_place(bounded, provider):
    gateway = await bounded()
    await fill(gateway, 5, priority="trivial")
    await until(lambda: provider.open == 5)
    provider.usually = error(500)
    await gateway.chat(priority="trivial")
    assert (await gateway.record()).attempts > 1


async def test_a_request_that_passes_no_gate_counts_as_standard(bounded):
    gateway = await bounded()
    await fill(gateway, 8)
    assert (await gateway.get("/openai/v1/models"))["reason"] == "queue-full"
    assert (await gateway.get("/healthz")).status == 200


async def test_a_caller_that_leaves_frees_its_place_and_a_held_lease_takes_none(bounded):
    gateway = await bounded(tools={"db": {"limits": {"concurrency": 20}}})
    assert {(await gateway.post("/api/leases", {"tool": "db"})).status for _ in range(12)} == {200}
    for call in await fill(gateway, 8):
        call.cancel()
    await until(lambda: len(gateway.open_calls) == 0)


@pytest.mark.parametrize("limit", [128, 256, 1024, 4096, 65_536, 1_048_576])
def test_all_that_may_be_open_fits_the_limit(limit):
    budget = DescriptorBudget(limit)
    assert budget.callers + budget.calls + 3 * budget.idle_per_pool <= limit - 48
