"""`server:` and `pass_priority` over real sockets. The servers are stand-ins with vLLM's and SGLang's shapes."""

import openai
import pytest
from aiohttp import web

from swarmgate import config
from swarmgate.core.limits import server_view, server_watch
from swarmgate.server.http import polling
from swarmgate.server.models import fleet
from tests.support.provider import TEXT, FakeProvider, answer, error, hang, sse, streaming
from tests.support.running import HI, ours, until

GAUGES = {
    "vllm": ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"),
    "sglang": ("sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage"),
}
REFUSALS = {
    "vllm": (400, "Got priority -1 but Priority scheduling is not enabled."),
    "sglang": (503, "Using priority is disabled for this server."),
}


class StandIn(FakeProvider):
    """`metrics` answers its GETs, and `calls` its POSTs."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.calls = answer()
        self.usually = lambda request, seen: (self.metrics if seen.method == "GET" else self.calls)(request, seen)
        self.show(0, 0, 0)

    def show(self, *values):
        lines = [f'{name}{{model_name="m"}} {value}' for name, value in zip(GAUGES[self.kind], values, strict=True)]
        self.metrics = page("\n".join(lines))

    def refuse_priorities(self):
        status, message = REFUSALS[self.kind]

        async def behave(request, seen):
            if "priority" not in seen.json:
                return await answer()(request, seen)
            refusal = {"object": "error", "message": message, "code": status}
            if seen.streams:
                return await streaming(sse({"error": refusal}), sse("[DONE]"))(request, seen)
            return web.json_response(refusal, status=status)

        self.calls = behave

    @property
    def posts(self):
        return [seen for seen in self.seen if seen.method == "POST"]

    @property
    def priorities(self):
        return [seen.json.get("priority") for seen in self.posts]

    async def until_polled(self, times):
        before = len(self.seen) - len(self.posts)
        await until(lambda: len(self.seen) - len(self.posts) >= before + times)


def page(text):
    async def behave(request, seen):
        return web.Response(text=text)

    return behave


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(fleet, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(polling, "CONFIG_CHECK_SECONDS", 0.01)


@pytest.fixture(params=GAUGES)
async def server(stack, request):
    return await stack.enter_async_context(StandIn(request.param))


def local(*servers, model=None, **settings):
    urls = [f"{server.url}/v1" for server in servers]
    provider = {"api": "compatible", "base_url": urls, "server": servers[0].kind, "models": {"m": model or {}}}
    return {"local": provider | settings}


async def until_noted(gateway, words):
    async def notes():
        found = " ".join(note for gate in (await gateway.status())["gates"] for note in gate["notes"])
        return words in found

    await until(notes)


async def test_gauges_are_read_at_the_root_with_the_key_and_shown_in_status(start, server):
    server.show(3, 0, 0.75)
    gateway = await start(providers=local(server, api_key="sk-server", model={"limits": {"concurrency": 8}}))
    await until_noted(gateway, "outside")
    gate = await gateway.gate("local/m")
    assert gate["notes"] == [
        "Its server reports 3 running and 0 waiting, with 75% of its cache in use.",
        "Calls from outside the gateway: about 3, which take 3 of the gate's slots.",
    ]
    assert gate["pressure"] == 0.75
    assert gate["limits"][0]["in_use"] == 3
    assert {(seen.path, seen.headers["authorization"]) for seen in server.seen} == {("/metrics", "Bearer sk-server")}


async def test_calls_go_to_the_calm_replica_and_step_down_once_none_is_calm(start, stack, server):
    calm = await stack.enter_async_context(StandIn(server.kind))
    server.show(4, 10, 0.5)
    steps = {"trivial": [{"when": {"pressure": 0.9}, "max_tokens": 20}]}
    gateway = await start(providers=local(server, calm, model={"steps": steps}))
    client = gateway.openai("/trivial/local/v1")

    async def ask(number):
        messages = [{"role": "user", "content": f"Question {number}"}]
        reply = await client.chat.completions.with_raw_response.create(model="m", messages=messages, max_tokens=99)
        return reply.headers.get("x-swarmgate-changed")

    await until_noted(gateway, "about 14")
    assert [await ask(number) for number in range(6)] == [None] * 6
    assert len(calm.posts) == 6

    await calm.until_polled(4)  # Until then, the last of those calls might be in its count.
    calm.show(4, 11, 0.5)
    await until_noted(gateway, "about 15")
    assert await ask(6) == "max_tokens=99>20"


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        (error(404), "it answered 404"),
        (error(401), "needs an api_key"),
        (page("<html>"), "it has no usable"),
        (page("\n".join(f"{name} NaN" for names in GAUGES.values() for name in names)), "it has no usable"),
        (page("#" * 2000), "sent more than"),
        (hang, "did not answer in time"),
    ],
)
async def test_unreadable_gauges_change_nothing_and_are_logged_once(start, server, monkeypatch, caplog, metrics, words):
    monkeypatch.setattr(polling, "METRICS_BYTES_MAX", 1000)
    if metrics is hang:
        monkeypatch.setattr(polling, "READ_SECONDS", 0.05)
    server.metrics = metrics
    gateway = await start(providers=local(server))
    await until_noted(gateway, words)
    await server.until_polled(3)
    assert (await gateway.gate("local/m"))["pressure"] == 0
    assert (await gateway.chat(provider="local")).status == 200
    assert [entry.getMessage()[:36] for entry in caplog.records] == ["The gauges of local cannot be read: "]


async def test_a_waiting_call_runs_once_the_reading_that_held_it_has_expired(start, server, monkeypatch):
    monkeypatch.setattr(server_watch, "REPORT_TTL_SECONDS", 0.05)
    server.show(2, 0, 0.1)
    server.calls = hang
    gateway = await start(providers=local(server, model={"limits": {"concurrency": 2}}))
    await until_noted(gateway, "outside")
    server.show(20, 0, 0.1)
    for _ in range(2):
        gateway.later(gateway.chat(provider="local"))
    await until(lambda: gateway.waiting == 1 and len(server.posts) == 1)
    server.metrics = error(500)
    await until(lambda: len(server.posts) == 2)


async def test_the_inputs_of_our_own_batch_are_not_taken_for_outside_calls(start, server):
    server.calls = hang
    gateway = await start(providers=local(server))
    gateway.later(gateway.openai("/local/v1").embeddings.create(model="m", input=["a"] * 16))
    await until(lambda: server.posts)
    server.show(16, 0, 0)
    await server.until_polled(5)
    assert (await gateway.gate("local/m"))["notes"][-1].startswith("Its server reports 16 running")


async def test_polling_follows_a_reload(start, stack, server):
    other = await stack.enter_async_context(StandIn(server.kind))
    server.show(9, 0, 0.1)
    gateway = await start(providers=local(server))
    await until_noted(gateway, "about 9")
    gateway.node.configure(config.from_mapping(gateway.settings | {"providers": local(other)}))
    await until_noted(gateway, "reports 0 running")
    await other.until_polled(3)
    polls = len(server.seen)
    await other.until_polled(5)
    assert len(server.seen) == polls


@pytest.mark.parametrize("stream", [False, True])
async def test_each_server_is_told_the_priority_in_its_own_direction(start, server, stream):
    gateway = await start(providers=local(server, pass_priority=True))
    for priority in ("critical", "standard", "trivial"):
        assert await said(gateway.openai("/local/v1"), stream, extra_headers=ours(priority=priority)) == TEXT
    assert server.priorities == {"vllm": [-1, 0, 1], "sglang": [1, 0, -1]}[server.kind]


async def said(client, stream=False, **options):
    reply = await client.chat.completions.create(model="m", messages=HI, stream=stream, **options)
    if not stream:
        return reply.choices[0].message.content
    return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])


async def test_a_caller_cannot_outrank_its_key_at_the_server(start, server):
    keys = [{"name": "ci", "key": "k", "max_priority": "standard"}]
    gateway = await start(providers=local(server, pass_priority=True, api_key="sk-server"), keys=keys)
    headers = {"x-vllm-priority": "-99", "x-override-priority": "99", **ours(priority="critical")}
    own = {"extra_body": {"priority": 99}, "extra_headers": headers}
    client = gateway.openai("/local/v1", api_key="k")
    await said(client, **own)
    await client.responses.create(model="m", input="hi", **own)
    await client.embeddings.create(model="m", input="hi", **own)
    await gateway.anthropic("/local", api_key="k").messages.create(model="m", messages=HI, max_tokens=5, **own)
    assert server.priorities == [0, 0, 0, None]
    assert not [name for seen in server.posts for name in seen.headers if "priority" in name]


async def test_without_pass_priority_the_body_is_the_callers(start, server):
    client = (await start(providers=local(server))).openai("/critical/local/v1")
    await said(client)
    await said(client, extra_body={"priority": 7})
    assert server.priorities == [None, 7]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_server_that_refuses_priorities_fails_no_call(start, server, monkeypatch, caplog, stream):
    server.refuse_priorities()
    gateway = await start(providers=local(server, pass_priority=True))
    client = gateway.openai("/critical/local/v1", max_retries=0)
    assert [await said(client, stream) for _ in range(3)] == [TEXT] * 3
    assert [priority is not None for priority in server.priorities] == [True, False, False, False]
    assert caplog.text.count("refuses a priority") == 1
    await until_noted(gateway, "sent without a priority")

    server.calls = answer()
    monkeypatch.setattr(server_view, "PRIORITY_REFUSAL_SECONDS", 0)
    await said(client, stream)
    assert server.priorities[-1] is not None


async def test_a_bad_call_whose_error_mentions_priority_does_not_turn_priorities_off(start, server):
    gateway = await start(providers=local(server, pass_priority=True))
    client = gateway.openai("/local/v1")
    server.calls = error(400, message="No messages in {'priority': 0}")
    with pytest.raises(openai.BadRequestError):
        await said(client)
    server.calls = answer()
    await said(client)
    assert server.priorities == [0, None, 0]
