import json

import pytest

from swarmgate.core.gate.gate import Gate
from swarmgate.dialects import mcp
from swarmgate.server.tools.paths import PATH_LENGTH_MAX, http_path, mcp_path


def request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def parsed(method, params):
    return mcp.parse(json.dumps(request(method, params)).encode())


@pytest.mark.parametrize(
    ("raw_path", "path"),
    [
        ("", "GET /"),
        ("search/", "GET /search"),
        ("v1beta2/collections/docs/points:search", "GET /v1beta2/collections/docs/points:search"),
        ("users/42/orders/3f2b8c1e-9d4a-4f6b-8a57-0c1d2e3f4a5b", "GET /users/*/orders/*"),
        ("bot123:SECRET/send", "GET /*/send"),
        ("people/a%40example.com", "GET /people/*"),
        ("files/" + "x" * 33, "GET /files/*"),
        ("a/b/c/d/e/f/g/h", "GET /a/b/c/d/e/f"),
    ],
)
def test_an_http_path_leaves_out_ids(raw_path, path):
    assert http_path("GET", raw_path) == path


@pytest.mark.parametrize(
    ("method", "params", "path"),
    [
        ("tools/call", {"name": "fetch_page", "arguments": {"url": "a"}}, "tools/call fetch_page"),
        ("prompts/get", {"name": "review"}, "prompts/get review"),
        ("resources/read", {"uri": "notes://one"}, "resources/read"),
        ("tools/call", {"name": "a\x1b[2J\nb"}, "tools/call a?[2J?b"),
        ("tools/call", {"name": 7}, "tools/call"),
        ("tools/call", ["by position"], "tools/call"),
        ("tools/call", None, "tools/call"),
    ],
)
def test_an_mcp_path_is_the_method_and_the_name(method, params, path):
    assert mcp_path([parsed(method, params)]) == path


def test_a_batch_is_not_taken_for_its_first_call():
    assert mcp_path([parsed("tools/call", {"name": "echo"})] * 2) == "batch"


def test_a_path_is_short():
    assert len(http_path("GET", "/".join(["x" * 30] * 100))) == PATH_LENGTH_MAX
    assert len(mcp_path([parsed("tools/call", {"name": "x" * 10_000})])) == PATH_LENGTH_MAX


async def test_the_path_reaches_the_gate_without_its_query(start, provider, monkeypatch):
    paths = []
    submit = Gate.submit

    def note_path(gate, ticket, now):
        paths.append(ticket.origin.path)
        submit(gate, ticket, now)

    monkeypatch.setattr(Gate, "submit", note_path)
    gateway = await start(tools={"db": {"url": provider.url}, "kit": {"url": provider.url, "protocol": "mcp"}})
    await gateway.get("/critical/tools/db/points/17?token=secret")
    await gateway.post("/tools/kit", request("tools/call", {"name": "echo"}))
    assert paths == ["GET /points/*", "tools/call echo"]
