"""A gateway process with a low limit on file descriptors."""

import asyncio
import resource

import psutil
import pytest

from swarmgate.transport.descriptors import DescriptorBudget
from tests.support.crowd import make_room_for_sockets, served_with_descriptors, trivial_crowd
from tests.support.provider import FakeProvider, answer
from tests.support.running import Caller, until

BUDGET = DescriptorBudget(256)
CALLERS = 750
QUEUE_FULL = (429, "queue-full", True)


@pytest.fixture
def serve(stack, provider, tmp_path):
    make_room_for_sockets(stack, 4 * CALLERS)

    def serve(model=None, **others):
        providers = {"openai": {"base_url": provider.url, "models": {"m": model or {}}}, **others}
        return stack.enter_context(
            served_with_descriptors(BUDGET.limit, {"providers": providers, "data_dir": str(tmp_path)})
        )

    return serve


def hold_all_but_critical(provider):
    provider.hold()
    held, prompt = provider.usually, answer()
    provider.usually = lambda request, seen: (prompt if seen.json.get("user") else held)(request, seen)


async def test_every_critical_call_gets_past_a_crowd_that_runs(serve, provider, stack):
    hold_all_but_critical(provider)
    process = serve()
    async with trivial_crowd(stack, process.url, CALLERS) as endings:
        await until(lambda: endings.total() > CALLERS)
        for _ in range(4):
            caller = Caller(stack, process.url)
            replies = await asyncio.gather(*(caller.chat({"user": "on-call"}, priority="critical") for _ in range(20)))
            assert [got.status for got in replies] == [200] * 20
    assert set(endings) == {QUEUE_FULL}
    log = process.log.read_text()
    assert "The limit of 256 file descriptors bounds the queue" in log
    assert "Too many open files" not in log


async def test_critical_calls_take_the_places_of_a_crowd_that_waits(serve, provider, stack):
    provider.hold()
    process = serve({"limits": {"concurrency": 4}})
    caller = Caller(stack, process.url)
    count = BUDGET.calls - 4  # They need every place but those of the four trivial calls that run.

    async with trivial_crowd(stack, process.url, CALLERS) as endings:
        await until(lambda: endings.total() > CALLERS)
        calls = [caller.later(caller.chat(priority="critical")) for _ in range(count)]

        async def all_wait():
            (gate,) = (await caller.status())["gates"]
            return gate["waiting_by_priority"]["critical"] == count

        await until(all_wait)
        assert not any(call.done() for call in calls)
        assert set(endings) == {QUEUE_FULL}
        provider.release()
        assert [(await call).status for call in calls] == [200] * count


async def test_connections_that_send_nothing_make_way(serve, stack):
    process = serve()
    readers = []
    for _ in range(BUDGET.callers + 20):
        reader, writer = await asyncio.open_connection(*process.url.removeprefix("http://").split(":"))
        stack.callback(writer.close)
        readers.append(reader)
    assert (await Caller(stack, process.url).chat(priority="critical")).status == 200
    assert [reader.at_eof() for reader in readers] == [True] * 21 + [False] * (BUDGET.callers - 1)


async def test_idle_connections_to_some_providers_leave_descriptors_for_others(serve, stack):
    providers = {name: await stack.enter_async_context(FakeProvider()) for name in "abcd"}
    process = serve(**{name: {"api": "openai", "base_url": each.url} for name, each in providers.items()})
    caller = Caller(stack, process.url)
    for name, each in providers.items():
        each.hold()
        calls = [caller.later(caller.chat(provider=name, priority="critical")) for _ in range(BUDGET.calls)]
        await until(lambda each=each, calls=calls: each.open == BUDGET.calls or any(call.done() for call in calls))
        assert each.open == BUDGET.calls
        each.release()
        assert {(await call).status for call in calls} == {200}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can change another process's limit")
async def test_a_caller_that_cannot_be_accepted_waits_until_it_can(serve, stack):
    process = serve()
    gateway = psutil.Process(process.pid)
    gateway.rlimit(resource.RLIMIT_NOFILE, (8, BUDGET.limit))
    caller = Caller(stack, process.url)
    call = caller.later(caller.chat())
    await until(lambda: "could not be accepted" in process.log.read_text())
    await asyncio.sleep(0.3)
    gateway.rlimit(resource.RLIMIT_NOFILE, (BUDGET.limit, BUDGET.limit))
    assert (await call).status == 200
    assert process.log.read_text().count("could not be accepted") == 1
