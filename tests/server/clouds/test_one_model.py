"""One model, served by its maker and by the clouds."""

import asyncio
import base64
import json
from functools import partial

import anthropic
import botocore.exceptions
import pytest

from swarmgate.core.cost import Usage
from tests.support import clouds as fake
from tests.support.provider import TEXT, Says, error
from tests.support.running import HI

MODEL = "claude-sonnet-4-6"
PLACES = {"anthropic": f"anthropic/{MODEL}", "aws": f"aws/us.anthropic.{MODEL}", "gcp": f"gcp/{MODEL}"}
FLASH = "gemini-3.5-flash"


def served_by(*names):
    """The first that can take a call gets it."""
    pool = [{"model": PLACES[name], "order": order} for order, name in enumerate(names)]
    return {"anthropic": {"models": {MODEL: {"deployments": pool}}}}


async def streamed(client, model=MODEL, **request):
    async with client.beta.messages.stream(model=model, max_tokens=50, messages=HI, **request) as stream:
        return await stream.get_final_text()


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
async def test_an_unchanged_anthropic_sdk_is_served_by_a_cloud_and_only_the_envelope_changes(clouds, cloud):
    gateway = await clouds.start(served_by(cloud))
    client = gateway.anthropic(max_retries=0)
    assert (await client.messages.create(model=MODEL, max_tokens=50, messages=HI)).content[0].text == TEXT
    assert await streamed(client, betas=["one-2026-01-01", "two"], system="Be brief.") == TEXT
    assert (await client.messages.count_tokens(model=MODEL, messages=HI)).input_tokens == 20
    _, seen, counted = getattr(clouds, cloud).seen
    inside = {"max_tokens": 50, "messages": HI, "system": "Be brief.", "anthropic_version": "2026-10-21"}
    if cloud == "aws":
        assert seen.json == inside | {"anthropic_beta": ["one-2026-01-01", "two"]}
        assert json.loads(base64.b64decode(counted.json["input"]["invokeModel"]["body"]))["messages"] == HI
    else:
        assert (seen.json, seen.headers["anthropic-beta"]) == (inside | {"stream": True}, "one-2026-01-01,two")
    record = await gateway.record(2)
    rate = 3.3 if cloud == "aws" else 3
    assert (record.deployment, record.usage) == (PLACES[cloud], Usage(20, 4))
    assert record.dollars == pytest.approx((20 + 4 * 5) * rate / 1e6)


async def test_an_older_client_gets_each_clouds_name_for_its_version(clouds):
    for cloud, version in (("aws", "bedrock-2023-05-31"), ("gcp", "vertex-2023-10-16")):
        gateway = await clouds.start(served_by(cloud))
        await streamed(gateway.anthropic(default_headers={"anthropic-version": "2023-06-01"}))
        assert getattr(clouds, cloud).seen[0].json["anthropic_version"] == version


async def test_all_three_share_the_load(clouds):
    gateway = await clouds.start({"anthropic": {"models": {MODEL: {"deployments": list(PLACES.values())}}}})
    bodies = [{"model": MODEL, "stream": True, "messages": [{"role": "user", "content": f"{n}"}]} for n in range(30)]
    replies = await asyncio.gather(*map(gateway.messages, bodies))
    assert {(got.status, got["deployment"]) for got in replies} == {(200, name) for name in PLACES.values()}
    assert {got.headers["content-type"] for got in replies} == {"text/event-stream"}


async def test_the_clouds_serve_as_fallbacks_and_a_refusal_inside_a_stream_moves_on(clouds, provider):
    provider.usually = error(529, {"x-should-retry": "false"})
    clouds.aws.usually = fake.sending(fake.exception("internalServerException"))
    gateway = await clouds.start({"anthropic": {"models": {MODEL: {"fallbacks": [PLACES["aws"], PLACES["gcp"]]}}}})
    assert await streamed(gateway.anthropic(max_retries=0)) == TEXT
    assert (await gateway.record()).served_by == PLACES["gcp"]


async def test_bedrocks_errors_reach_an_anthropic_sdk_in_its_own_shape(clouds):
    client = (await clouds.start(served_by("aws"))).anthropic(max_retries=0)
    clouds.aws.script.append(fake.bedrock_error(400, "ValidationException", "prompt is too long"))
    with pytest.raises(anthropic.BadRequestError) as raised:
        await streamed(client)
    assert raised.value.body == {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "prompt is too long"},
    }
    opening = map(fake.chunk, fake.claude(Says())[1][:3])
    clouds.aws.script.append(fake.sending(*opening, fake.exception("throttlingException", "Slow down.")))
    with pytest.raises(anthropic.APIStatusError, match=r"Slow down.*rate_limit_error"):
        await streamed(client)


def picture(source):
    return {"messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]}


@pytest.mark.parametrize(
    ("body", "cloud"),
    [
        ({"tools": [{"name": "web_search", "description": 'Say "type":"url".', "input_schema": {}}]}, "aws"),
        (picture({"type": "base64", "data": "AAAA"}), "aws"),
        ({"tools": [{"type": "web_search_20260209", "name": "web_search"}]}, "gcp"),
        ({"tools": [{"type": "code_execution_20260120", "name": "code_execution"}]}, "anthropic"),
        ({"mcp_servers": [{"type": "url", "url": "https://tools.invalid", "name": "t"}]}, "anthropic"),
        ({"speed": "fast"}, "anthropic"),
        (picture({"type": "url", "url": "https://pictures.invalid/a.png"}), "anthropic"),
    ],
)
async def test_a_call_stays_away_from_a_cloud_that_lacks_what_it_uses(clouds, body, cloud):
    gateway = await clouds.start(served_by("aws", "gcp", "anthropic"))
    assert (await gateway.messages({"model": MODEL, **body}))["deployment"] == PLACES[cloud]
    assert (await gateway.record()).attempts == 1


async def test_a_fallback_that_lacks_what_the_call_uses_is_left_out(clouds, provider):
    provider.usually = error(529, {"x-should-retry": "false"})
    gateway = await clouds.start({"anthropic": {"models": {MODEL: {"fallbacks": [PLACES["aws"]]}}}})
    assert (await gateway.messages({"model": MODEL, "speed": "fast"})).status == 529
    assert clouds.aws.seen == []


async def test_a_call_that_a_cloud_rejects_for_something_unforeseen_goes_to_the_next(clouds, provider):
    clouds.aws.usually = fake.bedrock_error(400, "ValidationException", "invalid beta flag")
    gateway = await clouds.start(served_by("aws", "anthropic"))
    assert (await gateway.messages({"model": MODEL}))["deployment"] == PLACES["anthropic"]
    provider.usually = error(400, message="It is wrong everywhere.")
    assert (await gateway.messages({"model": MODEL, "system": "Other."})).message == "It is wrong everywhere."
    assert (await gateway.record(2)).attempts == 2


async def test_the_clouds_own_clients_can_be_served_by_anthropic(clouds, provider):
    pool = {"models": {"*": {"deployments": [PLACES["anthropic"]]}}}
    gateway = await clouds.start({"aws": pool, "gcp": pool})
    for client in (clouds.anthropic_bedrock(), clouds.anthropic_vertex()):
        assert await streamed(client, betas=["one"]) == TEXT
        seen = provider.seen[-1]
        assert seen.json == {"model": MODEL, "max_tokens": 50, "messages": HI, "stream": True}
        assert (seen.headers["anthropic-beta"], seen.headers["authorization"]) == ("one", "Bearer sk-ours")
    assert (await gateway.record()).usage == Usage(20, 4)
    conversed = await gateway.post("/aws/model/m/converse", {"messages": []})
    assert (conversed.status, "calls are not translated" in conversed.json["message"]) == (400, True)


async def test_a_gemini_sdk_is_served_by_vertex_with_its_tier_in_the_header(clouds, provider):
    pool = [f"gcp/{FLASH}", {"model": f"gemini/{FLASH}", "order": 2}]
    gateway = await clouds.start({"gemini": {"models": {FLASH: {"deployments": pool}}}})
    models = gateway.gemini().models
    stream = await models.generate_content_stream(model=FLASH, contents="hi", config={"service_tier": "flex"})
    assert "".join([each.text async for each in stream]) == TEXT
    (seen,) = clouds.gcp.seen
    assert seen.path.endswith(
        f"/projects/ours/locations/global/publishers/google/models/{FLASH}:streamGenerateContent?alt=sse"
    )
    assert (seen.headers["x-vertex-ai-llm-shared-request-type"], "serviceTier" in seen.json) == ("flex", False)
    assert "x-goog-api-key" not in seen.headers
    search = {"tools": [{"file_search": {"file_search_store_names": ["fileSearchStores/s"]}}]}
    await models.generate_content(model=FLASH, contents="look", config=search)
    await models.embed_content(model=FLASH, contents="hi")
    assert (len(clouds.gcp.seen), len(provider.seen)) == (1, 2)


async def test_a_vertex_client_is_served_by_the_gemini_api_with_its_tier_in_the_body(clouds, provider):
    gateway = await clouds.start({"gcp": {"models": {FLASH: {"deployments": [f"gemini/{FLASH}"]}}}})
    path = f"/gcp/v1/projects/p/locations/l/publishers/google/models/{FLASH}:generateContent"
    await gateway.request("POST", path, {"X-Vertex-AI-LLM-Shared-Request-Type": "priority"}, json={"contents": []})
    (seen,) = provider.seen
    assert (seen.path, seen.json["serviceTier"]) == (f"/v1beta/models/{FLASH}:generateContent", "priority")


INVOKE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 5, "messages": HI})
GUARDRAIL = {"guardrailIdentifier": "g1", "guardrailVersion": "1"}


@pytest.mark.parametrize("other", ["anthropic", "gcp"])
async def test_boto3_is_served_by_another_cloud_unless_its_call_has_a_guardrail(clouds, other):
    both = {"deployments": [PLACES[other], {"model": PLACES["aws"], "order": 2}]}
    models = {"claude-both": both, "claude-away": {"deployments": [PLACES[other]]}}
    gateway = await clouds.start({"aws": {"models": models}})
    await clouds.boto3("invoke_model", modelId="claude-both", body=INVOKE)
    await clouds.boto3("invoke_model", modelId="claude-both", body=INVOKE, **GUARDRAIL)
    await gateway.record(2)
    assert [record.deployment for record in gateway.records] == [PLACES[other], PLACES["aws"]]
    with pytest.raises(botocore.exceptions.ClientError, match="guardrail"):
        await clouds.boto3("invoke_model", modelId="claude-away", body=INVOKE, **GUARDRAIL)


async def test_a_tools_arguments_are_not_taken_for_a_file_that_must_be_fetched(clouds):
    gateway = await clouds.start(served_by("aws", "anthropic"))
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {"type": "file"}}]}
    assert (await gateway.messages({"model": MODEL, "messages": [*HI, use, *HI]}))["deployment"] == PLACES["aws"]


async def test_tokens_are_counted_by_a_cloud_that_can(clouds):
    gateway = await clouds.start(served_by("aws", "gcp"))
    count = partial(gateway.anthropic(max_retries=0).messages.count_tokens, model=MODEL, messages=HI)
    assert (await count(tools=[{"type": "web_search_20250305", "name": "web_search"}])).input_tokens == 20
    assert clouds.aws.seen == []
    clouds.aws.usually = fake.bedrock_error(400, "ValidationException")
    assert (await count()).input_tokens == 20
    assert (len(clouds.aws.seen), len(clouds.gcp.seen)) == (1, 2)


async def test_a_call_from_boto3_reaches_another_cloud_as_json(clouds, provider):
    await clouds.start({"aws": {"models": {"claude": {"deployments": [PLACES["anthropic"]]}}}})
    await clouds.boto3("invoke_model", modelId="claude", body=INVOKE)
    assert provider.seen[0].headers.get("content-type") == "application/json"


async def test_a_guardrail_that_another_region_lacks_is_applied_by_the_one_that_was_addressed(clouds):
    pool = ["west/claude", {"model": "aws/claude", "order": 2}]
    gateway = await clouds.start(
        {"aws": {"models": {"claude": {"deployments": pool}}}, "west": clouds.providers["aws"]}
    )
    clouds.aws.script.append(fake.bedrock_error(400, "ValidationException", "The guardrail does not exist."))
    await clouds.boto3("converse", modelId="claude", messages=[], guardrailConfig=GUARDRAIL)
    assert (await gateway.record()).deployment == "aws/claude"
