"""Pools over real sockets: what is signed or stored stays with its account."""

import pytest
from aiohttp import web

from tests.support.accounts import KEYS, by_key, key_of, reload, signing
from tests.support.provider import TEXT, FakeProvider, error
from tests.support.running import HI
from tests.support.two_regions import regions, saying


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
        {"input": "hi", "tools": [{"type": "shell", "environment": {"container_id": "cntr_made"}}]},
        {"input": "hi", "tools": [{"type": "shell", "environment": {"skills": [{"skill_id": "skill_uploaded"}]}}]},
        {"input": "hi", "tools": [{"type": "mcp", "server_label": "ours", "tunnel_id": "tunnel_made"}]},
    ],
)
async def test_what_the_gateway_has_not_seen_stored_is_with_the_first_key(start, provider, body):
    gateway = await start(api_key=KEYS)
    for _ in range(4):
        assert (await gateway.post("/openai/v1/responses", {"model": "m", **body})).status == 200
    assert set(map(key_of, provider.seen)) == {"sk-first"}


async def test_geminis_file_search_goes_to_the_key_that_has_the_store(start, provider):
    models = (await start(api_key=KEYS)).gemini().models
    search = {"tools": [{"file_search": {"file_search_store_names": ["fileSearchStores/ours"]}}]}
    for question in "abc":
        await models.generate_content(model="m", contents=question, config=search)
    assert set(map(key_of, provider.seen)) == {"sk-first"}


@pytest.mark.parametrize("kind", ["reasoning", "compaction"])
async def test_encrypted_content_finds_its_account_without_its_id(start, provider, kind):
    """Clients that store nothing at the provider leave the ids out."""

    async def sealing(request, seen):
        item = {"type": kind, "id": f"id_of_{key_of(seen)}", "encrypted_content": f"sealed-by-{key_of(seen)}"}
        return web.json_response({"status": "completed", "output": [item]})

    responses = (await start(api_key=KEYS)).openai().responses
    provider.usually = sealing
    items = [(await responses.create(model="m", input=HI, store=False)).output[0] for _ in KEYS]
    for item in items:
        sealed = {"type": kind, "encrypted_content": item.encrypted_content}
        await responses.create(model="m", input=[*HI, sealed, *HI], store=False)
    assert list(map(key_of, provider.seen)) == KEYS * 2


async def making_videos(request, seen):
    name = f"made_by_{key_of(seen)}"
    return web.json_response({"id": name, "name": f"models/veo/operations/{name}", "status": "queued"})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_videos_are_made_by_the_key_that_is_later_asked_for_them(start, provider):
    gateway = await start(api_key=KEYS)
    provider.usually = making_videos
    videos = gateway.openai().videos
    for prompt in "abc":
        video = await videos.create(model="m", prompt=prompt)
        await videos.retrieve(video.id)
        await videos.remix(video.id, prompt="With a hat")
        begun = await gateway.post("/gemini/v1beta/models/veo:predictLongRunning", {"instances": [{"prompt": prompt}]})
        assert (await gateway.get(f"/gemini/v1beta/{begun.json['name']}")).status == 200
    assert set(map(key_of, provider.seen)) == {"sk-first"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_video_that_another_provider_made_is_fetched_from_there(start, provider):
    providers = regions(provider, ["east/m"])
    providers["east"]["api_key"] = "sk-east"
    videos = (await start(providers=providers)).openai().videos
    provider.usually = making_videos
    await videos.retrieve((await videos.create(model="m", prompt="A cat")).id)
    assert list(map(key_of, provider.seen)) == ["sk-east"] * 2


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
