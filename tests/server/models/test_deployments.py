"""Pools over real sockets. The fake provider tells accounts apart by the keys that they are called with."""

import asyncio
import itertools
import json
from collections import Counter

import pytest
from aiohttp import web

from swarmgate import config
from tests.support.provider import TEXT, FakeProvider, Says, answer, error, hang, reset, sse, streaming
from tests.support.running import HI, until
from tests.support.two_regions import regions, saying

KEYS = ["sk-first", "sk-second", "sk-third"]


def key_of(seen):
    headers = seen.headers
    return headers.get("api-key") or headers.get("x-goog-api-key") or headers["authorization"].removeprefix("Bearer ")


def by_key(**behaviours):
    """A behaviour for each key, named without its `sk-`. The others answer."""
    return lambda request, seen: behaviours.get(key_of(seen).removeprefix("sk-"), answer())(request, seen)


def signing():
    """Each answer has a signature of its own, which names the key."""
    numbers = itertools.count()
    return lambda request, seen: answer(Says(signature=f"{next(numbers)}-signed-by-{key_of(seen)}"))(request, seen)


def only_openai(provider):
    """The fixture gives every provider the same models, and calls cannot cross formats."""
    return {name: {"api": name, "base_url": provider.url} for name in ("anthropic", "gemini")}


def reload(gateway, provider_name, **changes):
    providers = gateway.settings["providers"]
    changed = providers | {provider_name: providers[provider_name] | changes}
    gateway.node.configure(config.from_mapping(gateway.settings | {"providers": changed}))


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


async def thinking_turn(gateway, signature):
    thinking = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": signature}]}
    messages = [*HI, thinking, *HI] if signature else HI
    reply = await gateway.anthropic(max_retries=0).messages.create(model="m", max_tokens=9, messages=messages)
    return reply.content[0].signature


async def stored_turn(gateway, response_id):
    earlier = {"previous_response_id": response_id} if response_id else {}
    stream = await gateway.openai(max_retries=0).responses.create(model="m", input="hi", stream=True, **earlier)
    return [event async for event in stream][-1].response.id


async def gemini_turn(gateway, signature):
    opening = {"role": "user", "parts": [{"text": "hi"}]}
    signed = {"role": "model", "parts": [{"text": TEXT, "thoughtSignature": signature}]}
    contents = [opening, signed, opening] if signature else [opening]
    got = await gateway.post("/gemini/v1beta/models/m:generateContent", {"contents": contents})
    return got.json["candidates"][0]["content"]["parts"][0]["thoughtSignature"]


@pytest.mark.parametrize("turn", [thinking_turn, stored_turn, gemini_turn])
async def test_agents_that_opened_alike_each_return_to_the_account_that_signed(start, provider, turn):
    gateway = await start(api_key=KEYS)
    provider.usually = signing()
    signatures = [await turn(gateway, None) for _ in range(6)]
    assert set(map(key_of, provider.seen)) == set(KEYS)
    for signature in signatures:
        await turn(gateway, signature)
        assert signature.endswith(key_of(provider.seen[-1]))


async def test_a_signature_that_chat_completions_only_carries_finds_its_account(start, provider):
    async def with_tool_call(request, seen):
        call = {"id": "1", "extra_content": {"google": {"thought_signature": f"signed-by-{key_of(seen)}"}}}
        message = {"role": "assistant", "tool_calls": [call]}
        return web.json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    gateway = await start(api_key=KEYS)
    provider.usually = with_tool_call
    messages = [(await gateway.chat()).json["choices"][0]["message"] for _ in KEYS]
    for message in messages:
        await gateway.chat({"messages": [*HI, message, {"role": "tool", "content": "42"}]})
    assert list(map(key_of, provider.seen)) == KEYS * 2


async def test_a_signed_call_gets_its_own_accounts_error_and_goes_to_no_other(start, provider):
    gateway = await start(api_key=KEYS)
    provider.usually = signing()
    held_by_second = [await stored_turn(gateway, None) for _ in KEYS][1]
    provider.seen.clear()
    provider.usually = by_key(second=error(429, type="insufficient_quota"))
    got = await gateway.post("/openai/v1/responses", {"model": "m", "previous_response_id": held_by_second})
    assert got.status == 429
    assert set(map(key_of, provider.seen)) == {"sk-second"}


@pytest.mark.parametrize(
    "body",
    [
        {"previous_response_id": "resp_never_seen"},
        {"conversation": "conv_never_seen"},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-uploaded"}]}]},
        {"input": "hi", "tools": [{"type": "file_search", "vector_store_ids": ["vs_uploaded"]}]},
    ],
)
async def test_what_the_gateway_has_not_seen_stored_is_with_the_first_key(start, provider, body):
    gateway = await start(api_key=KEYS)
    for _ in range(4):
        assert (await gateway.post("/openai/v1/responses", {"model": "m", **body})).status == 200
    assert set(map(key_of, provider.seen)) == {"sk-first"}


async def test_a_conversation_goes_to_its_file_when_it_first_names_one_and_stays_there(start, provider):
    gateway = await start(api_key=KEYS)
    await gateway.chat(saying("takes the first key's turn"))
    with_file = {"role": "user", "content": [{"type": "file", "file": {"file_id": "file-uploaded"}}]}
    messages = []
    for message in (*HI, with_file, *HI):
        messages += [{"role": "assistant", "content": TEXT}] * bool(messages) + [message]
        await gateway.chat({"messages": messages})
    provider.usually = by_key(first=error(429, type="insufficient_quota"))
    got = await gateway.chat({"messages": [*messages, {"role": "assistant", "content": TEXT}, *HI]})
    assert got.status == 429
    assert list(map(key_of, provider.seen[1:])) == ["sk-second", *["sk-first"] * 3]


async def test_a_container_that_an_answer_has_named_is_found_by_another_conversation(start, provider):
    async def with_container(request, seen):
        item = {"type": "code_interpreter_call", "container_id": f"cntr_of_{key_of(seen)}"}
        return web.json_response({"status": "completed", "output": [item]})

    gateway = await start(api_key=KEYS)
    provider.usually = with_container
    for container in [*[{"type": "auto"}] * 3, *(f"cntr_of_{key}" for key in KEYS[::-1])]:
        body = {"input": str(len(provider.seen)), "tools": [{"type": "code_interpreter", "container": container}]}
        await gateway.post("/openai/v1/responses", {"model": "m", **body})
    assert list(map(key_of, provider.seen)) == KEYS + KEYS[::-1]


async def test_a_file_is_with_the_account_that_uploads_go_to_whatever_that_is_called_in_the_pool(start, provider):
    providers = regions(provider, ["west/m", "east/m"])
    providers["west"]["api_key"] = "another"
    gateway = await start(providers=providers)
    got = await gateway.chat({"messages": [{"role": "user", "content": [{"file": {"file_id": "file-uploaded"}}]}]})
    assert got["deployment"] == "east/m"


@pytest.mark.parametrize(("members", "status"), [({"content": [{"text": "Hm."}]}, 200), ({"summary": []}, 503)])
async def test_reasoning_that_comes_with_its_text_can_go_to_any_replica(start, provider, stack, members, status):
    other = await stack.enter_async_context(FakeProvider())
    gateway = await start(providers={"local": {"api": "compatible", "base_url": [provider.url, other.url]}})
    await gateway.post("/local/v1/responses", {"model": "m", "input": HI})
    provider.usually = error(503, {"x-should-retry": "false"})
    later = [*HI, {"type": "reasoning", "id": "rs_0123456789", **members}, *HI]
    assert (await gateway.post("/local/v1/responses", {"model": "m", "input": later})).status == status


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


async def test_an_ungated_request_goes_to_the_holder_of_what_it_names(start, provider):
    east = {"api": "azure", "base_url": provider.url, "api_key": "sk-east"}
    models = {"m": {"deployments": ["openai/m", "east/m"]}}
    openai = {"base_url": f"{provider.url}/v1", "api_key": KEYS[:2], "models": models}
    gateway = await start(providers={"openai": openai, "east": east})
    provider.usually = signing()
    ids = [await stored_turn(gateway, None) for _ in range(3)]
    provider.seen.clear()
    client = gateway.openai()
    for each in ids:
        await client.responses.retrieve(each)
        await client.responses.input_tokens.count(model="m", previous_response_id=each)
    await client.models.list()
    assert list(map(key_of, provider.seen)) == [*["sk-first"] * 2, *["sk-second"] * 2, *["sk-east"] * 2, "sk-first"]
    assert provider.seen[4].path == f"/openai/v1/responses/{ids[2]}"


async def test_a_holder_lends_its_key_to_no_path_that_it_does_not_list(start, provider):
    providers = regions(provider, ["east/m"])
    providers["openai"]["pass_paths"] = ["responses/*"]
    gateway = await start(providers=providers)
    got = await gateway.request("DELETE", f"/openai/v1/responses/{await stored_turn(gateway, None)}")
    assert got.status == 403
    assert "providers.east.pass_paths" in got.message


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


async def test_a_signed_call_whose_key_was_removed_is_told_so(start, provider):
    gateway = await start(api_key=KEYS)
    provider.usually = signing()
    first, second, _ = [await stored_turn(gateway, None) for _ in KEYS]
    reload(gateway, "openai", api_key="sk-second")
    await stored_turn(gateway, second)
    got = await gateway.post("/openai/v1/responses", {"model": "m", "previous_response_id": first})
    assert (got.status, got.headers["x-should-retry"]) == (503, "false")
    assert "no longer serves openai/m" in got.message
    assert list(map(key_of, provider.seen[3:])) == ["sk-second"]


@pytest.mark.parametrize("listed", [KEYS, KEYS[::-1], ["sk-replacement"]])
async def test_a_conversation_stays_with_the_only_key_or_its_replacement_through_a_reload(start, provider, listed):
    gateway = await start(api_key="sk-first")
    provider.usually = signing()
    response_id = await stored_turn(gateway, None)
    reload(gateway, "openai", api_key=listed)
    for _ in range(3):
        response_id = await stored_turn(gateway, response_id)
    assert set(map(key_of, provider.seen[1:])) == {"sk-first" if "sk-first" in listed else "sk-replacement"}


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
