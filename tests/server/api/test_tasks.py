import asyncio

import openai
import pytest
from aiohttp import web

from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.processes import swarmgate
from tests.support.provider import error
from tests.support.running import HI, ours, until


async def test_a_child_inherits_its_parents_priority_and_cannot_raise_it(start):
    gateway = await start()
    calls = [
        ("a", "trivial"),
        ("a/b", None),
        ("a/b/c", "critical"),
        ("z", "critical"),
        ("z/y", None),
        ("z/x", "trivial"),
    ]
    assert [(await gateway.chat(task=task, priority=priority))["priority"][0] for task, priority in calls] == list(
        "tttcct"
    )


async def test_a_child_cannot_outlast_its_parents_deadline(start, provider):
    gateway = await start({"limits": {"rpm": 1}})
    await gateway.chat(task="a", deadline=0.3)
    got = await gateway.chat(task="a/b", deadline=600)
    assert got["reason"] == "cancelled"
    assert "deadline" in got.message


async def test_depth_fan_out_and_retries_have_caps(start, provider):
    gateway = await start(
        tasks={"max_depth": 2, "max_children": 2, "max_retries": 2}, tools={"db": {"url": provider.url}}
    )
    assert "max_depth" in (await gateway.chat(task="a/b/c")).message
    provider.usually = error(500)
    assert [(await gateway.get("/tools/db", task=f"failing/try-{n}")).status for n in range(4)] == [500, 500, 500, 429]
    provider.hold()
    for child in "bc":
        gateway.later(gateway.chat(task=f"a/{child}"))
    await until(lambda: provider.open == 2)
    assert "max_children" in (await gateway.chat(task="a/d")).message


async def test_cancelling_a_task_frees_all_that_waits_or_runs_beneath_it(start, provider):
    provider.hold(after=2)
    gateway = await start({"limits": {"concurrency": 2}}, api_key="k")
    stream = await gateway.openai().chat.completions.create(
        model="m", messages=HI, stream=True, extra_headers=ours(task="job/a")
    )
    beneath = [gateway.later(gateway.chat(task=task)) for task in ("job", "job/b/c")]
    await until(lambda: gateway.waiting == 1)
    bystander = gateway.later(gateway.chat(task="job2"))
    await until(lambda: gateway.waiting == 2)
    tasks = (await gateway.get("/api/tasks")).json["tasks"]
    assert {"name": "job", "owner": "", "priority": "standard", "waiting": 1, "running": 2} in tasks
    assert "3" in (await asyncio.to_thread(swarmgate, "cancel", "job", "--url", gateway.url)).stdout
    assert {(await call)["reason"] for call in [*beneath, gateway.chat(task="job/late")]} == {"cancelled"}
    with pytest.raises(openai.APIError, match="cancelled"):
        [chunk async for chunk in stream]
    await until(lambda: provider.open == 1)
    provider.release()
    assert (await bystander).status == 200
    check_drained(gateway.node)


async def test_parents_that_wait_for_their_children_at_the_same_gate_all_finish(start, provider):
    working, peak = 0, 0

    async def work(request, seen):
        nonlocal working, peak
        if name := request.query.get("parent"):
            children = await asyncio.gather(*(gateway.get("/tools/db", task=f"{name}/{child}") for child in "ab"))
            return web.json_response([child.status for child in children])
        peak = max(peak, working := working + 1)
        await asyncio.sleep(0.01)
        working -= 1
        return web.Response()

    provider.usually, gateway = work, await start(tools={"db": {"url": provider.url, "limits": {"concurrency": 2}}})
    parents = await asyncio.gather(*(gateway.get(f"/tools/db?parent=p{n}", task=f"p{n}") for n in range(5)))
    assert [parent.json for parent in parents] == [[200, 200]] * 5
    assert len(provider.seen) == 15
    assert peak <= 2
    check_drained(gateway.node)


@pytest.mark.parametrize("task", ["x/../y", "..", ".", "a\\..;b&c+d"])
async def test_a_task_whose_name_a_path_cannot_hold_is_cancelled(start, provider, task):
    gateway = await start()
    provider.hold()
    call, other = (gateway.later(gateway.chat(task=name)) for name in (task, "y"))
    await until(lambda: gateway.running == 2)
    printed = await asyncio.to_thread(swarmgate, "cancel", task, "--url", gateway.url)
    assert "Calls ended on this node: 1." in printed.stdout
    assert (await call)["reason"] == "cancelled"
    assert (await gateway.request("DELETE", "/api/tasks")).status == 400
    provider.release()
    assert (await other).status == 200
