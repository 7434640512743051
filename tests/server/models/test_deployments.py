"""Pools over real sockets: which deployment gets a call."""

import asyncio
import json
from collections import Counter

import pytest

from tests.support.accounts import KEYS, by_key, key_of, only_openai, reload
from tests.support.provider import TEXT, Says, answer, error, hang, reset, sse, streaming
from tests.support.running import HI, until
from tests.support.two_regions import regions, saying


async def test_every_key_of_a_list_is_used_and_none_is_revealed(start, provider):
    gateway = await start(api_key=KEYS)
    client = gateway.openai(organization="org-of-the-first")
    replies = [await client.chat.completions.with_raw_response.create(model="m", **saying(str(n))) for n in range(9)]
    assert Counter(map(key_of, provider.seen)) == dict.fromkeys(KEYS, 3)
    names = {reply.headers["x-swarmgate-deployment"] for reply in replies}
    assert len(names) == 3
    assert all(name.startswith("openai/m@") for name in names)
    assert "sk-" not in json.dumps([*names, await gateway.status()])
    assert {key_of(seen) for seen in provider.seen if "openai-organization" in seen.headers} == {"sk-first"}


async def test_three_regions_and_two_keys_all_work_at_once(start, provider):
    one_slot = {"limits": {"concurrency": 1}}
    azure = {name: {"api": "azure", "base_url": provider.url, "api_key": name} for name in ("east", "west", "north")}
    providers = {name: each | {"models": {f"sol-{name}": one_slot}} for name, each in azure.items()}
    model = one_slot | {"deployments": ["openai/m", *(f"{name}/sol-{name}" for name in azure)]}
    providers["openai"] = {"base_url": f"{provider.url}/v1", "api_key": KEYS[:2], "models": {"m": model}}
    gateway = await start(providers=providers)
    provider.hold()
    client = gateway.openai(max_retries=0)
    calls = [gateway.later(client.chat.completions.create(model="m", **saying(str(n)))) for n in range(30)]
    await until(lambda: provider.open == 5 and gateway.waiting == 25)
    assert {(key_of(seen), seen.path, seen.json["model"]) for seen in provider.seen} == {
        *((key, "/v1/chat/completions", "m") for key in KEYS[:2]),
        *((name, "/openai/v1/chat/completions", f"sol-{name}") for name in azure),
    }
    provider.release()
    assert [reply.choices[0].message.content for reply in await asyncio.gather(*calls)] == [TEXT] * 30
    assert provider.peak == 5


async def test_a_path_that_names_the_model_names_each_deployments_own(start, provider):
    gateway = await start({"deployments": ["azure/blue", "azure/green"]}, api_key="k", providers=only_openai(provider))
    for text in "ab":
        await gateway.post("/azure/openai/deployments/m/chat/completions?api-version=1", saying(text))
    assert sorted(seen.path for seen in provider.seen) == [
        f"/openai/deployments/{name}/chat/completions?api-version=1" for name in ("blue", "green")
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_conversations_with_one_system_prompt_spread_out_and_each_stays_put(start, provider, stream):
    gateway = await start(api_key=KEYS)
    client = gateway.openai()

    async def converse(topic):
        messages = [{"role": "system", "content": "Be brief. " * 200}]
        for turn in range(4):
            messages.append({"role": "user", "content": f"{topic}, part {turn}"})
            reply = await client.chat.completions.create(model="m", messages=messages, stream=stream, user=topic)
            if stream:
                assert [chunk async for chunk in reply]
            messages.append({"role": "assistant", "content": TEXT})

    await asyncio.gather(*(converse(f"topic {number}") for number in range(12)))
    homes = {(seen.json["user"], key_of(seen)) for seen in provider.seen}
    assert len(homes) == 12
    assert min(Counter(key for _, key in homes).values()) >= 3


@pytest.mark.parametrize(
    "failure",
    [
        error(429, {"retry-after": "30"}),
        error(429, type="insufficient_quota"),
        error(401),
        error(400, details=[{"reason": "API_KEY_INVALID"}]),
        error(400, message="This organization has been disabled."),
        error(400, code="billing_hard_limit_reached"),
        error(404),
        error(500),
        error(529),
        reset,
        streaming(sse({"error": {"message": "Overloaded.", "type": "server_error"}})),
        streaming(),
    ],
)
async def test_a_deployment_in_trouble_is_passed_by_within_the_call(start, provider, failure):
    gateway = await start(api_key=KEYS[:2])
    provider.usually = by_key(first=failure)
    client = gateway.openai(max_retries=0)
    for number in range(20):
        stream = await client.chat.completions.create(model="m", stream=True, **saying(str(number)))
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == TEXT
    await gateway.record(20)
    assert any(record.attempts == 2 for record in gateway.records)
    assert not any(record.attempts > 2 for record in gateway.records)


@pytest.mark.parametrize("is_rewritten", [False, True])
async def test_an_agent_that_ends_each_call_with_its_current_state_stays_put(start, provider, is_rewritten):
    gateway = await start(api_key=KEYS)
    history = [{"role": "system", "content": "Be brief."}, *HI]
    for turn in range(6):
        await gateway.chat({"messages": [*history, {"role": "user", "content": f"Step {turn}. The state is {turn}."}]})
        history += [{"role": "user", "content": f"Step {turn}."}] * is_rewritten
        history += [{"role": "assistant", "content": TEXT}, {"role": "tool", "content": f"Result {turn}."}]
    assert set(map(key_of, provider.seen)) == {"sk-first"}


async def test_calls_that_share_only_their_instructions_and_examples_spread_out(start, provider):
    gateway = await start(api_key=KEYS)
    preamble = [{"role": "system", "content": "Be brief."}, *[*HI, {"role": "assistant", "content": TEXT}] * 2, *HI]
    for number in range(6):
        await gateway.chat({"messages": [*preamble, {"role": "user", "content": f"Task {number}."}]})
    assert Counter(map(key_of, provider.seen)) == dict.fromkeys(KEYS, 2)


async def test_a_long_call_goes_only_where_the_context_holds_it(start, provider):
    providers = regions(provider, ["east/m", "west/m"])
    providers["east"]["models"] = {"m": {"context_window": 2_000}}
    providers["west"]["models"] = {"m": {"context_window": 20_000}}
    gateway = await start(providers=providers)
    for size in (36_000, 36_001, 360_000, 360_001):
        provider.usually = answer(Says(input=size // 4))
        assert (await gateway.chat(saying("x" * size)))["deployment"] == "west/m"
    assert (await gateway.chat())["deployment"] == "east/m"


async def test_a_callers_own_mistake_is_not_tried_everywhere(start, provider):
    gateway = await start(api_key=KEYS)
    provider.usually = error(400)
    assert (await gateway.chat()).status == 400
    assert len(provider.seen) == 1


async def test_a_prompt_that_fails_everywhere_is_sent_to_only_a_few(start, provider):
    gateway = await start(api_key=[f"sk-{number}" for number in range(16)])
    provider.usually = error(500)
    assert (await gateway.chat()).status == 500
    assert len(provider.seen) == len(set(map(key_of, provider.seen))) == 5


async def test_a_fallback_is_taken_only_after_every_deployment(start, provider):
    gateway = await start(models={"m": {"fallbacks": ["openai/spare"]}}, api_key=KEYS, providers=only_openai(provider))
    provider.script.extend([error(429, type="insufficient_quota")] * 3)
    got = await gateway.chat()
    assert (got.status, got["served-by"]) == (200, "openai/spare")
    assert sorted(map(key_of, provider.seen[:3])) == KEYS


async def test_a_made_up_name_is_counted_and_described_as_one_of_its_deployments(start, provider):
    def aliased(api):
        models = {"alias": {"deployments": [f"{api}-account/real"]}}
        return {
            api: {"base_url": provider.url, "api_key": "sk-first", "models": models},
            f"{api}-account": {"api": api, "base_url": provider.url, "api_key": "sk-second"},
        }

    gateway = await start(providers=aliased("openai") | aliased("anthropic") | aliased("gemini"))
    await gateway.anthropic().messages.count_tokens(model="alias@trivial", messages=HI)
    await gateway.openai().responses.input_tokens.count(model="alias", input="hi")
    await gateway.gemini(api_version="v1").models.count_tokens(model="alias", contents="hi")
    await gateway.openai().models.retrieve("alias")
    assert set(map(key_of, provider.seen)) == {"sk-second"}
    assert [seen.json["model"] for seen in provider.seen[:2]] == ["real", "real"]
    assert [seen.path for seen in provider.seen[2:]] == ["/v1/models/real:countTokens", "/models/real"]


async def test_a_waiting_call_leaves_a_key_that_a_reload_removes(start, provider):
    gateway = await start({"limits": {"concurrency": 1}}, api_key=KEYS[:2])
    provider.hold()
    calls = [gateway.later(gateway.chat(saying(str(number)))) for number in range(6)]
    await until(lambda: gateway.waiting == 4)
    reload(gateway, "openai", api_key=KEYS[1:])
    await until(lambda: provider.open == 3)
    provider.release()
    assert [got.status for got in await asyncio.gather(*calls)] == [200] * 6
    assert Counter(map(key_of, provider.seen))["sk-first"] == 1
    await gateway.chat()
    assert sum(gate["name"].startswith("openai/") for gate in (await gateway.status())["gates"]) == 2


async def test_a_lease_says_which_deployment_to_call(start, provider):
    gateway = await start({"limits": {"concurrency": 1}}, api_key=KEYS)
    grants = [(await gateway.post("/api/leases", {"model": "openai/m"})).json for _ in KEYS]
    assert [grant["site_index"] for grant in grants] == [0, 1, 2]
    assert len({grant["deployment"] for grant in grants}) == 3
    assert (await gateway.post("/api/leases", {"model": "openai/m"}, max_wait=0)).status == 429


async def test_a_models_name_stands_for_its_whole_pool_in_the_api(start, provider):
    gateway = await start(providers=regions(provider))

    async def pressure(name):
        return (await gateway.get(f"/api/pressure?gate={name}")).json["pressure"]

    provider.usually = hang
    gateway.later(gateway.chat(saying("fills the east")))
    await until(lambda: provider.open == 1)
    assert await pressure("east/m") > await pressure("openai/m") == 0
    gateway.later(gateway.chat(saying("fills the west")))
    await until(lambda: provider.open == 2)
    await until(lambda: pressure("openai/m"))
    assert (await gateway.post("/api/gates/openai%2Fm/reset")).json == {"gates": ["east/m", "west/m"]}
