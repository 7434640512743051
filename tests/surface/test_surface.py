import ast
import inspect
import json
import subprocess
import sys

import jsonschema
import pytest

import swarmgate
from swarmgate import config
from swarmgate.server.api import openapi
from swarmgate.server.routes import ROUTES
from tests.support.agents import register
from tests.support.outside import ROOT
from tests.surface.listing import released, surface

CONFIG_SCHEMA = json.loads((ROOT / "docs" / "config.schema.json").read_text())
OPENAPI = json.loads((ROOT / "docs" / "openapi.json").read_text())


def needs_in(lines):
    """For each section or body, the members that it must have."""
    pieces = (line.partition(" needs [") for line in lines)
    return [(place, set(ast.literal_eval(f"[{members}"))) for place, is_need, members in pieces if is_need]


def test_nothing_that_was_released_has_disappeared():
    assert sorted(line for line in released() - surface() if not needs_in([line])) == []


def test_nothing_needs_a_member_that_a_release_let_it_leave_out():
    needed_now = dict(needs_in(surface()))
    assert [place for place, needed in needs_in(released()) if not needed_now[place] <= needed] == []


def test_what_is_new_has_been_added_on_purpose():
    assert sorted(surface() - released()) == [], "`make surface` adds these, and they must then stay for good"


def test_the_package_offers_its_public_names_and_no_others():
    offered = {name for name, thing in vars(swarmgate).items() if name[0] != "_" and not inspect.ismodule(thing)}
    assert offered == set(swarmgate.__all__)


def test_importing_the_library_loads_neither_the_server_nor_the_embedder():
    program = "import sys, swarmgate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"swarmgate.server", "aiohttp", "numpy", "onnxruntime"}.isdisjoint(loaded)


def test_the_published_schemas_are_the_codes_own():
    assert json.loads(json.dumps(config.json_schema())) == CONFIG_SCHEMA, "run `make surface`"
    assert json.loads(json.dumps(openapi.describe(ROUTES))) == OPENAPI, "run `make surface`"


@pytest.mark.parametrize(
    "mistaken",
    [
        {"provider": {}},
        {"providers": {"openai": {"models": {"m": {"limits": {"tpm": 0}}}}}},
        {"tools": {"db": {"protocol": "grpc"}}},
        {"budgets": [{"usd": 1}]},
    ],
)
def test_the_configs_schema_refuses_what_the_reader_refuses(mistaken):
    assert not jsonschema.Draft202012Validator(CONFIG_SCHEMA).is_valid(mistaken)
    with pytest.raises(config.ConfigError):
        config.from_mapping(mistaken)


def check(value, content):
    """Stricter than the description, which leaves room for later members: here each must be named."""
    (schema,) = (each["schema"] for each in content.values())
    closed = {name: {"unevaluatedProperties": False, **each} for name, each in OPENAPI["components"]["schemas"].items()}
    jsonschema.validate(value, {**schema, "components": {"schemas": closed}}, jsonschema.Draft202012Validator)


async def test_every_operation_takes_and_gives_what_its_description_says(start, embedder):
    keys = [{"name": "root", "key": "root", "scopes": ["admin"], "team": "platform"}]
    budgets = [{"calls": 100, "per": "day"}]
    gateway = await start({"limits": {"tpm": 100_000}}, tools={"db": {}}, budgets=budgets, keys=keys)
    gateway.session.headers["x-swarmgate-key"] = "root"
    agent, tried = {"url": "http://127.0.0.1:9/", "skills": [{"id": "read"}]}, set()

    async def call(method, path, body=None, name="", status=200):
        operation = OPENAPI["paths"][path][method.lower()]
        url = path.partition("{")[0] + name + path.partition("}")[2]
        got = await gateway.request(method, url, {"x-swarmgate-task": "review"}, json=body)
        assert got.status == status
        if body and status == 200:
            check(body, operation["requestBody"]["content"])
        check(got.json, operation["responses"]["200" if status == 200 else "default"]["content"])
        tried.add((method, path))
        return got.json

    await register(gateway, "other", **agent)
    await call("PUT", "/api/agents/{name}", agent, "reader")
    lease = await call("POST", "/api/leases", {"model": "openai/m", "input_tokens": 10, "effort": "low"})
    for path in ("/api/status", "/api/tasks", "/api/agents", "/api/pressure", "/api/openapi.json"):
        await call("GET", path)
    await call("POST", "/api/leases/{id}/renew", None, lease["id"])
    await call("POST", "/api/leases/{id}/settle", {"input_tokens": 10}, lease["id"])
    await call("POST", "/api/leases/{id}/settle", None, lease["id"], status=404)
    await call("POST", "/api/outcomes", {"task": "review", "score": 0.5})
    await call("POST", "/api/pressure/{tool}", {"pressure": 0.6}, "db")
    assert (await call("POST", "/api/route", {"capability": "read"}))["candidates"]
    await call("POST", "/api/route/feedback", {"intent": "Read this", "agent": "reader"})
    await call("DELETE", "/api/agents/{name}", None, "reader")
    await call("DELETE", "/api/tasks/{task}", None, "review")
    await call("DELETE", "/api/tasks", None, "?task=..")
    await call("POST", "/api/leases", {"tool": "db"}, status=429)
    await call("POST", "/api/gates/{name}/reset", None, "db")
    await call("POST", "/api/reload")
    await call("POST", "/api/keys", {"name": "ci", "team": "search", "models": ["openai/*"], "expires": "30d"})
    await call("DELETE", "/api/keys/{name}", None, "ci")
    for path in ("/api/keys", "/api/key-audit", "/api/usage"):
        await call("GET", path)

    async with gateway.session.get(f"{gateway.url}/api/pressure/events") as events:
        data = (await events.content.readuntil(b"\n\n")).partition(b"data:")[2]
    check(json.loads(data), OPENAPI["paths"]["/api/pressure/events"]["get"]["responses"]["200"]["content"])
    tried.add(("GET", "/api/pressure/events"))
    assert tried == {(method.upper(), path) for path, methods in OPENAPI["paths"].items() for method in methods}
