import asyncio
import json

import pytest
from aiohttp import web

from swarmgate import PressureMiddleware
from tests.support.asgi import asgi_server
from tests.support.provider import error, reset
from tests.support.running import ours, until

ONE_SLOT = {"limits": {"concurrency": 1}}


@pytest.fixture
def tool(start, provider):
    async def tool(settings=None, **more):
        return await start(tools={"db": {"url": f"{provider.url}/base?tenant=1", **(settings or {})}}, **more)

    return tool


async def test_a_call_reaches_its_tool_and_the_reply_cannot_run_as_a_page(tool, provider):
    gateway = await tool({"headers": {"api-key": "tool-key"}})
    got = await gateway.request("PUT", "/critical/tools/db/points/a%20b?wait=true", ours(agent="a"), data=b"\x00raw")
    seen = provider.seen[0]
    assert seen.method == "PUT"
    assert seen.path == "/base/points/a%20b?tenant=1&wait=true"
    assert seen.body == b"\x00raw"
    assert seen.headers["api-key"] == "tool-key"
    assert got.status == 200
    assert got["served-by"] == "db"
    assert got["priority"] == "critical"
    assert got["advice"] == "normal"
    assert got.headers["content-security-policy"].startswith("sandbox")


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
@pytest.mark.parametrize(("failure", "status"), [(reset, 502), (error(503), 503), (error(429), 429)])
async def test_a_call_that_may_have_arrived_is_never_sent_again(tool, provider, method, failure, status):
    gateway = await tool()
    await gateway.get("/tools/db")  # so that the next call finds a used connection
    provider.script.append(failure)
    gateway.session._retry_connection = False
    assert (await gateway.request(method, "/tools/db")).status == status
    assert len(provider.seen) == 2


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/tools/dbb/x", None, 404),
        ("GET", "/tools/db/%2e%2e/secret", None, 400),
        ("POST", "/api/pressure/other", {"pressure": 0.5}, 404),
        *(
            ("POST", "/api/pressure/db", body, 400)
            for body in ({"pressure": 1.5}, {"pressure": "high"}, {"queue_depth": -1}, {"latency_ms": True}, {})
        ),
    ],
)
async def test_bad_input_gets_a_4xx(tool, provider, method, path, body, status):
    got = await (await tool()).request(method, path, json=body)
    assert got.status == status
    assert bool(got.message)
    assert provider.seen == []


async def test_the_classic_formula_is_one_line(tool):
    classic = {"max_queue_depth": 100, "max_latency_ms": 500, "weights": {"queue": 0.6, "latency": 0.4}}
    gateway = await tool({"pressure": classic})
    reply = (await gateway.post("/api/pressure/db", {"queue_depth": 50, "latency_ms": 400})).json
    assert reply["pressure"] == 0.62
    assert reply["advice"] == "yield"


async def test_pressure_is_read_from_a_prometheus_gauge_and_sent_as_events(tool, provider):
    async def metrics(request, seen):
        return web.Response(text='# TYPE depth gauge\ndepth{pool="a"} 75\ndepth{pool="b"} 900\ndepth_max 5000\n')

    provider.usually = metrics
    gauge = {"url": f"{provider.url}/metrics", "metric": "depth", "labels": {"pool": "a"}}
    gateway = await tool({"prometheus": gauge, "pressure": {"max_queue_depth": 100}})
    async with gateway.session.get(f"{gateway.url}/api/pressure/events?gate=db") as events:
        async for line in events.content:
            if line.startswith(b"data:") and (event := json.loads(line[5:]))["pressure"]:
                break
    assert event == {"gate": "db", "kind": "tool", "pressure": 0.75, "advice": "step-down"}


async def test_a_service_reports_its_own_queue_through_the_middleware(start, stack):
    go_on = asyncio.Event()

    async def app(scope, receive, send):
        if scope["path"] == "/slow":
            await go_on.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    middleware = PressureMiddleware(app, capacity=2)
    url = await stack.enter_async_context(asgi_server(lambda _: middleware, lifespan="off"))
    gateway = await start(tools={"db": {"url": url, "pressure": {"max_queue_depth": 10}}})
    strangers = [gateway.later(gateway.session.get(f"{url}/slow")) for _ in range(10)]
    await until(lambda: middleware._open == 10)
    got = await gateway.get("/tools/db/quick")
    assert got["pressure"] == "0.90"
    assert got["advice"] == "buffer"
    assert got["queue-depth"] is None
    go_on.set()
    await asyncio.gather(*strangers)


async def test_speculative_work_is_pruned_parked_or_new_and_required_work_is_not(tool, provider):
    provider.hold()
    gateway, path = await tool(ONE_SLOT), "/tools/db/chat"
    calls = [gateway.later(gateway.post(path, task="t")) for _ in range(2)]
    await until(lambda: gateway.waiting)
    parked = gateway.later(gateway.post(path, speculative="true"))
    await until(lambda: gateway.waiting == 2)
    await gateway.post("/api/pressure/db", {"pressure": 1})
    assert (await parked)["reason"] == "pruned"
    assert (await parked).headers["x-should-retry"] == "false"
    assert (await gateway.chat(task="t/idea", speculative="true"))["reason"] == "pruned"
    provider.release()
    assert [(await call).status for call in calls] == [200, 200]
    assert (await gateway.chat(task="another", speculative="true")).status == 200


async def test_a_location_is_handed_on_without_the_configs_query(tool, provider):
    provider.usually = error(307, {"location": f"{provider.url}/base/items/?tenant=1&page=2"})
    assert (await (await tool()).get("/tools/db/items")).headers["location"] == "/tools/db/items/?page=2"
