"""Several nodes on a real Valkey."""

import asyncio
import signal

import httpx2
import psutil
import pytest
import redis
import yaml
from a2a import types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer

from tests.support.agents import RealAgent, mesh_client, register, send
from tests.support.asgi import asgi_server
from tests.support.processes import served
from tests.support.provider import Says, answer
from tests.support.running import HI, Caller, until
from tests.support.valkey import valkey


@pytest.fixture
def store(stack):
    return stack.enter_context(valkey())


@pytest.fixture
def nodes(start, store, tmp_path):
    async def nodes(count, *arguments, **settings):
        started = [
            await start(*arguments, api_key="k", store=store.url, data_dir=str(tmp_path / str(n)), **settings)
            for n in range(count)
        ]
        await until(lambda: all(each.node.store.nodes == count for each in started))
        return started

    return nodes


def slots(count):
    return {"limits": {"concurrency": count}}


async def test_three_nodes_offered_ten_times_their_quota_look_like_one(nodes, provider, store):
    three = await nodes(3, {"limits": {"tpm": 10_000}})
    replies = await asyncio.gather(*(three[n % 3].chat({"max_tokens": 980}, max_wait=0.5) for n in range(100)))
    assert len(provider.seen) == sum(got.status == 200 for got in replies) in (9, 10)
    with redis.Redis.from_url(store.url) as client:
        assert all(key.startswith(b"swarmgate:1:") and client.ttl(key) > 0 for key in client.scan_iter())


async def test_a_stored_response_is_followed_to_its_account_from_another_node_at_once(nodes, provider):
    def sign(request, seen):
        key = seen.headers["authorization"].removeprefix("Bearer ")
        assert seen.json.get("previous_response_id", key).endswith(key)
        return answer(Says(signature=f"{len(provider.seen)}-signed-by-{key}"))(request, seen)

    provider.usually = sign
    two = await nodes(2, provider_settings={"api_key": ["first", "second", "third"]})
    for _ in range(6):
        earlier = {}
        for node in two * 3:
            got = await node.post("/openai/v1/responses", {"model": "m", "input": "hi", **earlier})
            assert got.status == 200
            earlier = {"previous_response_id": got.json["id"]}
    assert len(provider.seen) == 36
    assert len({seen.headers["authorization"] for seen in provider.seen}) == 3


async def test_a_critical_call_overtakes_another_nodes_queue(nodes, provider):
    provider.hold()
    busy, other = await nodes(2, slots(2))
    for _ in range(30):
        busy.later(busy.chat(priority="trivial"))
    await until(lambda: busy.waiting == 28 and provider.open == 2)
    other.later(other.chat({"user": "the one"}, priority="critical"))

    async def both_see_it():
        return [(await node.gate("openai/m"))["waiting"] for node in (busy, other)] == [29, 29]

    await until(both_see_it)
    provider.release(1)
    await until(lambda: len(provider.seen) == 3)
    provider.release()
    await until(lambda: len(provider.seen) == 31)
    assert (provider.seen[2].json.get("user"), provider.peak) == ("the one", 2)


async def test_parallel_calls_through_three_nodes_do_not_overspend(nodes, provider):
    provider.usually = answer(Says(output=1000))
    three = await nodes(3, {"price": {"input": 0, "output": 100}}, budgets=[{"usd": 1, "per": "month"}])
    await asyncio.gather(*(three[n % 3].chat({"max_tokens": 1000}) for n in range(50)))
    assert len(provider.seen) == 10


async def test_a_killed_nodes_slots_come_back_while_a_live_one_keeps_its_own(nodes, provider, stack):
    provider.hold()
    (survivor,) = await nodes(1, slots(2))
    doomed = stack.enter_context(served(survivor.settings))
    caller = Caller(stack, doomed.url)
    calls = [survivor.later(survivor.chat()), caller.later(caller.chat())]
    await until(lambda: provider.open == 2)
    doomed.kill()
    await asyncio.gather(calls[1], return_exceptions=True)
    for _ in range(2):
        survivor.later(survivor.chat())
    await until(lambda: len(provider.seen) == 3)
    await asyncio.sleep(1)
    assert (len(provider.seen), survivor.waiting) == (3, 1)


@pytest.mark.parametrize("trouble", ["frozen", "back empty"])
async def test_calls_go_on_within_each_nodes_share_and_recovery_needs_no_restart(nodes, start, store, stack, trouble):
    a, b = await nodes(2, budgets=[{"calls": 12, "per": "month"}])
    await register(a, "agent", url="http://127.0.0.1:9/", skills=[{"id": "s"}], ttl_seconds=600)
    assert [(await node.chat()).status for node in (a, b, a, b)] == [200] * 4
    await until(lambda: all(account.spent == 4 for node in (a, b) for account in node.node.store.balances.current(0)))
    store.send_signal(signal.SIGSTOP if trouble == "frozen" else signal.SIGKILL)
    assert [(await a.chat()).status for _ in range(5)] == [200] * 4 + [429]
    assert not (await a.status())["store"]["healthy"]
    await until(lambda: not b.node.store.healthy)
    if trouble == "frozen":
        store.send_signal(signal.SIGCONT)
    else:
        stack.enter_context(valkey(port=store.port))
    await until(lambda: b.node.store.healthy and b.node.store.balances.current(0)[0].spent == 8)
    assert [(await b.chat()).status for _ in range(5)] == [200] * 4 + [429]
    assert "agent" in (await start(store=store.url)).node.mesh.registry.agents


async def test_conversations_tasks_leases_and_reports_go_on_through_another_node(nodes, provider):
    steps = {"standard": [{"when": {"pressure": 0.5}, "model": "small"}]}
    a, b = await nodes(2, {"steps": steps}, tools={"db": slots(1)})
    parent = (await a.post("/api/leases", {"tool": "db"}, task="job")).json
    child = await b.post("/api/leases", {"tool": "db"}, task="job/child", priority="critical")
    assert child["priority"] == "standard"
    await b.post(f"/api/leases/{parent['id']}/settle")
    await until(lambda: a.node.scheduler.gates["tool", "db"].is_idle)  # The child still runs, on the other node.
    await a.post("/api/pressure/db", {"pressure": 0.8})
    await until(lambda: b.node.scheduler.gates["tool", "db"].pressure() >= 0.8)
    assert (await b.chat(task="job/other"))["served-by"] == "openai/small"
    later = [*HI, {"role": "assistant", "content": "yes"}, {"role": "user", "content": "more"}]
    await b.status()
    assert (await a.chat({"messages": later}))["served-by"] == "openai/small"
    await a.request("DELETE", "/api/tasks/job")
    await until(lambda: not b.running)


async def test_an_a2a_task_and_an_mcp_session_go_on_through_another_node(nodes, stack):
    server = MCPServer("tools")
    server.tool(name="hello")(lambda: "hello")
    url = await stack.enter_async_context(asgi_server(lambda _: server.streamable_http_app()))
    a, b = await nodes(2, tools={"kit": {"url": f"{url}/mcp", "protocol": "mcp"}})
    for name in "xy":
        await register(a, name, url=(await RealAgent(name).start(stack)).url)
    await until(lambda: len(b.node.mesh.registry.agents) == 2)
    asking = await send(await mesh_client(stack, b), "ask")
    await b.status()
    through_a = await mesh_client(stack, a)
    assert (await send(through_a, "more", task_id=asking.id)).status.state == types.TaskState.TASK_STATE_COMPLETED

    ports = [a.gateway.port, b.gateway.port]

    async def take_turns(request):
        ports.reverse()
        request.url = request.url.copy_with(port=ports[0])

    async with (
        httpx2.AsyncClient(event_hooks={"request": [take_turns]}) as http,
        Client(streamable_http_client(f"{a.url}/tools/kit", http_client=http), mode="legacy") as client,
    ):
        assert [(await client.call_tool("hello")).content[0].text for _ in range(2)] == ["hello"] * 2


async def test_workers_share_one_limit_reload_together_and_are_replaced(store, stack, provider):
    def settings(count):
        return {"store": store.url, "providers": {"openai": {"base_url": provider.url, "models": {"m": slots(count)}}}}

    provider.hold()
    process = stack.enter_context(served(settings(1), "--workers", 2))
    caller = Caller(stack, process.url)
    await until(lambda: process.log.read_text().count("listening") == 2)
    calls = [caller.later(caller.chat()) for _ in range(20)]
    await until(lambda: provider.open)
    process.config.write_text("queue: nonsense")
    assert (await caller.post("/api/reload")).status == 422
    assert provider.peak == 1
    process.config.write_text(yaml.safe_dump(settings(5)))
    process.send_signal(signal.SIGHUP)
    await until(lambda: provider.open == 5)
    provider.release()
    assert ({(await call).status for call in calls}, provider.peak) == ({200}, 5)
    psutil.Process(process.pid).children()[0].kill()
    await until(lambda: process.log.read_text().count("listening") == 3)
    process.terminate()
    assert await asyncio.to_thread(process.wait) == 0
