import asyncio

import pytest

from swarmgate.core.tasks import TASK_TTL_SECONDS
from tests.support.virtual import bench, in_virtual_time


@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_a_new_deadline_begins_a_new_run_of_a_task_whose_last_run_is_over(nodes):
    async with bench(nodes=nodes) as b:
        last_node = nodes - 1
        assert (await b.call(task="nightly", deadline_seconds=5)).outcome == "ok"
        assert (await b.call(task="nightly/step", deadline_seconds=3, node=last_node)).outcome == "ok"
        await asyncio.sleep(10)
        assert (await b.call(task="nightly")).outcome == "cancelled"
        assert (await b.call(task="nightly", deadline_seconds=0)).outcome == "cancelled"

        assert (await b.call(task="nightly", deadline_seconds=20, node=last_node)).outcome == "ok"
        assert (await b.call(task="nightly/step")).outcome == "ok"
        assert (await b.call(task="nightly/step", node=last_node)).outcome == "ok"
        await asyncio.sleep(20)
        assert (await b.call(task="nightly/step")).outcome == "cancelled"


@in_virtual_time
async def test_a_deadline_is_not_put_off_while_it_holds_or_while_a_call_is_open():
    async with bench() as b:
        await b.call(task="job", deadline_seconds=2.5)
        await b.call(task="job", deadline_seconds=100)
        still_open = b.later(task="job")
        await asyncio.sleep(0.7)
        assert (await b.call(task="job", deadline_seconds=100)).outcome == "cancelled"
        assert (await still_open).outcome == "ok"


@in_virtual_time
async def test_a_child_cannot_begin_a_new_run_for_its_parent():
    async with bench() as b:
        await b.call(task="job", deadline_seconds=2)
        await asyncio.sleep(5)
        assert (await b.call(task="job/child", deadline_seconds=100)).outcome == "cancelled"


@pytest.mark.parametrize("task", ["loop", "loop/child"])
@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_a_cancelled_loop_stays_cancelled_for_as_long_as_it_keeps_calling(nodes, task):
    async with bench(nodes=nodes) as b:
        b.node.scheduler.task_tracker.cancel("", "loop")
        for _ in range(60):
            await asyncio.sleep(30)
            assert (await b.call(task=task, deadline_seconds=60)).outcome == "cancelled"
        assert (await b.call(task=task, node=nodes - 1)).outcome == "cancelled"
        await asyncio.sleep(TASK_TTL_SECONDS + 1)
        assert (await b.call(task=task)).outcome == "ok"
