import asyncio

import pytest

from swarmgate.runtime import gate_use
from swarmgate.server.dashboard import verdicts, view
from tests.support.processes import swarmgate
from tests.support.provider import error
from tests.support.running import until
from tests.support.valkey import valkey


@pytest.fixture(autouse=True)
def _quick_samples(monkeypatch):
    monkeypatch.setattr(view, "SAMPLE_SECONDS", 0.05)


async def card(gateway, kind="gates"):
    (shown,) = (await gateway.get("/_dashboard")).json[kind]
    return shown


async def test_a_limit_by_the_minute_shows_what_all_nodes_used_in_the_last_minute(start, stack):
    store = stack.enter_context(valkey())
    a, b = [await start({"limits": {"rpm": 600, "tpm": 100_000}}, store=store.url) for _ in range(2)]
    for number in range(491):
        await (a if number % 2 else b).chat()

    async def shares():
        return {limit["name"]: (limit["used_last_minute"], limit["share"]) for limit in (await card(a))["limits"]}

    async def has_heard_of_all():
        return (await shares())["rpm"] == (491, 0.818)

    await until(has_heard_of_all)
    assert (await shares())["tpm"][0] > 491
    assert "rpm 82% of 600" in (await asyncio.to_thread(swarmgate, "status", "--url", a.url)).stdout


async def test_use_is_forgotten_after_a_minute(start, monkeypatch):
    gateway = await start({"limits": {"rpm": 10}})
    for _ in range(9):
        await gateway.chat()
    assert "The last minute used 90% of the limit on requests a minute." in (await card(gateway))["verdict"]["text"]
    monkeypatch.setattr(gate_use, "_MINUTE_SECONDS", 0.2)

    async def is_forgotten():
        return (await card(gateway))["limits"][0]["share"] == 0

    await until(is_forgotten)


async def test_a_short_queue_that_does_not_move_looks_wrong_from_any_node(start, stack, provider, monkeypatch):
    monkeypatch.setattr(verdicts, "BAD_WAIT_SECONDS", 1.5)
    store = stack.enter_context(valkey())
    model = {"limits": {"concurrency": 1}, "pressure": {"max_queue_depth": 1000}}
    a, b = [await start(model, store=store.url) for _ in range(2)]
    await b.chat()
    assert (await card(b))["verdict"]["level"] == "ok"
    provider.hold()
    calls = [a.later(a.chat()) for _ in range(17)]

    async def has_waited_long():
        return (await card(b))["longest_wait_seconds"] >= 1.5

    await until(has_waited_long)
    verdict = (await card(b))["verdict"]
    assert verdict["level"] == "bad"
    assert verdict["text"].startswith("16 calls have waited up to ")
    assert "Longest wait" in (await asyncio.to_thread(swarmgate, "status", "--url", b.url)).stdout
    provider.release()
    await asyncio.gather(*calls)
    assert (await a.gate("openai/m"))["longest_wait_seconds"] == 0


async def test_a_gate_that_only_another_node_has_is_shown(start, stack, provider):
    store = stack.enter_context(valkey())
    a, b = [await start(models={"*": {"limits": {"concurrency": 1}}}, store=store.url) for _ in range(2)]
    provider.hold()
    for _ in range(3):
        a.later(a.chat({"model": "unlisted"}))

    async def is_shown():
        shown = (await b.get("/_dashboard?filter=unlisted")).json
        return shown["totals"]["waiting"] == 2 and shown["gates"][0]["verdict"]["text"].startswith("2 calls")

    await until(is_shown)


async def test_a_pool_has_the_longest_wait_of_its_deployments(start, provider, monkeypatch):
    monkeypatch.setattr(verdicts, "BAD_WAIT_SECONDS", 0.1)
    models = {"m": {"deployments": ["openai/a", "openai/b"]}, "*": {"limits": {"concurrency": 1}}}
    gateway = await start(providers={"openai": {"base_url": provider.url, "api_key": "sk-ours", "models": models}})
    provider.hold()
    for number in range(3):
        gateway.later(gateway.chat({"messages": [{"role": "user", "content": f"call {number}"}]}))
    await until(lambda: gateway.waiting)
    await asyncio.sleep(0.2)
    pool = await card(gateway, "models")
    assert pool["longest_wait_seconds"] >= 0.2
    assert pool["verdict"]["level"] == "bad"
    assert "1 call has waited" in pool["verdict"]["text"]


async def test_an_account_without_money_looks_wrong(start, provider):
    gateway = await start()
    provider.usually = error(429, code="insufficient_quota")

    async def is_out_of_money():
        await gateway.chat()
        return "out of money" in (await card(gateway))["verdict"]["text"]

    await until(is_out_of_money)
    assert (await card(gateway))["verdict"]["level"] == "bad"
