"""A gateway that only observes, over real sockets."""

import asyncio
import signal

import anthropic
import openai
import pytest
import yaml
from playwright.async_api import expect

import swarmgate
from swarmgate import config
from swarmgate.client.link import current_link
from swarmgate.core.advice import LoadReport
from tests.support.agents import mesh_client, register, rpc_result, send, task_in
from tests.support.browser import browser_page
from tests.support.processes import served
from tests.support.processes import swarmgate as command
from tests.support.provider import TEXT, error, replying, sse, streaming
from tests.support.running import HI, Caller, ours, until
from tests.support.valkey import valkey

ONE_SLOT = {"limits": {"concurrency": 1}}
ONE_CALL = {"calls": 1, "per": "month"}
BANNER = "Nothing is enforced"


async def test_the_providers_own_429_comes_back_after_one_attempt(start, provider):
    with_fallback = {"base_url": f"{provider.url}/v1", "models": {"m": {"fallbacks": ["openai/other"]}}}
    gateway = await start(providers={"openai": with_fallback}, mode="observe")
    headers = {"retry-after": "7", "x-ratelimit-limit-requests": "60", "x-ratelimit-remaining-requests": "0"}
    provider.usually = error(429, headers, message="Slow down.")
    with pytest.raises(openai.RateLimitError, match="Slow down") as caught:
        await gateway.openai(max_retries=0).chat.completions.create(model="m", messages=HI)
    assert headers.items() <= dict(caught.value.response.headers).items()
    assert "x-swarmgate-reason" not in caught.value.response.headers
    assert len(provider.seen) == 1
    assert [(each["name"], each["limit"]) for each in (await gateway.gate("openai/m"))["limits"]] == [("rpm", 60)]


async def test_an_sdk_retries_as_it_would_with_no_gateway(start, provider):
    gateway = await start(mode="observe")
    provider.usually = error(429, {"retry-after-ms": "1"}, code="insufficient_quota")
    with pytest.raises(openai.RateLimitError):
        await gateway.openai(max_retries=2).chat.completions.create(model="m", messages=HI)
    assert len(provider.seen) == 3


async def test_an_error_that_opens_a_pooled_models_stream_stays_an_event(start, provider):
    gateway = await start(api_key=["first", "second"], mode="observe")
    provider.usually = streaming(sse({"type": "error", "error": {"type": "overloaded_error"}}, "error"))
    client = gateway.anthropic(max_retries=0)
    events = await client.messages.create(model="m", max_tokens=9, messages=HI, stream=True)
    with pytest.raises(anthropic.APIStatusError, match="overloaded"):
        await anext(events)
    assert len(provider.seen) == 1


@pytest.mark.parametrize("stream_usage", [True, False])
async def test_a_stream_is_still_asked_for_its_usage_unless_the_config_says_not_to(start, provider, stream_usage):
    gateway = await start(provider_settings={"stream_usage": stream_usage}, mode="observe")
    chunks = await gateway.openai().chat.completions.create(model="m", messages=HI, stream=True)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == TEXT
    assert ("stream_options" in provider.seen[0].json) == stream_usage
    assert (await gateway.record()).usage.estimated != stream_usage


async def test_no_priority_is_added_to_a_body_and_only_a_capped_key_loses_its_own(start, provider):
    local = {"api": "compatible", "base_url": provider.url, "api_key": "ours", "server": "vllm", "pass_priority": True}
    keys = [{"name": "ops", "key": "any"}, {"name": "ci", "key": "capped", "max_priority": "standard"}]
    gateway = await start(providers={"local": local}, keys=keys, mode="observe")
    for key, body in [("any", {}), ("any", {"priority": -5}), ("capped", {"priority": -5})]:
        await gateway.openai("/local/v1", api_key=key).chat.completions.create(model="m", messages=HI, extra_body=body)
    assert [seen.json.get("priority") for seen in provider.seen if seen.method == "POST"] == [None, -5, None]


async def test_a_stream_is_not_begun_early(start, provider):
    clients = {"pinged": {"user_agent": "pinged", "hangs_up_seconds": 0.01, "keep_alive": "pings"}}
    gateway = await start(clients=clients, mode="observe")

    async def refuse_slowly(request, seen):
        await asyncio.sleep(0.1)
        return await error(429)(request, seen)

    provider.usually = refuse_slowly
    client = gateway.openai(default_headers={"user-agent": "pinged/1"}, max_retries=0)
    with pytest.raises(openai.RateLimitError):
        await client.chat.completions.create(model="m", messages=HI, stream=True)


async def test_keys_scopes_and_their_highest_priority_still_apply(start):
    keys = [{"name": "ci", "key": "secret", "max_priority": "trivial"}]
    gateway = await start(api_key="ours", keys=keys, mode="observe")
    assert (await gateway.chat()).status == 401
    assert (await gateway.get("/api/status", key="secret")).status == 403
    assert (await gateway.chat(key="secret", priority="critical"))["priority"] == "trivial"


async def test_the_configs_bounds_on_tasks_are_off_but_the_callers_own_hold(start, provider):
    gateway = await start(tasks={"max_depth": 2, "max_children": 1, "max_retries": 0}, mode="observe")
    provider.script.extend([error(500)] * 3)
    assert [(await gateway.chat(task="job")).status for _ in range(4)] == [500, 500, 500, 200]
    assert (await gateway.chat(task="/".join("a" * 500))).status == 200
    assert (await gateway.chat(task="late", deadline=0))["reason"] == "cancelled"
    provider.hold()
    calls = [gateway.later(gateway.chat(task=f"job/{number}")) for number in range(3)]
    await until(lambda: provider.open == 3)
    await gateway.request("DELETE", "/api/tasks/job")
    assert [(await call)["reason"] for call in calls] == ["cancelled"] * 3


async def test_no_descriptors_are_kept_for_higher_priorities(start, provider):
    gateway = await start(mode="observe")
    gateway.node.scheduler.open_calls.set_bound(5)
    provider.hold()
    for _ in range(5):
        gateway.later(gateway.chat(priority="trivial"))
    await until(lambda: provider.open == 5)
    assert (await gateway.chat(priority="trivial"))["reason"] == "queue-full"


async def test_a_switch_releases_a_tools_calls_although_their_budget_has_no_room(start, provider):
    tools = {"db": {"url": provider.url, **ONE_SLOT}}
    gateway = await start(tools=tools, budgets=[ONE_CALL])
    provider.hold()
    calls = [gateway.later(gateway.post("/tools/db/chat")) for _ in range(4)]
    await until(lambda: gateway.waiting == 3)
    gateway.node.configure(config.from_mapping(gateway.settings | {"mode": "observe"}))
    await until(lambda: provider.open == 4)
    provider.release()
    assert [(await call).status for call in calls] == [200] * 4


async def test_an_agent_gets_more_tasks_than_its_slots(start, provider, stack):
    gateway = await start(mode="observe")
    await register(gateway, "scripted", url=provider.url, skills=[{"id": "echo"}], concurrency=1)
    all_have_come = asyncio.Barrier(3)

    async def behave(request, seen):
        await all_have_come.wait()
        return await replying(rpc_result({"task": task_in("COMPLETED")}))(request, seen)

    provider.usually = behave
    client = await mesh_client(stack, gateway)
    async with asyncio.timeout(20):
        await asyncio.gather(*(send(client, "hi") for _ in range(3)))
    assert provider.peak == 3


@pytest.mark.parametrize("is_embedded", [False, True])
async def test_the_library_neither_narrows_nor_prunes_a_fan_out(start, stack, is_embedded):
    settings = {"mode": "observe", "tools": {"db": ONE_SLOT}, "providers": {"own": {"api": "external"}}}
    settings["providers"]["own"]["models"] = {"m": ONE_SLOT | {"steps": {"standard": [{"max_tokens": 5}]}}}
    stack.callback(swarmgate.disconnect)
    if is_embedded:
        swarmgate.embed(settings)
        node, loop = current_link().gates._node, current_link().loop
    else:
        gateway = await start(**settings)
        swarmgate.connect(gateway.url)
        node, loop = gateway.node, asyncio.get_running_loop()
    loop.call_soon_threadsafe(node.scheduler.gates["tool", "db"].report, LoadReport(1.0))
    all_are_inside = asyncio.Barrier(4)

    async def work():
        async with swarmgate.guard("db"), swarmgate.lease("own/m", input_tokens=10, max_tokens=100) as lease:
            await all_are_inside.wait()
            return lease.max_tokens

    async with asyncio.timeout(20):
        branches = await swarmgate.fan_out([work] * 2, [work] * 2, watch=["db"])
    assert list(branches.results.values()) == [100] * 4


async def test_nodes_on_valkey_share_what_they_count_and_enforce_it_after_a_switch(start, provider, stack, tmp_path):
    store = stack.enter_context(valkey())
    settings = {"api_key": "ours", "store": store.url, "mode": "observe", "budgets": [ONE_CALL | {"agent": "capped"}]}
    limits = {"limits": {"concurrency": 1, "rpm": 2}}
    nodes = [await start(limits, data_dir=str(tmp_path / name), **settings) for name in "abc"]
    *busy, idle = nodes
    provider.hold()
    calls = [node.later(node.chat(agent="capped", max_wait=0)) for node in busy * 4]
    await until(lambda: provider.open == 8)
    provider.release()
    assert [(await call)["queued-ms"] for call in calls] == ["0"] * 8

    async def all_is_counted():
        return [(await node.status())["budgets"][0]["spent"] for node in busy] == [8, 8]

    await until(all_is_counted)
    for node in nodes:
        node.node.configure(config.from_mapping(node.settings | {"mode": "enforce"}))
    assert (await busy[0].chat(agent="capped"))["reason"] == "budget"
    assert "rpm" in (await idle.chat(max_wait=0)).message


async def test_a_spend_that_was_only_counted_outlasts_a_restart(start, tmp_path):
    settings = {"budgets": [ONE_CALL | {"enforce": False}], "data_dir": str(tmp_path / "kept")}
    before = await start(**settings)
    assert [(await before.chat()).status for _ in range(2)] == [200, 200]
    await asyncio.to_thread(before.node.ledger.stop)
    (budget,) = (await (await start(**settings)).status())["budgets"]
    assert (budget["spent"], budget["enforced"]) == (2, False)


async def test_the_commands_say_that_nothing_is_enforced_and_a_reload_loses_no_call(stack, provider):
    providers = {"openai": {"base_url": f"{provider.url}/v1", "models": {"m": ONE_SLOT}}}
    settings = {"providers": providers, "budgets": [ONE_CALL | {"agent": "capped"}]}
    process = stack.enter_context(served(settings | {"mode": "observe"}))
    caller = Caller(stack, process.url)

    async def reload(mode):
        process.config.write_text(yaml.safe_dump(settings | {"mode": mode}))
        process.send_signal(signal.SIGHUP)
        await until(lambda: status_is(lambda status: status["mode"] == mode))

    async def status_is(condition):
        return condition(await caller.status())

    for _ in range(2):
        await caller.chat(agent="capped")
    shown = (await asyncio.to_thread(command, "status", "--url", process.url)).stdout
    assert shown.startswith(BANNER)
    assert "2 spent, not enforced, and over its cap" in shown
    assert BANNER in (await asyncio.to_thread(command, "check", process.config)).stdout
    assert process.log.read_text().count(BANNER) == 1

    await reload("enforce")
    provider.hold()
    client = caller.openai(max_retries=0, default_headers=ours(agent="free"))
    calls = [caller.later(client.chat.completions.create(model="m", messages=HI)) for _ in range(5)]
    await until(lambda: status_is(lambda status: any(gate["waiting"] == 4 for gate in status["gates"])))
    await reload("observe")
    await until(lambda: provider.open == 5)
    await reload("enforce")
    provider.release()
    assert [(await call).choices[0].message.content for call in calls] == [TEXT] * 5
    assert process.log.read_text().count(BANNER) == 2


async def test_the_dashboard_has_a_banner_for_as_long_as_nothing_is_enforced(start):
    gateway = await start(mode="observe", budgets=[ONE_CALL])
    for _ in range(2):
        await gateway.chat()
    async with browser_page() as page:
        await page.goto(gateway.url)
        await expect(page.get_by_text(BANNER)).to_be_visible(timeout=20_000)
        gateway.node.configure(config.from_mapping(gateway.settings | {"mode": "enforce"}))
        await expect(page.get_by_text(BANNER)).to_be_hidden(timeout=20_000)
        assert page.errors == []
