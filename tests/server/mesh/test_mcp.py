"""The mesh as an MCP server."""

import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from swarmgate.server.mesh import mcp
from tests.support.agents import RealAgent
from tests.support.running import until


def task(intent):
    return {"intent": intent, "capability": "echo"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_any_mcp_host_can_find_and_delegate(mesh, mode):
    async with Client(f"{(await mesh(RealAgent('a'))).url}/mesh/mcp", mode=mode) as host:
        assert (host.protocol_version >= "2026") == (mode == "auto")
        assert [tool.name for tool in (await host.list_tools()).tools] == ["find_agent", "delegate"]
        assert (await host.call_tool("find_agent", task("hi"))).structured_content["candidates"][0]["agent"] == "a"
        assert (await host.call_tool("delegate", task("hi"))).content[0].text == "a: hi"
        assert (await host.call_tool("delegate", task("hi") | {"capability": "none"})).is_error


@pytest.mark.parametrize("capability", ["echo", "one that no agent has"])
async def test_a_delegation_is_answered_or_refused_with_its_calls_id(mesh, capability):
    gateway = await mesh(RealAgent("a"))
    params = {"name": "delegate", "arguments": task("hi") | {"capability": capability}}
    got = await gateway.post("/mesh/mcp", {"id": 1, "method": "tools/call", "params": params})
    assert got["call"] == (await gateway.record()).id


async def test_a_task_that_wants_input_says_in_its_text_how_to_go_on(mesh):
    async with Client(f"{(await mesh(RealAgent('a'))).url}/mesh/mcp") as host:
        asking = await host.call_tool("delegate", task("ask"))
        task_id = asking.structured_content["task_id"]
        assert f"task_id {task_id}" in asking.content[0].text
        assert (await host.call_tool("delegate", task("more") | {"task_id": task_id})).content[0].text == "a: more"


async def test_a_legacy_cancellation_stops_only_the_call_of_its_own_session(mesh):
    agent = RealAgent("a")
    gateway = await mesh(agent)

    async def post(message, session=""):
        return await gateway.request("POST", "/mesh/mcp", {"mcp-session-id": session}, json=message)

    def delegation(intent):
        return {"id": 1, "method": "tools/call", "params": {"name": "delegate", "arguments": task(intent)}}

    mine, theirs = [(await post({"id": 0, "method": "initialize"})).headers["mcp-session-id"] for _ in range(2)]
    gateway.later(post(delegation("slow")))
    await until(lambda: gateway.running)
    cancelled, kept = [gateway.later(post(delegation("hi"), session)) for session in (mine, theirs)]
    await until(lambda: gateway.waiting == 2)
    await post({"method": "notifications/cancelled", "params": {"requestId": 1}}, mine)
    await until(lambda: gateway.waiting == 1)
    agent.go_on.set()
    assert "cancelled" in (await cancelled).json["result"]["content"][0]["text"]
    assert (await kept).json["result"]["content"][0]["text"] == "a: hi"
    assert len(agent.seen) == 2


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_answer_that_takes_long_comes_as_a_stream(mesh, stack, monkeypatch, mode):
    monkeypatch.setattr(mcp, "PLAIN_REPLY_SECONDS", 0.01)
    agent, content_types = RealAgent("a"), []
    gateway = await mesh(agent)

    async def note(response):
        content_types.append(response.headers.get("content-type"))

    http = await stack.enter_async_context(httpx2.AsyncClient(event_hooks={"response": [note]}))
    async with Client(streamable_http_client(f"{gateway.url}/mesh/mcp", http_client=http), mode=mode) as host:
        slow = asyncio.create_task(host.call_tool("delegate", task("slow")))
        await until(lambda: "text/event-stream" in content_types)
        agent.go_on.set()
        assert (await slow).content[0].text == "a: slow"
