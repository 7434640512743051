"""The mesh between a2a-sdk's own clients and servers."""

import pytest
from a2a import types
from a2a.utils.errors import A2AError, TaskNotFoundError

from tests.support.agents import RealAgent, mesh_client, message, register, send
from tests.support.running import ours, until

STATE = types.TaskState


@pytest.mark.parametrize("caller", ["1.0", "0.3"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_every_method_between_callers_and_agents_of_either_version(mesh, stack, caller, version):
    agents = {name: RealAgent(name, version=version) for name in "ab"}
    gateway = await mesh(*agents.values())
    plain, streaming, polling = [
        await mesh_client(stack, gateway, version=caller, **how) for how in ({}, {"streaming": True}, {"polling": True})
    ]

    done = await send(plain, "hi")
    assert done.status.state == STATE.TASK_STATE_COMPLETED
    assert done.artifacts[0].parts[0].text == "a: hi"
    assert (await plain.get_task(types.GetTaskRequest(id=done.id))).artifacts == done.artifacts
    kinds = [event.WhichOneof("payload") async for event in streaming.send_message(message("hi"))]
    assert kinds == ["task", "status_update", "artifact_update", "status_update"]

    asking = await send(plain, "ask")
    await until(lambda: not gateway.running)
    owner = gateway.records[-1].served_by
    followed = await send(plain, "more", task_id=asking.id, context_id=asking.context_id)
    assert asking.status.state == STATE.TASK_STATE_INPUT_REQUIRED
    assert followed.artifacts[0].parts[0].text == f"{owner}: more"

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
    await until(lambda: gateway.running == 2 and gateway.waiting == 1)
    urgent = gateway.later(send(critical, "urgent"))
    await until(lambda: gateway.waiting == 2)
    b.go_on.set()
    assert (await urgent).artifacts[0].parts[0].text == "b: urgent"
    assert b.seen[1]["x-swarmgate-priority"] == "critical"
    assert b.seen[1]["x-swarmgate-task"] == "job-critical"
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
    proxied = await mesh(RealAgent("a"), public_url="https://gate.example/llm/")
    card = (await proxied.get("/mesh/.well-known/agent-card.json")).json
    assert {card["url"], *(each["url"] for each in card["supportedInterfaces"])} == {"https://gate.example/llm/mesh"}
    assert [skill["id"] for skill in card["skills"]] == ["echo"]
