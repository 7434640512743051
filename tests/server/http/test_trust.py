import asyncio
import logging
import re

import pytest

from swarmgate.server.routes import ROUTES
from tests.support.agents import RealAgent, register
from tests.support.running import HI, ours, until

CHAT = "/openai/v1/chat/completions"
SCOPES = ["call", "register", "read", "admin"]
KEYS = [{"name": scope, "key": f"{scope}-key", "scopes": [scope]} for scope in SCOPES] + [
    {"name": "other", "key": "other-key", "scopes": ["call", "register"]}
]
EVERY_ROUTE = [
    *((route.method, re.sub(r"\{\w+\}", "db", route.path), route.scope) for route in ROUTES),
    ("POST", "/openai/v1/chat/completions", "call"),
    ("GET", "/critical/anthropic/v1/models", "call"),
    ("GET", "/tools/db/x", "call"),
    ("GET", "/no-such-provider/x", "call"),
]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://pages.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "rebound.example"},
        {"sec-fetch-site": "cross-site"},
    ],
)
async def test_a_foreign_origin_or_host_is_refused(start, provider, headers):
    gateway = await start()
    for path in (CHAT, "/api/status"):
        assert (await gateway.request("POST" if path is CHAT else "GET", path, headers)).status == 403
    assert not provider.seen


async def test_its_own_origin_and_its_public_name_are_welcome(start):
    gateway = await start(public_url="https://gate.example/llm")
    for headers in (
        {"origin": gateway.url},
        {"host": "localhost:1"},
        {"host": "gate.example", "origin": "https://gate.example"},
    ):
        assert (await gateway.request("GET", "/api/status", headers)).status == 200


@pytest.mark.parametrize("climb", ["..", "%2e%2e", "%252e%252e", "x/..%2f..", "..%5c", "..;", ".", "%00"])
async def test_a_path_cannot_climb(start, provider, climb):
    assert (await (await start()).get(f"/openai/v1/models/{climb}/admin")).status == 400
    assert not provider.seen


async def test_no_key_or_prompt_is_logged_or_stored(start, stack, provider, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "swarmgate")
    gateway = await start(providers={"gone": {"api": "gemini", "base_url": "http://127.0.0.1:9"}})
    await gateway.openai(api_key="sk-SECRET").chat.completions.create(
        model="m", messages=[{**HI[0], "content": "SECRET"}]
    )
    failed = await gateway.post("/gone/v1/models/m:generateContent?key=SECRET", max_wait=0)
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.gateway.port)
    writer.write(b"POST / HTTP/1.1\r\nauthorization : Bearer sk-SECRET\r\n\r\n")
    await reader.read()
    writer.close()
    status = await gateway.get("/api/status")
    await stack.aclose()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert failed.status == 502
    assert b"openai/m" in stored
    assert b"SECRET" not in stored + caplog.text.encode() + failed.body + status.body


async def test_every_route_needs_its_scope(start, provider):
    gateway = await start(keys=KEYS, tools={"db": {"url": provider.url}})
    for method, path, scope in EVERY_ROUTE:
        statuses = {}
        for name in [None, "wrong", *SCOPES]:
            async with gateway.session.request(
                method, gateway.url + path, headers=ours(key=name and f"{name}-key")
            ) as response:
                statuses[name] = response.status if response.status in (401, 403) else "let in"
        let_in = SCOPES if scope == "any" else (scope, "admin")
        expected = {None: 401, "wrong": 401} | {name: "let in" if name in let_in else 403 for name in SCOPES}
        assert statuses == (expected if scope else dict.fromkeys(expected, "let in")), path
    assert {path for _, path, scope in EVERY_ROUTE if scope is None} <= {"/healthz", "/", "/_static/db"}


@pytest.mark.parametrize("stored", ["stored", None])
async def test_a_gateway_key_is_never_passed_on(start, provider, stored):
    gateway = await start(keys=KEYS, api_key=stored, tools={"db": {"url": provider.url}})
    in_sdk_header = await gateway.request(
        "POST", "/openai/v1/responses", {"authorization": "Bearer call-key"}, json={"model": "m"}
    )
    assert in_sdk_header.status == (200 if stored else 401)
    for path in ("/gemini/v1/models/m:generateContent", "/tools/db"):
        await gateway.request(
            "POST", f"{path}?key=call-key", {"x-goog-api-key": "call-key", **ours(key="call-key")}, json={}
        )
    assert len(provider.seen) >= 2
    assert "call-key" not in str(provider.seen)


async def test_a_key_caps_priority_names_and_spend(start):
    key = {"name": "ci", "key": "k", "max_priority": "standard", "agents": ["style-*"]}
    gateway = await start(keys=[key], budgets=[{"key": "ci", "calls": 1, "per": "day"}])
    assert [(await gateway.chat(key="k", agent=name)).status for name in ("security", None)] == [403, 403]
    assert (await gateway.chat(key="k", agent="style-1", priority="critical"))["priority"] == "standard"
    assert (await gateway.chat(key="k", agent="style-1"))["reason"] == "budget"


async def test_one_key_cannot_read_cancel_or_join_anothers_work(start, provider, stack):
    gateway = await start(keys=KEYS)
    mine, theirs = ours(key="call-key"), ours(key="other-key")
    await gateway.chat(key="call-key", task="job", priority="trivial")
    later = {"messages": [*HI, {"role": "assistant", "content": "yes"}, {"role": "user", "content": "more"}]}
    assert (await gateway.chat(later, key="other-key", task="job/child"))["priority"] == "standard"
    assert gateway.records[0].conversation != gateway.records[1].conversation

    lease = (await gateway.post("/api/leases", {"model": "openai/m"}, key="call-key", task="job")).json
    assert (await gateway.get("/api/tasks", key="other-key")).json == {"tasks": [], "not_listed": 0}
    assert (await gateway.post(f"/api/leases/{lease['id']}/settle", key="other-key")).status == 404
    assert (await gateway.request("DELETE", "/api/tasks/job", theirs)).json == {"calls_ended": 0}
    assert (await gateway.request("DELETE", "/api/tasks/job?owner=call", theirs)).status == 403
    assert (await gateway.request("DELETE", "/api/tasks?task=job&owner=call", theirs)).status == 403
    await gateway.request("DELETE", "/api/tasks/job?owner=call", ours(key="admin-key"))
    await until(lambda: not gateway.running)

    url = (await RealAgent("a").start(stack)).url
    await register(gateway, "a", ours(key="register-key"), url=url)
    assert (await register(gateway, "a", theirs, url=url)).status == 403
    assert (await gateway.request("DELETE", "/api/agents/a", theirs)).status == 403
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    sending = {"method": "SendMessage", "params": {"message": message}}
    task = (await gateway.post("/mesh", sending, key="call-key", capability="echo")).json["result"]["task"]
    for method, params in [
        ("GetTask", {"id": task["id"]}),
        ("SendMessage", {"message": message | {"contextId": task["contextId"]}}),
    ]:
        got = await gateway.request("POST", "/mesh", theirs, json={"method": method, "params": params})
        assert got.json["error"]["code"] == -32001
    got = await gateway.request("POST", "/mesh", mine, json={"method": "GetTask", "params": {"id": task["id"]}})
    assert "result" in got.json


async def test_a_task_id_cannot_be_slipped_past_the_check_in_another_spelling(start):
    body = {"method": "SendMessage", "params": {"message": {"parts": [], "task_id": "theirs"}}}
    assert (await (await start()).post("/mesh", body, capability="echo")).json["error"]["code"] == -32001


async def test_our_own_401_says_how_to_present_a_key(start):
    gateway = await start(keys=KEYS)
    for method, path, scope in EVERY_ROUTE:
        if scope:
            got = await gateway.request(method, path)
            assert (got.status, got.headers["www-authenticate"]) == (401, 'Bearer realm="swarmgate"'), path
