import asyncio

import pytest
from a2a import types

import swarmgate
from swarmgate.client.workers import service as worker_service
from tests.support.agents import mesh_client, message, send
from tests.support.running import until


async def test_a_worker_inherits_priority_lends_its_slot_reports_its_context_and_drains(start, stack):
    gateway = await start()
    go_on = asyncio.Event()
    swarmgate.connect(gateway.url)

    @swarmgate.worker("Repeats what it is told", name="parrot")
    async def echo(job):
        if job.text == "outer":
            return (await swarmgate.delegate("think", capability="echo")).text
        if job.text == "slow":
            await go_on.wait()
        await gateway.openai().responses.create(model="m", input=job.text)
        return f"{job.text.upper()} {job.context[0] if job.text == 'slow' else 1 // len(job.text.strip('!'))}"

    serving = gateway.later(echo.serve())
    agents = gateway.node.mesh.registry.agents
    await until(lambda: agents)
    with swarmgate.task("job", priority="trivial"):
        assert (await swarmgate.delegate("outer", capability="echo")).text == "THINK 0"
    assert str(gateway.records[0].priority) == "trivial"
    assert gateway.records[0].caller.task.count("/") == 2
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


async def test_a_draining_worker_stays_for_its_caller_to_poll_for_the_answer(start, stack, monkeypatch):
    monkeypatch.setattr(worker_service, "_LATE_ARRIVAL_SECONDS", 0)
    monkeypatch.setattr(worker_service, "POLL_GRACE_SECONDS", 600)
    gateway = await start()
    go_on = asyncio.Event()
    swarmgate.connect(gateway.url)

    @swarmgate.worker("Repeats what it is told", name="parrot")
    async def echo(job):
        await go_on.wait()
        return job.text

    serving = gateway.later(echo.serve())
    agents = gateway.node.mesh.registry.agents
    await until(lambda: agents)
    client = await mesh_client(stack, gateway, polling=True)
    begun = await send(client, "hi")
    serving.cancel()
    await until(lambda: agents["parrot"].listing.draining)
    go_on.set()
    assert (await gateway.record()).outcome == "ok"
    assert (await client.get_task(types.GetTaskRequest(id=begun.id))).artifacts[0].parts[0].text == "hi"
    serving.cancel()
    await until(serving.done)
