import asyncio
import re

import pytest

from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.telemetry.stories import story_of
from tests.support.provider import answer, error
from tests.support.running import until

ONE_SLOT = {"limits": {"concurrency": 1}}


def test_a_story_says_how_much_of_a_call_could_not_be_priced():
    record = CallRecord("model", Caller(), "a/m", 0, outcome="ok", usage=Usage(100, 10), unpriced=True)
    assert story_of(record)[-1] == "It could not be priced, so its cost is in no total."
    record.dollars = 0.5
    assert story_of(record)[-1].startswith("Part of what it used could not be priced")


async def test_a_story_says_that_flex_refused_the_call(start, provider):
    models = {"m": {"steps": {"trivial": [{"service_tier": "flex"}]}}}
    gateway = await start(providers={"openai": {"base_url": f"{provider.url}/v1", "models": models}})
    provider.script.append(error(429, code="resource_unavailable"))
    await gateway.chat(priority="trivial")
    story = " ".join(story_of(await gateway.record()))
    assert "The load called for step 1, but flex had no room." in story
    assert "openai/m answered" in story


async def story(gateway, number=1):
    return " ".join(story_of(await gateway.record(number)))


async def wait_behind_another(gateway, provider, **headers):
    """Fills the only slot of `m`, and has a second call wait for it."""
    provider.hold()
    gateway.later(gateway.chat())
    await until(lambda: provider.open)
    call = gateway.later(gateway.chat(**headers))
    await until(lambda: gateway.waiting)
    await asyncio.sleep(0.1)
    return call


async def test_a_call_that_steps_to_an_idle_model_waited_at_the_first(start, provider):
    step = {"when": {"queue_length": 2}, "model": "small"}
    gateway = await start(ONE_SLOT | {"steps": {"trivial": [step]}})
    call = await wait_behind_another(gateway, provider, priority="trivial")
    provider.script.append(answer())
    for _ in range(2):
        gateway.later(gateway.chat())
    await call
    record = await gateway.record()
    assert record.served_by == "openai/small"
    assert record.waited_at.startswith("openai/m")
    assert f"at {record.waited_at}, for a free slot." in await story(gateway)


async def test_a_call_that_falls_back_waited_at_the_first_model(start, provider):
    models = {"m": ONE_SLOT | {"fallbacks": ["openai/other"]}}
    gateway = await start(providers={"openai": {"base_url": provider.url, "api_key": "sk-ours", "models": models}})
    call = await wait_behind_another(gateway, provider)
    provider.script.extend([error(404), answer()])
    provider.release()
    await call
    assert (await gateway.record(2)).served_by == "openai/other"
    assert "in all, and longest at openai/m for a free slot." in await story(gateway, 2)


async def test_a_short_back_off_does_not_hide_a_longer_wait_for_a_slot(start, provider):
    gateway = await start(ONE_SLOT, api_key="sk-ours")
    call = await wait_behind_another(gateway, provider)
    await asyncio.sleep(1)
    provider.script.append(error(429, headers={"retry-after-ms": "20"}))
    provider.release()
    await call
    assert (await gateway.record(2)).attempts == 2
    assert "longest at openai/m for a free slot." in await story(gateway, 2)


async def test_a_back_off_is_a_wait_at_the_gate_that_refused(start, provider):
    gateway = await start(api_key="sk-ours")
    provider.script.append(error(429, headers={"retry-after-ms": "50"}))
    await gateway.chat()
    assert "longest at openai/m for the time to try again after a refusal." in await story(gateway)


async def test_a_call_that_waits_at_two_deployments_waited_at_the_one_that_took_it(start, provider):
    models = {"m": {"deployments": ["openai/a", "openai/b"]}, "*": ONE_SLOT}
    gateway = await start(providers={"openai": {"base_url": provider.url, "api_key": "sk-ours", "models": models}})
    provider.hold()
    for count in (1, 2):
        gateway.later(gateway.chat({"messages": [{"role": "user", "content": f"call {count}"}]}))
        await until(lambda count=count: provider.open == count)
    call = gateway.later(gateway.chat())
    await until(lambda: gateway.waiting)
    provider.script.append(answer())
    provider.release(1)
    await call
    record = await gateway.record(2)
    assert record.waited_at == record.deployment


async def test_a_wait_for_a_budget_names_no_gate(start, provider):
    gateway = await start(budgets=[{"tokens": 1500, "per": "day"}])
    provider.hold()
    calls = [gateway.later(gateway.chat({"max_tokens": 1000})) for _ in range(2)]
    await until(lambda: gateway.waiting and provider.open)
    await asyncio.sleep(0.02)
    provider.release()
    await asyncio.gather(*calls)
    assert " s, for room in a budget" in await story(gateway, 2)


async def test_a_refusal_names_its_budget_or_its_tasks_cap(start):
    gateway = await start(budgets=[{"agent": "broke", "calls": 0, "per": "day"}], tasks={"max_depth": 1})
    await gateway.chat(agent="broke")
    await gateway.chat(task="a/b")
    assert re.search(r"The budget of [^.]*broke", await story(gateway, 1))
    assert "tasks.max_depth is 1" in await story(gateway, 2)


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize(
    ("api_key", "whose"),
    [(None, "The caller's own key"), ("sk-secret", "The gateway's key (providers.openai.api_key)")],
)
async def test_a_story_says_whose_key_the_provider_refused(start, provider, status, api_key, whose):
    gateway = await start(api_key=api_key)
    provider.usually = error(status, message="Incorrect API key provided: sk-secret.")
    await gateway.chat()
    told = await story(gateway)
    assert f"rejected it with status {status}" in told
    assert f"{whose} was refused by openai/m." in told
    assert "sk-secret" not in told


async def test_a_key_that_is_refused_with_a_400_is_named_too(start, provider):
    gateway = await start()
    provider.usually = error(400, details=[{"reason": "API_KEY_INVALID"}])
    await gateway.post("/gemini/v1beta/models/m:generateContent", {"contents": []})
    assert "The caller's own key was refused by gemini/m." in await story(gateway)


async def test_a_story_names_a_model_that_the_key_may_not_use(start):
    gateway = await start(keys=[{"name": "ci", "key": "secret", "models": ["openai/small"]}])
    assert (await gateway.chat(key="secret")).status == 403
    told = await story(gateway)
    assert "The gateway rejected it with status 403" in told
    assert "openai/m" in told


async def test_a_story_gives_any_other_status(start, provider):
    gateway = await start()
    provider.usually = error(422)
    await gateway.chat()
    told = await story(gateway)
    assert "openai/m rejected it with status 422 (Unprocessable" in told
    assert "key" not in told


async def test_the_record_keeps_why_a_cloud_gave_no_credential(start, provider):
    gateway = await start(
        providers={"aws": {"api": "bedrock", "base_url": provider.url, "region": "us-east-1", "auth": "cloud"}}
    )
    await gateway.post("/aws/model/m/converse", {"messages": []})
    assert "could get no credential from the cloud of aws: " in (await gateway.record()).cause


async def test_a_wait_for_slots_that_all_keys_share_names_the_gate_that_status_lists(start, provider):
    local = {"api": "compatible", "base_url": f"{provider.url}/v1", "models": {"m": ONE_SLOT}}
    gateway = await start(providers={"openai": local})
    call = await wait_behind_another(gateway, provider)
    assert [gate["name"] for gate in (await gateway.get("/api/status")).json["gates"]] == ["openai/m"]
    provider.release()
    await call
    records = [await gateway.record(1), await gateway.record(2)]
    assert [record.waited_at for record in records if record.waited_on] == ["openai/m"]
