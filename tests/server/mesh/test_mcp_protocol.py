"""The rules of MCP that `/mesh/mcp` keeps, in each version that it offers."""

import asyncio
import base64
import sys

import pytest
from mcp import Client, MCPError

MODERN = "2026-07-28"
LEGACY = ["2025-03-26", "2025-06-18", "2025-11-25"]
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
META = {VERSION_KEY: MODERN, CAPABILITIES_KEY: {}}
FIND = {"name": "find_agent", "arguments": {"intent": "hi"}}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def wrapped(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def failure(got):
    return got.status, got.json["error"]["code"], got.json["id"]


class Host:
    def __init__(self, gateway):
        self.gateway = gateway

    async def post(self, message, version=None, **headers):
        headers = {"mcp_protocol_version": version, **headers}
        sent = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
        return await self.gateway.request("POST", "/mesh/mcp", sent, json=message)

    async def modern(self, method, params=None, meta=META, version=MODERN, **headers):
        headers = {"mcp_method": method, "mcp_name": (params or {}).get("name"), **headers}
        return await self.post(rpc(method, **(params or {}), _meta=meta), version, **headers)


@pytest.fixture
async def host(start):
    return Host(await start())


@pytest.mark.parametrize("version", LEGACY)
async def test_a_legacy_version_gets_nothing_that_only_the_modern_one_has(host, version):
    assert (await host.post(rpc("initialize", protocolVersion=version))).json["result"]["protocolVersion"] == version
    assert (await host.post(rpc("ping"), version)).json == {"jsonrpc": "2.0", "id": 7, "result": {}}
    assert list((await host.post(rpc("tools/list"), version)).json["result"]) == ["tools"]
    assert set((await host.post(rpc("tools/call", **FIND), version)).json["result"]) == {"content", "structuredContent"}


@pytest.mark.parametrize(
    ("method", "params"),
    [("server/discover", {}), ("tools/list", {}), ("tools/call", FIND), ("tools/call", {"name": "delegate"})],
)
async def test_a_modern_result_says_its_type_and_its_server(host, method, params):
    got = await host.modern(method, params)
    result = got.json["result"]
    assert result["resultType"] == "complete"
    assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "swarmgate-mesh"
    assert ("ttlMs" in result) == (method != "tools/call")
    assert "mcp-session-id" not in got.headers


@pytest.mark.parametrize(
    "meta",
    [None, {}, {VERSION_KEY: MODERN}, {CAPABILITIES_KEY: {}}, META | {CAPABILITIES_KEY: []}, META | {VERSION_KEY: 1}],
)
async def test_a_modern_request_must_state_its_version_and_its_capabilities(host, meta):
    assert failure(await host.modern("tools/list", meta=meta)) == (400, -32602, 7)


@pytest.mark.parametrize(("in_header", "in_meta"), [(True, True), (True, False), (False, True)])
async def test_an_unknown_version_is_told_which_to_use(host, in_header, in_meta):
    meta = META | {VERSION_KEY: "2099-01-01"} if in_meta else None
    got = await host.modern("tools/list", meta=meta, version="2099-01-01" if in_header else None)
    offered = (await host.modern("server/discover")).json["result"]["supportedVersions"]
    assert failure(got) == (400, -32022, 7)
    assert got.json["error"]["data"] == {"supported": offered, "requested": "2099-01-01"}


@pytest.mark.parametrize(
    "headers",
    [
        {"version": "2025-11-25"},
        {"version": "2099-01-01"},
        {"mcp_method": None},
        {"mcp_method": "tools/list"},
        {"mcp_method": "TOOLS/CALL"},
        {"mcp_name": None},
        {"mcp_name": "delegate"},
        {"mcp_name": wrapped("delegate")},
        {"mcp_name": wrapped("find_agent").replace("==?=", "?=")},
        {"mcp_name": "=?base64?!?="},
        {"version": None, "mcp_name": "delegate"},
    ],
)
async def test_headers_must_agree_with_the_body(host, headers):
    assert failure(await host.modern("tools/call", FIND, **headers)) == (400, -32020, 7)


async def test_a_header_may_not_say_two_things(host):
    headers = [("mcp-method", "tools/list"), ("mcp-method", "tools/call")]
    got = await host.gateway.request("POST", "/mesh/mcp", headers, json=rpc("tools/list"))
    assert failure(got) == (400, -32020, 7)


@pytest.mark.parametrize("name", [wrapped("find_agent"), "  find_agent  "])
async def test_a_name_may_be_wrapped_or_padded(host, name):
    assert (await host.modern("tools/call", FIND, mcp_name=name)).json["result"]["structuredContent"]


@pytest.mark.parametrize("method", ["initialize", "ping", "logging/setLevel", "prompts/list", "no/such"])
async def test_a_method_that_the_modern_version_or_we_lack_is_a_404(host, method):
    assert failure(await host.modern(method)) == (404, -32601, 7)


async def test_an_unknown_method_does_not_look_like_the_end_of_a_legacy_session(host):
    assert failure(await host.post(rpc("prompts/list"), "2025-11-25")) == (200, -32601, 7)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_unknown_tool_is_a_protocol_error_and_a_bad_argument_is_for_the_model(host, mode):
    async with Client(f"{host.gateway.url}/mesh/mcp", mode=mode) as client:
        with pytest.raises(MCPError, match="find_agent and delegate") as raised:
            await client.call_tool("größe", {"intent": "hi"})  # The client wraps this name in its header.
        assert raised.value.code == -32602
        assert (await client.call_tool("delegate", {"intent": 1})).is_error


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("ping", (400, -32600, None)),
        ([], (400, -32600, None)),
        ([rpc("ping")] * 51, (400, -32600, None)),
        ({"id": 7}, (400, -32600, 7)),
        (rpc(5), (400, -32600, 7)),
        (rpc("ping") | {"jsonrpc": "1.0"}, (400, -32600, 7)),
        (rpc("ping") | {"params": "none"}, (400, -32600, 7)),
        (rpc("ping") | {"id": None}, (400, -32600, None)),
        (rpc("ping") | {"id": {}}, (400, -32600, None)),
        ({"method": "tools/call", "params": FIND}, (400, -32600, None)),
        (rpc("tools/call"), (200, -32602, 7)),
        (rpc("tools/call", name="delegate", arguments="hi"), (200, -32602, 7)),
    ],
)
async def test_a_malformed_request_gets_the_error_that_names_its_fault(host, message, expected):
    assert failure(await host.post(message)) == expected


async def test_a_body_that_is_not_json_is_a_parse_error(host):
    assert failure(await host.gateway.post("/mesh/mcp", b'{"id": 7,')) == (400, -32700, None)


async def test_notifications_get_no_answer_and_only_legacy_clients_may_send_replies(host):
    notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": []}}
    reply = {"jsonrpc": "2.0", "id": 7, "result": {}}
    for message, version in [(notification, MODERN), (notification, None), ([notification], None), (reply, None)]:
        got = await host.post(message, version)
        assert (got.status, got.body) == (202, b"")
    assert failure(await host.post(reply, MODERN)) == (400, -32600, 7)


async def test_only_the_oldest_version_has_batches(host):
    batch = [rpc("tools/call", **FIND), {"method": "notifications/initialized"}, 5, rpc("ping") | {"id": 8}]
    got = await host.post(batch, "2025-03-26")
    assert got.status == 200
    assert [(each["id"], "result" in each) for each in got.json] == [(7, True), (None, False), (8, True)]
    assert failure(await host.post(batch, "2025-06-18")) == (400, -32600, None)


async def test_a_client_that_names_no_modern_version_in_its_header_may_be_brief(host):
    assert (await host.post({"id": 1, "method": "tools/call", "params": FIND})).json["result"]["structuredContent"]
    assert (await host.post({"id": 1, "method": "server/discover"})).json["result"]["supportedVersions"] == [MODERN]
    assert (await host.post(rpc("tools/list", _meta=META))).json["result"]["resultType"] == "complete"
    assert (await host.post(rpc("tools/list") | {"params": []}, "2024-11-05")).json["result"]["tools"]


@pytest.mark.parametrize("version", [MODERN, "2099-01-01"])
async def test_a_handshake_that_asks_for_a_later_version_is_offered_the_last_that_has_one(host, version):
    got = await host.post(rpc("initialize", protocolVersion=version), version)
    assert got.json["result"]["protocolVersion"] == "2025-11-25"


@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_there_is_no_stream_to_open_and_no_session_to_end(host, method):
    got = await host.gateway.request(method, "/mesh/mcp", {"accept": "text/event-stream", "mcp-session-id": "s"})
    assert (got.status, got.headers["allow"]) == (405, "POST")


async def test_a_page_of_another_site_is_refused(host):
    assert (await host.modern("tools/list", origin="https://elsewhere.example")).status == 403
    assert (await host.modern("tools/list", host="elsewhere.example")).status == 403
    assert (await host.modern("tools/list", origin=host.gateway.url)).status == 200


async def test_a_version_that_is_not_text_is_only_unsupported(host):
    body = b'{"id": 7, "method": "ping"}'
    head = b"POST /mesh/mcp HTTP/1.0\r\nmcp-protocol-version: \xff\r\ncontent-length: %d\r\n\r\n" % len(body)
    reader, writer = await asyncio.open_connection("127.0.0.1", host.gateway.gateway.port)
    writer.write(head + body)
    got = await reader.read()
    writer.close()
    assert b'"code":-32022' in got


async def test_no_huge_id_or_deep_data_gives_a_500(scripted_mesh):
    call = '{"id": %s, "method": "tools/call", "params": {"name": "delegate", "arguments": %s}}'
    arguments = '{"intent": "hi", "capability": "echo", "data": %s}'
    depths = range(sys.getrecursionlimit() - 70, sys.getrecursionlimit(), 3)
    bodies = [call % (1, arguments % ("[" * depth + "]" * depth)) for depth in depths]
    bodies += [call % ("9" * digits, "{}") for digits in (30, 4000, 5000)]
    for body in bodies:
        assert (await scripted_mesh.request("POST", "/mesh/mcp", {"mcp-session-id": "s"}, data=body)).status < 500
