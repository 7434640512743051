"""Agents that registered without a card, or that frame their events oddly."""

import pytest
from a2a import types
from a2a.utils.errors import UnsupportedOperationError

from tests.support.agents import RealAgent, mesh_client, message, register, rpc_result, send, update_to
from tests.support.provider import sse, streaming


@pytest.fixture
def without_a_card(start, stack):
    async def without_a_card(agent):
        gateway = await start()
        await register(gateway, agent.name, url=(await agent.start(stack)).url, skills=[{"id": "echo"}])
        return gateway

    return without_a_card


async def test_a_task_whose_own_work_is_unsupported_is_not_sent_again(without_a_card, stack):
    class Unable(RealAgent):
        async def work(self, text, headers):
            raise UnsupportedOperationError("My upstream cannot draw.")

    agent = Unable("a", version="0.3")  # so that it would take a second try in the other version
    with pytest.raises(UnsupportedOperationError, match="cannot draw"):
        await send(await mesh_client(stack, await without_a_card(agent)), "draw")
    assert len(agent.seen) == 1


async def test_an_agent_that_turns_out_not_to_stream_is_sent_the_task_plainly(without_a_card, stack):
    agent = RealAgent("a")
    client = await mesh_client(stack, await without_a_card(agent), streaming=True)
    agent.card.capabilities.streaming = False
    assert (await send(client, "hi")).artifacts[0].parts[0].text == "a: hi"
    assert len(agent.seen) == 1


async def test_an_event_with_empty_data_is_passed_over(scripted_mesh, provider, stack):
    provider.usually = streaming(b"data:\n\n", b"event: ping\ndata: \n\n", sse(rpc_result(update_to("COMPLETED"))))
    events = (await mesh_client(stack, scripted_mesh, streaming=True)).send_message(message("hi"))
    assert [event.status_update.status.state async for event in events] == [types.TaskState.TASK_STATE_COMPLETED]
