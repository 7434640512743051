"""MCP servers behind a gate: the SDK's own, and scripted ones for what it would never do."""

import asyncio
import json

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer

from swarmgate.dialects import mcp
from tests.support.asgi import asgi_server
from tests.support.provider import hang, open_stream, replying, reset, sse, streaming
from tests.support.running import ours, until
from tests.support.valkey import valkey

CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "echo"}}
PROGRESS = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 1, "progress": 1}}
ANSWER = {"jsonrpc": "2.0", "id": 7, "result": {"content": []}}


@pytest.fixture
async def mcp_tool(start, stack):
    server, go_on, stopped = MCPServer("tools"), asyncio.Event(), asyncio.Event()

    @server.tool()
    async def echo(text: str) -> str:
        if text == "slow":
            await go_on.wait()
        return text

    @server.tool()
    async def endless(context: Context) -> None:
        try:
            await context.report_progress(1)
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @server.resource("notes://one")
    def note() -> str:
        return "a note"

    url = await stack.enter_async_context(asgi_server(lambda _: server.streamable_http_app()))
    gateway = await start(tools={"kit": {"url": f"{url}/mcp", "protocol": "mcp", "limits": {"concurrency": 1}}})
    gateway.go_on, gateway.stopped = go_on, stopped
    return gateway


@pytest.fixture
def scripted(start, provider):
    async def scripted(behaviour, **settings):
        provider.script.append(behaviour)
        return await start(tools={"kit": {"url": f"{provider.url}/mcp", "protocol": "mcp", **settings}})

    return scripted


async def call(gateway, message=CALL):
    """The messages that come back as events."""
    got = await asyncio.wait_for(gateway.post("/tools/kit", message), 20)
    return [json.loads(line[5:]) for line in got.body.splitlines() if line.startswith(b"data:")]


@pytest.mark.parametrize(("mode", "modern"), [("auto", True), ("legacy", False)])
async def test_only_real_mcp_work_queues_and_refusals_come_in_its_own_form(mcp_tool, mode, modern):
    url = f"{mcp_tool.url}/tools/kit"
    async with Client(url, mode=mode) as client, httpx2.AsyncClient(headers=ours(max_wait=0)) as impatient:
        slow = asyncio.create_task(client.call_tool("echo", {"text": "slow"}))
        await until(lambda: mcp_tool.running)
        async with Client(streamable_http_client(url, http_client=impatient), mode=mode) as other:
            assert (other.protocol_version >= "2026") == modern
            assert [each.name for each in (await other.list_tools()).tools] == ["echo", "endless"]
            refused = await other.call_tool("echo", {"text": "hi"})
            assert refused.is_error is True
            assert "waited" in refused.content[0].text
            with pytest.raises(MCPError, match="waited"):
                await other.read_resource("notes://one")
        parked = asyncio.create_task(client.call_tool("echo", {"text": "never"}))
        await until(lambda: mcp_tool.waiting)
        parked.cancel()
        await until(lambda: not mcp_tool.waiting)
        mcp_tool.go_on.set()
        assert (await slow).content[0].text == "slow"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_that_we_cut_off_ends_in_a_refusal_and_its_server_stops(mcp_tool, stack, mode):
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=ours(task="job")))

    async def cancel_the_task(*progress):
        await mcp_tool.request("DELETE", "/api/tasks/job")

    async with Client(streamable_http_client(f"{mcp_tool.url}/tools/kit", http_client=http), mode=mode) as client:
        refused = await client.call_tool("endless", read_timeout_seconds=20, progress_callback=cancel_the_task)
        assert refused.is_error is True
        assert refused.meta["swarmgate"]["reason"] == "cancelled"
        await until(mcp_tool.stopped.is_set)


async def test_events_are_relayed_up_to_the_answer_though_the_server_keeps_its_stream_open(scripted):
    question = {"jsonrpc": "2.0", "id": 7, "method": "ping"}
    gateway = await scripted(streaming(sse(PROGRESS), sse(question), sse(ANSWER), then=hang))
    assert await call(gateway) == [PROGRESS, question, ANSWER]
    assert (await gateway.record()).outcome == "ok"
    assert gateway.running == 0


async def test_a_stream_that_ends_without_an_answer_gets_a_failure_as_its_last_event(scripted):
    gateway = await scripted(streaming(sse(PROGRESS)))
    progress, last = await call(gateway)
    assert progress == PROGRESS
    assert last["id"] == 7
    assert last["result"]["isError"] is True
    assert (await gateway.record()).outcome == "error"


async def test_a_stream_with_numbered_events_may_end_early_for_its_client_to_resume(scripted):
    gateway = await scripted(streaming(b"id: 1\n" + sse(PROGRESS)))
    assert await call(gateway) == [PROGRESS]


@pytest.mark.parametrize(("ending", "is_left_to_resume"), [(reset, True), (hang, False)])
async def test_such_a_stream_may_also_break_but_not_run_out_of_time(scripted, provider, ending, is_left_to_resume):
    has_progress = asyncio.Event()

    async def end(request, seen):
        await has_progress.wait()
        await ending(request, seen)

    gateway = await scripted(streaming(b"id: 1\n" + sse(PROGRESS), then=end), timeout_seconds=2)
    async with (
        httpx2.AsyncClient(headers={mcp.SESSION_HEADER: "mine"}, timeout=20) as http,
        http.stream("POST", f"{gateway.url}/tools/kit", json=CALL) as response,
    ):
        lines = []
        async for line in response.aiter_lines():
            lines.append(line)
            has_progress.set()
    has_failure = any("isError" in line for line in lines)
    was_cancelled_at_server = len(provider.seen) == 2
    assert has_failure == was_cancelled_at_server == (not is_left_to_resume)
    assert (await gateway.record()).outcome != "ok"


async def test_a_waiting_call_is_cancelled_by_a_notification_that_reaches_another_node(start, stack, provider):
    provider.script.append(hang)
    tools = {"kit": {"url": provider.url, "protocol": "mcp", "limits": {"concurrency": 1}}}
    store = stack.enter_context(valkey())
    first, second = [await start(tools=tools, store=store.url) for _ in range(2)]
    session = {mcp.SESSION_HEADER: "mine"}
    first.later(first.request("POST", "/tools/kit", session, json=CALL | {"id": 6}))
    await until(lambda: provider.seen)
    waiting = first.later(first.request("POST", "/tools/kit", session, json=CALL))
    await until(lambda: first.waiting)
    await second.request("POST", "/tools/kit", session, json=mcp.cancellation(7))
    assert (await asyncio.wait_for(waiting, 20))["reason"] == "cancelled"


async def test_keep_alive_comments_do_not_put_off_the_time_out(scripted):
    async def hung(request, seen):
        response = await open_stream(request)
        while True:
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.01)

    gateway = await scripted(hung, timeout_seconds=0.5)
    (last,) = await call(gateway)
    assert "took too long" in last["result"]["content"][0]["text"]


async def test_a_call_waits_no_longer_than_clients_bear_silence(scripted, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS_MAX", 0.05)
    gateway = await scripted(hang, limits={"concurrency": 1})
    gateway.later(gateway.post("/tools/kit", CALL))
    await until(lambda: gateway.running)
    got = await asyncio.wait_for(gateway.post("/tools/kit", CALL), 20)
    assert "waited" in got.json["result"]["content"][0]["text"]


async def test_a_call_joins_the_trace_that_its_meta_names(scripted, provider, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", provider.url)
    gateway, trace = await scripted(streaming(sse(ANSWER))), "ab" * 16
    await call(gateway, CALL | {"params": {"_meta": {"traceparent": f"00-{trace}-{'cd' * 8}-00"}}})
    assert provider.seen[0].headers["traceparent"].split("-")[1] == trace


async def test_a_tool_call_that_gets_no_reply_fails_as_a_result(scripted):
    got = await (await scripted(reset)).post("/tools/kit", CALL)
    assert got.status == 200
    assert got.json["id"] == 7
    assert got.json["result"]["isError"] is True


@pytest.mark.parametrize(
    ("body", "status", "request_id", "code"),
    [(b"{", 400, None, -32700), (CALL | {"method": "tools/list"}, 502, 7, 502)],
)
async def test_any_other_failure_is_a_json_rpc_error(scripted, body, status, request_id, code):
    got = await (await scripted(reset)).post("/tools/kit", body)
    assert got.status == status
    assert got.json["jsonrpc"] == "2.0"
    assert got.json["id"] == request_id
    assert got.json["error"]["code"] == code


def batch_of(count):
    return json.dumps([CALL | {"id": number} for number in range(count)]).encode()


@pytest.mark.parametrize("body", [CALL | {"id": None}, [CALL, CALL | {"id": None}]], ids=["alone", "in a batch"])
async def test_a_call_without_an_id_cannot_slip_past_the_gate(start, provider, body):
    gateway = await start(tools={"kit": {"url": provider.url, "protocol": "mcp"}})
    got = await gateway.post("/tools/kit", json.dumps(body).encode())
    assert got.status == 400
    assert "needs an `id`" in got.json["error"]["message"]
    assert not provider.seen


@pytest.mark.parametrize("limits", [{"rpm": 1}, {"concurrency": 8}], ids=str)
async def test_a_batch_that_is_larger_than_a_limit_is_refused_with_an_answer_to_each_call(start, provider, limits):
    gateway = await start(tools={"kit": {"url": provider.url, "protocol": "mcp", "limits": limits}})
    got = await gateway.post("/tools/kit", batch_of(200))
    assert got["reason"] == "too-large"
    assert [answer["id"] for answer in got.json] == list(range(200))
    assert "batch holds 200 calls" in got.json[0]["result"]["content"][0]["text"]
    assert not provider.seen


@pytest.mark.parametrize(
    ("limits", "budgets", "reason"),
    [({"rpm": 5}, [], "waited-too-long"), ({}, [{"calls": 5, "per": "day"}], "budget")],
    ids=["rpm", "budget"],
)
async def test_each_call_of_a_batch_counts(start, provider, limits, budgets, reason):
    provider.usually = replying([])
    gateway = await start(tools={"kit": {"url": provider.url, "protocol": "mcp", "limits": limits}}, budgets=budgets)
    replies = [await gateway.post("/tools/kit", batch_of(count), max_wait=0) for count in (3, 3, 1)]
    assert [got["reason"] for got in replies] == [None, reason, None]


@pytest.mark.parametrize(("version", "has_type"), [("2025-11-25", False), ("2026-07-28", True), ("2027-01-01", True)])
async def test_our_own_result_has_a_type_only_in_the_versions_that_have_one(scripted, version, has_type):
    gateway = await scripted(reset)
    got = await gateway.request("POST", "/tools/kit", {"mcp-protocol-version": version}, json=CALL)
    assert got.json["result"]["isError"] is True
    assert ("resultType" in got.json["result"]) == has_type


@pytest.mark.parametrize(
    ("body", "code", "request_id"),
    [(b'{"id": 7,', -32700, None), (b'{"id": 7, "method": 5}', -32600, 7), (b'{"id": {}}', -32600, None)],
)
async def test_json_of_the_wrong_shape_is_told_from_what_is_not_json(scripted, body, code, request_id):
    got = await (await scripted(reset)).post("/tools/kit", body)
    assert (got.status, got.json["error"]["code"], got.json["id"]) == (400, code, request_id)
