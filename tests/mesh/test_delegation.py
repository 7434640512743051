"""How long a task holds its agent's slot."""

import asyncio

import pytest
from a2a import types
from a2a.utils.errors import A2AError

from swarmgate.mesh.agents.agent_client import AgentClient
from swarmgate.mesh.routing.agent_call import AgentAttempt
from swarmgate.mesh.tasks import delegation
from swarmgate.mesh.tasks.ownership import Ownership
from tests.support.agents import RealAgent, mesh_client, message, rpc_result, send, task_in, update_to
from tests.support.provider import open_stream, replying, sse
from tests.support.running import logged_bugs, raise_once, until

STATE = types.TaskState


async def test_a_task_that_waits_for_a_sign_in_frees_its_slot_and_its_stream_goes_on(scripted_mesh, provider, stack):
    signed_in = asyncio.Event()

    async def behave(request, seen):
        response = await open_stream(request)
        await response.write(sse(rpc_result(update_to("AUTH_REQUIRED"))))
        await signed_in.wait()
        await response.write(sse(rpc_result(update_to("COMPLETED"))))
        return response

    provider.usually = behave
    events = (await mesh_client(stack, scripted_mesh, streaming=True)).send_message(message("hi"))
    assert (await anext(events)).status_update.status.state == STATE.TASK_STATE_AUTH_REQUIRED
    await until(lambda: not scripted_mesh.running)
    signed_in.set()
    assert [event.status_update.status.state async for event in events] == [STATE.TASK_STATE_COMPLETED]
    assert (await scripted_mesh.record()).outcome == "ok"


@pytest.fixture
def unfinished(provider):
    """The agent answers with a task that is still at work, and says the same to every poll."""
    provider.script.append(replying(rpc_result({"task": task_in("WORKING")})))
    provider.usually = replying(rpc_result(task_in("WORKING")))


@pytest.mark.usefixtures("unfinished")
async def test_a_task_that_its_agent_left_active_holds_its_slot_until_it_stops(scripted_mesh, provider, stack):
    await send(await mesh_client(stack, scripted_mesh), "hi")
    await until(lambda: len(provider.seen) >= 3)
    assert scripted_mesh.running == 1
    provider.usually = replying(rpc_result(task_in("COMPLETED")))
    assert (await scripted_mesh.record()).outcome == "ok"
    assert scripted_mesh.running == 0


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize(("polling", "limit"), [(False, "UNFINISHED_HOLD_SECONDS_MAX"), (True, "HOLD_SECONDS_MAX")])
async def test_an_active_task_does_not_hold_its_slot_for_ever(scripted_mesh, stack, monkeypatch, polling, limit):
    monkeypatch.setattr(delegation, limit, 0.01)
    await send(await mesh_client(stack, scripted_mesh, polling=polling), "hi")
    assert (await scripted_mesh.record()).outcome == "error"
    assert scripted_mesh.running == 0


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize("spelling", ["a2a-extensions", "x-a2a-extensions"])
async def test_extensions_go_with_the_task_and_our_polls_in_both_spellings(scripted_mesh, provider, stack, spelling):
    await send(await mesh_client(stack, scripted_mesh, polling=True, headers={spelling: "urn:units"}), "hi")
    await until(lambda: len(provider.seen) >= 2)
    assert [seen.json["method"] for seen in provider.seen[:2]] == ["SendMessage", "GetTask"]
    for seen in provider.seen:
        assert seen.headers["a2a-extensions"] == "urn:units"
        assert seen.headers["x-a2a-extensions"] == "urn:units"


async def test_an_error_in_a_delegation_is_logged_and_its_task_is_not_sent_again(
    scripted_mesh, provider, stack, monkeypatch, caplog
):
    provider.usually = replying(rpc_result({"task": task_in("COMPLETED")}))
    client = await mesh_client(stack, scripted_mesh)
    raise_once(monkeypatch, Ownership, "claim_task")
    with pytest.raises(A2AError, match="not sent again"):
        await send(client, "hi")
    assert logged_bugs(caplog) == ["Delegating a task failed."]
    assert len(provider.seen) == 1
    assert scripted_mesh.running == 0
    assert (await send(client, "hi")).status.state == STATE.TASK_STATE_COMPLETED


@pytest.mark.usefixtures("unfinished")
async def test_an_error_in_a_poll_is_logged_and_the_task_keeps_its_slot(
    scripted_mesh, provider, stack, monkeypatch, caplog
):
    await send(await mesh_client(stack, scripted_mesh), "hi")
    raise_once(monkeypatch, AgentClient, "call")
    await until(lambda: logged_bugs(caplog))
    assert logged_bugs(caplog) == ["Polling a task of scripted failed."]
    assert scripted_mesh.running == 1
    provider.usually = replying(rpc_result(task_in("COMPLETED")))
    assert (await scripted_mesh.record()).outcome == "ok"


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_attempt_is_told_when_its_caller_leaves(mesh, stack, monkeypatch, streaming):
    told = []
    monkeypatch.setattr(AgentAttempt, "note_caller_left", lambda attempt: told.append(attempt.agent.name))
    agent = RealAgent("a")
    gateway = await mesh(agent)
    stack.callback(agent.go_on.set)
    client = await mesh_client(stack, gateway, streaming=streaming)
    await send(client, "hi")
    sending = gateway.later(send(client, "slow"))
    await until(lambda: len(agent.seen) == 2)
    assert not told
    sending.cancel()
    await until(lambda: told == ["a"])
