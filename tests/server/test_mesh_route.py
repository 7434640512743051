"""The mesh between a2a-sdk's own clients and servers."""

import asyncio

import pytest
from a2a import types
from a2a.utils.errors import A2AError, TaskNotFoundError
from mcp import Client

import swarmgate
from tests.support.agents import RealAgent, mesh_client, message, register, send
from tests.support.running import ours, until

STATE = types.TaskState


@pytest.fixture
def mesh(start, stack):
    async def mesh(*agents, concurrency=1, **settings):
        gateway = await start(**settings)
        for agent in agents:
            assert (
                await register(gateway, agent.name, url=(await agent.start(stack)).url, concurrency=concurrency)
            ).status == 200
        return gateway

    return mesh


@pytest.mark.parametrize("caller", ["1.0", "0.3"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_every_method_between_callers_and_agents_of_either_version(mesh, stack, caller, version):
    agents = {name: RealAgent(name, version=version) for name in "ab"}
    gateway = await mesh(*agents.values())
    plain, streaming, polling = [
        await mesh_client(stack, gateway, version=caller, **how) for how in ({}, {"streaming": True}, {"polling": True})
    ]

    done = await send(plain, "hi")
    assert (done.status.state, done.artifacts[0].parts[0].text) == (STATE.TASK_STATE_COMPLETED, "a: hi")
    assert (await plain.get_task(types.GetTaskRequest(id=done.id))).artifacts == done.artifacts
    kinds = [event.WhichOneof("payload") async for event in streaming.send_message(message("hi"))]
    assert kinds == ["task", "status_update", "artifact_update", "status_update"]

    asking = await send(plain, "ask")
    await until(lambda: not gateway.running)
    owner = gateway.records[-1].served_by
    followed = await send(plain, "more", task_id=asking.id, context_id=asking.context_id)
    assert (asking.status.state, followed.artifacts[0].parts[0].text) == (
        STATE.TASK_STATE_INPUT_REQUIRED,
        f"{owner}: more",
    )

    first, second = await send(polling, "slow"), await send(polling, "slow")
    assert gateway.running == 2  # their HTTP calls are over, and they still hold their slots
    assert (await plain.cancel_task(types.CancelTaskRequest(id=first.id))).status.state == STATE.TASK_STATE_CANCELED
    events = streaming.subscribe(types.SubscribeToTaskRequest(id=second.id))
    await anext(events)
    for agent in agents.values():
        agent.go_on.set()
    assert [event async for event in events][-1].status_update.status.state == STATE.TASK_STATE_COMPLETED
    await until(lambda: not gateway.running)
    with pytest.raises(TaskNotFoundError):
        await plain.get_task(types.GetTaskRequest(id="unknown"))


async def test_tasks_wait_by_priority_and_take_whichever_agent_frees(mesh, stack):
    a, b = RealAgent("a"), RealAgent("b")
    gateway = await mesh(a, b)
    trivial, critical = [
        await mesh_client(stack, gateway, headers=ours(priority=each, task="job-" + each))
        for each in ("trivial", "critical")
    ]
    for _ in range(3):
        gateway.later(send(trivial, "slow"))
    await until(lambda: gateway.running == 2 and gateway.waiting == 2)
    urgent = gateway.later(send(critical, "urgent"))
    await until(lambda: gateway.waiting == 4)
    b.go_on.set()
    assert (await urgent).artifacts[0].parts[0].text == "b: urgent"
    assert (b.seen[1]["x-swarmgate-priority"], b.seen[1]["x-swarmgate-task"]) == ("critical", "job-critical")
    await gateway.request("DELETE", "/api/tasks/job-trivial")
    await until(lambda: not gateway.running)


async def test_an_agent_that_is_down_is_passed_by_until_it_renews_and_a_failed_task_suspends_nobody(mesh, stack):
    gateway = await mesh()
    dead = {"url": "http://127.0.0.1:9/", "skills": [{"id": "echo"}]}
    await register(gateway, "dead", **dead)
    await register(
        gateway, "live", url=(await RealAgent("live", version="0.3").start(stack)).url + "/", skills=[{"id": "echo"}]
    )

    async def candidates():
        return [each["agent"] for each in (await gateway.post("/api/route", {"capability": "echo"})).json["candidates"]]

    assert (await send(await mesh_client(stack, gateway), "fail")).status.state == STATE.TASK_STATE_FAILED
    assert await candidates() == ["live"]
    await register(gateway, "dead", url=dead["url"])
    assert sorted(await candidates()) == ["dead", "live"]


async def test_when_nothing_fits_it_says_so(mesh, stack):
    client = await mesh_client(stack, await mesh(RealAgent("a", skill="other")))
    with pytest.raises(A2AError, match="No agent has the capability"):
        await send(client, "hi")


async def test_its_card_names_the_public_url(mesh):
    card = (
        await (await mesh(RealAgent("a"), public_url="https://gate.example/llm/")).get(
            "/mesh/.well-known/agent-card.json"
        )
    ).json
    assert {card["url"], *(each["url"] for each in card["supportedInterfaces"])} == {"https://gate.example/llm/mesh"}
    assert [skill["id"] for skill in card["skills"]] == ["echo"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_any_mcp_host_can_find_and_delegate(mesh, mode):
    async with Client(f"{(await mesh(RealAgent('a'))).url}/mesh/mcp", mode=mode) as host:
        assert (host.protocol_version >= "2026") == (mode == "auto")
        assert [tool.name for tool in (await host.list_tools()).tools] == ["find_agent", "delegate"]
        task = {"intent": "hi", "capability": "echo"}
        assert (await host.call_tool("find_agent", task)).structured_content["candidates"][0]["agent"] == "a"
        assert (await host.call_tool("delegate", task)).content[0].text == "a: hi"
        assert (await host.call_tool("delegate", task | {"capability": "none"})).is_error


async def test_a_worker_inherits_priority_lends_its_slot_reports_its_context_and_drains(start, stack):
    gateway, go_on = await start(), asyncio.Event()
    swarmgate.connect(gateway.url)
    stack.callback(swarmgate.disconnect)

    @swarmgate.worker("Repeats what it is told", name="parrot")
    async def echo(job):
        if job.text == "outer":
            return (await swarmgate.delegate("think", capability="echo")).text
        if job.text == "slow":
            await go_on.wait()
        await gateway.openai().responses.create(model="m", input=job.text)
        return f"{job.text.upper()} {job.context[0] if job.text == 'slow' else 1 // len(job.text.strip('!'))}"

    serving, agents = gateway.later(echo.serve()), gateway.node.mesh.registry.agents
    await until(lambda: agents)
    with swarmgate.task("job", priority="trivial"):
        assert (await swarmgate.delegate("outer", capability="echo")).text == "THINK 0"
    assert (str(gateway.records[0].priority), gateway.records[0].caller.task.count("/")) == ("trivial", 2)
    with pytest.raises(swarmgate.AgentFailed, match="ZeroDivisionError"):
        await asyncio.to_thread(swarmgate.delegate_sync, "!", capability="echo")
    streamed = [event async for event in (await mesh_client(stack, gateway, streaming=True)).send_message(message("x"))]
    assert streamed[1].artifact_update.artifact.parts[0].text == "X 1"

    slow = gateway.later(swarmgate.delegate("slow", capability="echo", context=["a,b"]))
    await until(lambda: gateway.running)
    echo.report_context(used=90, max=100)
    await until(lambda: agents["parrot"].listing.context.used)
    with pytest.raises(swarmgate.Unavailable, match="context-full"):
        await swarmgate.delegate("more", capability="echo")
    serving.cancel()
    await until(lambda: agents["parrot"].listing.draining)
    go_on.set()
    assert (await slow).text == "SLOW a,b"
    await until(lambda: not agents)
