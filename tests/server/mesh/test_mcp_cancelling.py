"""A host that cancels its call of `delegate` cancels the agent's task."""

import asyncio

import pytest
from mcp import Client

from tests.support.agents import RealAgent, register
from tests.support.running import until
from tests.support.valkey import valkey

SLOW = {"intent": "slow", "capability": "echo"}
CALL = {"id": 1, "method": "tools/call", "params": {"name": "delegate", "arguments": SLOW}}
CANCEL = {"method": "notifications/cancelled", "params": {"requestId": 1}}


class CancellableAgent(RealAgent):
    was_cancelled = False

    async def cancel(self, context, queue):
        self.was_cancelled = True
        await super().cancel(context, queue)


async def post(gateway, message, session="mine"):
    return await gateway.request("POST", "/mesh/mcp", {"mcp-session-id": session}, json=message)


async def ignore(*progress):
    pass


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("on_progress", [None, ignore])
async def test_the_official_client_cancels_the_task_at_its_agent(mesh, mode, on_progress):
    agent = CancellableAgent("a")
    gateway = await mesh(agent)
    async with Client(f"{gateway.url}/mesh/mcp", mode=mode) as host:
        call = asyncio.create_task(host.call_tool("delegate", SLOW, progress_callback=on_progress))
        await until(lambda: agent.seen)
        call.cancel()
        await until(lambda: agent.was_cancelled and not gateway.running)


@pytest.mark.parametrize("then_cancels", [False, True])
async def test_a_legacy_host_that_hangs_up_has_not_yet_cancelled(mesh, then_cancels):
    agent = CancellableAgent("a")
    gateway = await mesh(agent)
    call = gateway.later(post(gateway, CALL))
    await until(lambda: agent.seen)
    call.cancel()
    await post(gateway, CANCEL, session="another")
    await gateway.status()  # By now the gateway has seen the connection close.
    if then_cancels:
        assert (await post(gateway, CANCEL)).status == 202
    else:
        agent.go_on.set()
    assert ((await gateway.record()).outcome == "ok") != then_cancels
    await until(lambda: agent.was_cancelled == then_cancels)


async def test_the_notification_may_reach_another_node(start, stack):
    store = stack.enter_context(valkey())
    first, second = [await start(store=store.url) for _ in range(2)]
    agent = await CancellableAgent("a").start(stack)
    await register(first, "a", url=agent.url)
    await until(lambda: first.node.store.nodes == second.node.store.nodes == 2)
    call = first.later(post(first, CALL))
    await until(lambda: agent.seen)
    await post(second, CANCEL)
    await until(lambda: agent.was_cancelled)
    assert "cancelled" in (await call).json["result"]["content"][0]["text"]
