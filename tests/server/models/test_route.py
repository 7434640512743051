"""Model calls through the official SDKs."""

import asyncio
import gc
import json
from contextlib import asynccontextmanager

import openai
import pytest
from aiohttp import web

from swarmgate.dialects.bodies import OBJECTS_MAX
from swarmgate.dialects.wire import ModelRequest
from tests.support.provider import TEXT, Says, answer, error, replying
from tests.support.running import HI, ours


async def test_openai_chat_responses_and_embeddings(start):
    gateway = await start()
    client = gateway.openai()
    assert (await client.chat.completions.create(model="m", messages=HI)).choices[0].message.content == TEXT
    stream = await client.chat.completions.create(model="m", messages=HI, stream=True)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == TEXT
    assert (await client.responses.create(model="m", input="hi")).output_text == TEXT
    stream = await client.responses.create(model="m", input="hi", stream=True)
    assert "".join([event.delta async for event in stream if event.type.endswith("delta")]) == TEXT
    assert (await client.embeddings.create(model="m", input="hi")).data[0].embedding == [0.5, 0.25]
    await gateway.record(5)
    assert [(r.outcome, r.usage.input, r.usage.estimated) for r in gateway.records] == [("ok", 20, False)] * 5


@pytest.mark.parametrize("path", ["/anthropic", "/local"])
async def test_anthropic(start, provider, path):
    gateway = await start()
    client = gateway.anthropic(path, default_headers={"anthropic-beta": "some-beta"})
    assert (await client.messages.create(model="m", max_tokens=9, messages=HI)).content[0].text == TEXT
    async with client.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        assert await stream.get_final_text() == TEXT
    assert (await gateway.record(2)).usage.output == 4
    assert provider.seen[0].path == "/v1/messages"
    assert provider.seen[0].headers["anthropic-beta"] == "some-beta"


@pytest.mark.parametrize("version", ["v1", "v1beta"])
async def test_gemini(start, provider, version):
    gateway = await start()
    models = gateway.gemini(api_version=version).models
    assert (await models.generate_content(model="m", contents="hi")).text == TEXT
    stream = await models.generate_content_stream(model="m", contents="hi")
    assert "".join([chunk.text async for chunk in stream]) == TEXT
    assert (await models.embed_content(model="m", contents="hi")).embeddings[0].values == [0.5, 0.25]
    assert provider.seen[1].path == f"/{version}/models/m:streamGenerateContent?alt=sse"
    assert [record.outcome for record in gateway.records] == ["ok"] * 3


async def test_gemini_streams_as_a_json_array_without_sse(start, provider):
    async def array(request, seen):
        return web.json_response(
            [{"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 33}}]
        )

    provider.usually, gateway = array, await start()
    got = await gateway.post("/gemini/v1/models/m:streamGenerateContent", {"contents": []})
    assert got.json[0]["candidates"]
    assert (await gateway.record()).usage.input == 33
    assert gateway.records[0].outcome == "ok"


async def test_azure_is_gated_by_deployment(start, provider):
    gateway = await start(api_key="stored")
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=f"{gateway.url}/azure", api_key="x", api_version="2026-01-01"
    ) as client:
        reply = await client.chat.completions.with_raw_response.create(model="m@critical", messages=HI)
    assert provider.seen[0].path == "/openai/deployments/m/chat/completions?api-version=2026-01-01"
    assert provider.seen[0].headers["api-key"] == "stored"
    assert reply.headers["x-swarmgate-served-by"] == "azure/m"
    assert reply.headers["x-swarmgate-priority"] == "critical"


async def test_an_unchanged_call_keeps_its_bytes_and_loses_our_headers(start, provider):
    gateway, body = await start(), b'{ "messages":[ ],\r\n"model" : "m", "x": 1.50, "y": "\\u00e9"}'
    got = await gateway.post("/openai/v1/chat/completions", body, priority="HIGH", agent="a", unheard_of="1")
    assert provider.seen[0].body == body
    assert not [name for name in provider.seen[0].headers if "swarmgate" in name]
    assert [got[name] for name in ("priority", "advice", "queued-ms", "changed")] == ["critical", "normal", "0", None]


@pytest.mark.parametrize(
    ("prefix", "model", "headers", "priority", "source"),
    [
        ("/standard", "m@trivial", {"priority": "0", "agent": "style-1"}, "critical", "header"),
        ("/standard", "m@Critical", {"agent": "style-1"}, "critical", "model name"),
        ("/critical", "m", {"agent": "style-1"}, "critical", "url"),
        ("", "m", {"agent": "style-1"}, "trivial", "rule"),
        ("", "m", {"agent": "other"}, "standard", "default"),
    ],
)
async def test_where_priority_comes_from(start, provider, prefix, model, headers, priority, source):
    gateway = await start(rules=[{"agent": "style-*", "priority": "trivial"}])
    got = await gateway.post(f"{prefix}/openai/v1/chat/completions", {"model": model, "messages": HI}, **headers)
    assert got["priority"] == priority
    assert gateway.records[0].priority_source == source
    assert got["changed"] is None
    assert provider.seen[0].json == {"model": "m", "messages": HI}


async def test_gemini_takes_a_priority_in_the_model_of_its_path(start, provider):
    gateway = await start()
    await gateway.gemini().models.generate_content(model="m@trivial", contents="hi")
    assert provider.seen[0].path == "/v1/models/m:generateContent"
    assert str(gateway.records[0].priority) == "trivial"


async def test_a_priority_is_taken_off_the_model_in_token_counts_and_look_ups(start, provider):
    gateway, model = await start(), "m@trivial"
    await gateway.anthropic().messages.count_tokens(model=model, messages=HI)
    await gateway.openai().responses.input_tokens.count(model=model, input="ask@trivial")
    await gateway.gemini().models.count_tokens(model=model, contents="hi")
    await gateway.openai().models.retrieve(model)
    await gateway.openai().models.retrieve("m@2026")
    bodies, paths = [seen.json for seen in provider.seen[:2]], [seen.path for seen in provider.seen[2:]]
    assert bodies == [{"model": "m", "messages": HI}, {"model": "m", "input": "ask@trivial"}]
    assert paths == ["/v1/models/m:countTokens", "/v1/models/m", "/v1/models/m@2026"]


async def test_openais_sdk_lists_geminis_models_with_the_stored_key(start, provider):
    await (await start(api_key="stored")).openai("/gemini/v1beta/openai").models.list()
    seen = provider.seen[0]
    assert seen.path == "/v1beta/openai/models"
    assert seen.headers["authorization"] == "Bearer stored"


async def test_callers_keys_share_a_gate_where_they_are_of_one_account(start, provider):
    gateway = await start(provider_settings={"one_account": True})
    for key in ("sk-first", "sk-second"):
        await gateway.openai(api_key=key).chat.completions.create(model="m", messages=HI)
    assert [seen.headers["authorization"] for seen in provider.seen] == ["Bearer sk-first", "Bearer sk-second"]
    assert [gate["name"] for gate in (await gateway.status())["gates"]] == ["openai/m"]


async def test_callers_own_keys_are_passed_on_and_get_gates_of_their_own(start, provider):
    gateway = await start()
    for key in ("sk-first-secret", "sk-second-secret"):
        await gateway.openai(api_key=key).chat.completions.create(model="m", messages=HI)
    names = [gate["name"] for gate in (await gateway.status())["gates"]]
    assert provider.seen[1].headers["authorization"] == "Bearer sk-second-secret"
    assert len(set(names)) == 2
    assert all(name.startswith("openai/m#") and "secret" not in name for name in names)


async def test_a_stored_key_is_lent_only_to_harmless_or_listed_paths(start, provider):
    gateway = await start(api_key="stored", provider_settings={"pass_paths": ["files/*"]})
    await gateway.openai().models.list()
    await gateway.anthropic().messages.count_tokens(model="m", messages=HI)
    assert (await gateway.get("/openai/v1/files/f1")).status == 200
    assert {seen.headers["authorization"] for seen in provider.seen} == {"Bearer stored"}
    for method, path in [
        ("GET", "organization/costs"),
        ("DELETE", "models/m"),
        ("POST", "batches"),
        ("GET", "chat/completions"),
    ]:
        assert (await gateway.request(method, f"/openai/v1/{path}")).status == 403
    assert len(provider.seen) == 3
    assert gateway.records == []


@pytest.mark.parametrize(
    "path", ["v1//chat/completions", "v1/chat/completions/", "v1/%63hat/completions", "chat/completions"]
)
async def test_no_spelling_of_a_path_gets_past_the_gate(start, path):
    gateway = await start()
    assert (await gateway.post(f"/openai/{path}", {"model": "m"}))["priority"] == "standard"


async def test_a_redirect_out_of_a_providers_url_is_not_followed_and_sets_no_cookie(start, provider):
    provider.script.append(error(307, {"location": f"{provider.url}/elsewhere", "set-cookie": "a=b"}))
    got = await (await start()).chat()
    assert got.status == 307
    assert len(provider.seen) == 1
    assert got.headers["location"] == f"{provider.url}/elsewhere"
    assert "set-cookie" not in got.headers


@pytest.mark.parametrize(
    ("path", "charged"), [("/anthropic/v1/messages", 2_000), ("/openai/v1/chat/completions", 10_000)]
)
async def test_cache_reads_are_charged_by_the_providers_own_accounting(start, provider, path, charged):
    provider.usually = answer(Says(input=10_000, cached=8_000))
    gateway = await start({"limits": {"input_tpm": 12_000, "burst_seconds": 60_000}})
    gate = gateway.node.models.catalog.entry(path.split("/")[1], "m", "").gate
    await gateway.post(path, {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "x" * 40_000}]})
    assert 12_000_000 - gate.core.snapshot(gate.core.synced_at).levels[0][1] == pytest.approx(charged, abs=400)


async def test_a_response_that_goes_on_in_the_background_is_charged_its_cap(start, provider):
    provider.usually, gateway = replying({"id": "resp_1", "object": "response", "status": "queued"}), await start()
    reply = await gateway.openai().responses.create(model="m", input="hi", background=True, max_output_tokens=5000)
    usage = (await gateway.record()).usage
    assert reply.status == "queued"
    assert usage.output == 5000
    assert usage.estimated is True


async def test_a_compaction_is_charged_on_top_of_the_answer(start, provider):
    own = {"input_tokens": 200, "output_tokens": 10}
    iterations = [{"type": "compaction", "input_tokens": 9000, "output_tokens": 500}, {"type": "message", **own}]
    provider.usually = replying({"type": "message", "content": [], "usage": own | {"iterations": iterations}})
    gateway = await start()
    await gateway.anthropic().beta.messages.create(model="m", max_tokens=99, messages=HI)
    usage = (await gateway.record()).usage
    assert usage.input == 9200
    assert usage.output == 510


async def test_a_body_with_too_many_values_is_refused_and_one_long_text_is_not(start, provider):
    gateway = await start()
    got = await gateway.post(
        "/openai/v1/chat/completions", b'{"model":"m","messages":[%s{}]}' % (b"{}, " * OBJECTS_MAX)
    )
    assert got.status == 413
    assert f"{OBJECTS_MAX:,}" in got.message
    assert provider.seen == []
    assert (await gateway.chat({"messages": [{"role": "user", "content": "1," * 2_000_000}]})).status == 200


IMAGE = "A" * 2_000_000
ANTHROPIC_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
RESPONSES_IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE}"}
GEMINI_IMAGE = {"inlineData": {"mimeType": "image/png", "data": IMAGE}}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}


@pytest.mark.parametrize(
    ("path", "member", "item"),
    [
        ("/openai/v1/chat/completions", "messages", {"role": "user", "content": [CHAT_IMAGE]}),
        ("/openai/v1/chat/completions", "messages", {"role": "tool", "content": [CHAT_IMAGE]}),
        ("/openai/v1/responses", "input", {"role": "user", "content": [RESPONSES_IMAGE]}),
        ("/openai/v1/responses", "input", {"type": "function_call_output", "output": [RESPONSES_IMAGE]}),
        ("/anthropic/v1/messages", "messages", {"role": "user", "content": [ANTHROPIC_IMAGE]}),
        (
            "/anthropic/v1/messages",
            "messages",
            {"role": "user", "content": [{"type": "tool_result", "content": [ANTHROPIC_IMAGE]}]},
        ),
        ("/gemini/v1/models/m:generateContent", "contents", {"parts": [GEMINI_IMAGE]}),
        (
            "/gemini/v1/models/m:generateContent",
            "contents",
            {"parts": [{"functionResponse": {"parts": [GEMINI_IMAGE]}}]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_inline_image_is_estimated_as_an_image(start, provider, path, member, item):
    gateway, body = await start({"limits": {"input_tpm": 3_000}}), json.dumps({"model": "m", member: [item]}).encode()
    assert (await gateway.post(path, body)).status == 200
    assert provider.seen[0].body == body


async def test_a_call_that_can_never_fit_is_refused_with_both_numbers(start, provider):
    gateway = await start({"limits": {"tpm": 40_000}})
    client = gateway.openai(default_headers=ours(max_wait=0))
    with pytest.raises(openai.APIStatusError, match=r"about 50,0\d\d tokens.* 40,000") as refused:
        await client.chat.completions.create(model="m", messages=HI, max_completion_tokens=50_000)
    await client.chat.completions.create(model="m", messages=HI, max_completion_tokens=800)
    assert refused.value.status_code == 413
    assert refused.value.response.headers["x-swarmgate-reason"] == "too-large"
    assert [record.outcome for record in gateway.records] == ["too-large", "ok"]


async def test_tokens_that_a_providers_own_tools_fetched_do_not_spoil_later_estimates(start, provider):
    provider.script.append(answer(Says(input=40_000)))
    gateway = await start({"limits": {"tpm": 100_000}})
    await gateway.chat()
    assert (await gateway.chat({"user": "x" * 40_000}, max_wait=0)).status == 200


@asynccontextmanager
async def no_prompt_is_left_for_the_collector(gateway):
    def requests_in_memory():
        return sum(type(each) is ModelRequest for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = requests_in_memory()
        yield
        await gateway.status()
        assert requests_in_memory() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("model", [{}, {"limits": {"concurrency": 1}, "steps": {"standard": [{"max_tokens": 50}]}}])
async def test_a_finished_call_lets_go_of_its_prompt_without_a_collection(start, model):
    gateway = await start(model)
    async with no_prompt_is_left_for_the_collector(gateway):
        await asyncio.gather(gateway.chat(), gateway.chat({"stream": True}), gateway.chat())


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ({"limits": {"rpm": 1}}, {}, "waited-too-long"),
        ({"limits": {"rpm": 1}}, {"queue": {"max_megabytes": 0.001}}, "queue-full"),
        ({}, {"budgets": [{"calls": 1, "per": "month"}]}, "budget"),
    ],
)
async def test_so_does_a_refused_call(start, model, settings, reason):
    gateway = await start(model, **settings)
    await gateway.chat()
    async with no_prompt_is_left_for_the_collector(gateway):
        assert (await gateway.chat({"user": "x" * 2_000}, max_wait=0.05))["reason"] == reason
