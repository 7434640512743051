"""Each block of a guard, a lease or a task ends itself, in whatever order and context that happens.

A block is named by the task in which it was entered, so that the settlements show whose slot was freed.
"""

import asyncio
import threading
from contextlib import AsyncExitStack, ExitStack, suppress

import pytest

import swarmgate
from swarmgate.client.link import current_link
from swarmgate.client.task_state import current_task
from tests.support.running import until


def rows(manager):
    with manager:
        yield 1
        yield 2


async def async_rows(manager):
    async with manager:
        yield 1
        yield 2


def current_name():
    task = current_task()
    return task.caller.task if task else None


async def test_a_break_out_of_a_guarded_async_generator_inside_another_guard_frees_both_slots(gates, settled):
    async with swarmgate.guard("db"):
        async for _ in async_rows(swarmgate.guard("wide")):
            break
    assert gates.is_idle("db")
    await until(lambda: len(settled) == 2)
    assert gates.is_idle("wide")
    assert sorted(outcome for _, outcome in settled) == ["cancelled", "ok"]


async def test_an_outer_block_does_not_free_the_slot_of_a_suspended_generator_with_the_same_guard(gates, settled):
    shared = swarmgate.guard("wide")
    generator = async_rows(shared)
    with swarmgate.task("outer"):
        async with shared:
            with swarmgate.task("generator"):
                await anext(generator)
    assert settled == [("outer", "ok")]
    await generator.aclose()
    assert settled[1:] == [("outer/generator", "cancelled")]


async def test_a_guarded_generator_stepped_with_to_thread_frees_its_own_slot(gates):
    generator = rows(swarmgate.guard("db"))
    async with swarmgate.guard("wide"):
        while await asyncio.to_thread(next, generator, None):
            assert not gates.is_idle("db")
        assert gates.is_idle("db")
        assert not gates.is_idle("wide")
    assert gates.is_idle("wide")


@pytest.mark.parametrize("kind", ["guard", "lease"])
@pytest.mark.parametrize("threaded", [False, True])
async def test_interleaved_generators_that_share_one_object_each_free_their_own_slot(settled, kind, threaded):
    shared = swarmgate.guard("wide") if kind == "guard" else swarmgate.lease("bedrock/big", input_tokens=1)
    generators = {name: rows(shared) if threaded else async_rows(shared) for name in "abc"}

    async def step(name):
        return await (asyncio.to_thread(next, generators[name], None) if threaded else anext(generators[name], None))

    for name in "abc":
        with swarmgate.task(name):
            await step(name)
    for name in "bac":
        while await step(name):
            pass
    assert settled == [("b", "ok"), ("a", "ok"), ("c", "ok")]


async def test_threads_and_tasks_that_share_one_guard_each_free_their_own_slot(gates, settled):
    shared = swarmgate.guard("wide")
    may_end = {name: threading.Event() for name in ("thread-1", "task-1", "thread-2", "task-2")}
    inside = []

    def in_thread(name):
        with swarmgate.task(name), shared:
            inside.append(name)
            may_end[name].wait(20)

    async def in_task(name):
        async with swarmgate.task(name), shared:
            inside.append(name)
            await until(may_end[name].is_set)

    calls = {}
    for name in may_end:
        calls[name] = asyncio.ensure_future(asyncio.to_thread(in_thread, name) if "thread" in name else in_task(name))
        await until(lambda: len(inside) == len(calls))
    for name, call in calls.items():
        may_end[name].set()
        await call
        assert settled[-1] == (name, "ok")
    assert gates.is_idle("wide")


async def test_exit_stacks_free_their_own_slots_in_any_order_and_from_anywhere(settled):
    shared = swarmgate.guard("wide")
    first = ExitStack()
    second = AsyncExitStack()
    third = ExitStack()
    with swarmgate.task("first"):
        await asyncio.to_thread(first.enter_context, shared)
    with swarmgate.task("second"):
        await second.enter_async_context(shared)
    with swarmgate.task("third"):
        await asyncio.to_thread(third.enter_context, shared)
    await asyncio.create_task(second.pop_all().aclose())
    await asyncio.to_thread(first.close)
    await asyncio.to_thread(third.close)
    assert [name for name, _ in settled] == ["second", "first", "third"]


async def test_a_block_entered_by_hand_does_not_take_the_slot_of_a_with_block(settled):
    shared = swarmgate.guard("wide")
    with swarmgate.task("by-hand"):
        await shared.__aenter__()
    async with swarmgate.task("with"), shared:
        await shared.__aexit__(None, None, None)
    assert [name for name, _ in settled] == ["by-hand", "with"]
    with pytest.raises(RuntimeError, match="has not been entered"):
        await shared.__aexit__(None, None, None)


async def test_a_generator_that_is_collected_on_the_librarys_thread_does_not_block_it(gates, settled):
    generators = [rows(swarmgate.guard("db"))]
    await asyncio.to_thread(next, generators[0])
    current_link().loop.call_soon_threadsafe(generators.clear)
    await until(lambda: settled)
    assert gates.is_idle("db")


def test_a_block_may_end_after_disconnect():
    swarmgate.embed({"tools": {"db": {}}})
    with swarmgate.guard("db"):
        swarmgate.disconnect()


async def test_tasks_that_share_one_lease_each_report_their_own_usage(gates):
    shared = swarmgate.lease("bedrock/big", input_tokens=1)
    both_inside = asyncio.Barrier(2)

    async def call(tokens):
        async with swarmgate.task(str(tokens)), shared:
            await both_inside.wait()
            shared.used(tokens, 0)

    await asyncio.gather(call(10), call(20))
    assert {record.caller.task: record.usage.input for record in gates.records} == {"10": 10, "20": 20}


async def test_a_break_out_of_a_generator_leaves_no_task_behind():
    async def named_rows():
        with swarmgate.task("generator"):
            yield 1

    with swarmgate.task("outer"):
        with swarmgate.task("inner"):
            async for _ in named_rows():
                break
        assert current_name() == "outer"
        async for _ in named_rows():
            break
        await until(lambda: current_name() == "outer")  # asyncio closes the generator a moment later.
    assert current_name() is None


async def test_a_generator_stepped_with_to_thread_does_not_end_its_consumers_task():
    def names():
        with swarmgate.task("generator"):
            yield current_name()
        yield current_name()

    generator = names()
    with swarmgate.task("outer"):
        assert await asyncio.to_thread(next, generator) == "outer/generator"
        assert await asyncio.to_thread(next, generator) == "outer"


def test_interleaved_generators_leave_the_consumer_in_its_own_task():
    with swarmgate.task("outer"):
        first = rows(swarmgate.task("first"))
        second = rows(swarmgate.task("second"))
        next(first)
        next(second)
        first.close()
        assert current_name() != "outer/first"
        second.close()
        assert current_name() == "outer"


async def test_one_task_object_may_be_entered_by_several_and_work_started_in_it_outlives_the_block():
    shared = swarmgate.task("shared")

    async def name_later():
        await asyncio.sleep(0.02)
        return current_name()

    async def enter(seconds):
        with suppress(KeyError), shared:
            later = asyncio.create_task(name_later())
            await asyncio.sleep(seconds)
            assert current_name() == "shared"
            raise KeyError
        assert current_name() is None
        assert await later == "shared"

    await asyncio.gather(enter(0), enter(0.01), enter(0.005))
