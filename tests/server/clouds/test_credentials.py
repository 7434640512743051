import asyncio
import json

import openai
import pytest

from swarmgate.transport import cloud_credentials
from tests.support.provider import TEXT, answer, error
from tests.support.running import HI, until

PATHS = {
    "aws": "/aws/model/m/converse",
    "google": "/gcp/v1/publishers/google/models/m:generateContent",
    "azure": "/azure/openai/v1/chat/completions",
}
BODY = {"messages": [], "contents": []}
each_cloud = pytest.mark.parametrize("cloud", PATHS)


def call(gateway, cloud):
    return gateway.post(PATHS[cloud], BODY | ({"model": "m"} if cloud == "azure" else {}))


async def test_azures_sdk_works_streamed_and_not_with_the_gateways_token(clouds):
    gateway = await clouds.start()
    options = {"azure_endpoint": f"{gateway.url}/azure", "api_version": "2026-01-01", "api_key": "callers"}
    async with openai.AsyncAzureOpenAI(**options) as client:
        assert (await client.chat.completions.create(model="d", messages=HI)).choices[0].message.content == TEXT
        stream = await client.chat.completions.create(model="d", messages=HI, stream=True)
        assert "".join([each.choices[0].delta.content or "" async for each in stream]) == TEXT
    assert clouds.azure.refused == 0


@each_cloud
async def test_all_waiting_calls_share_one_fetch_and_the_node_answers_meanwhile(clouds, cloud):
    clouds.identity.answers.clear()
    gateway = await clouds.start()
    calls = [gateway.later(call(gateway, cloud)) for _ in range(20)]
    await until(lambda: gateway.running == 20 and clouds.identity.fetches[cloud])
    assert (await gateway.messages()).status == 200
    clouds.identity.answers.set()
    assert {got.status for got in await asyncio.gather(*calls)} == {200}
    assert clouds.identity.fetches[cloud] == 1


@each_cloud
async def test_a_credential_that_is_revoked_early_is_replaced_within_the_call(clouds, cloud, monkeypatch):
    monkeypatch.setattr(cloud_credentials, "RETRY_SECONDS", 0)
    gateway = await clouds.start()
    assert (await call(gateway, cloud)).status == 200
    clouds.identity.revoke_all()
    assert {got.status for got in await asyncio.gather(*(call(gateway, cloud) for _ in range(5)))} == {200}
    assert clouds.identity.fetches[cloud] == 2


@each_cloud
async def test_a_credential_that_cannot_be_had_fails_that_cloud_with_its_cause_and_no_other(
    clouds, cloud, caplog, monkeypatch
):
    monkeypatch.setattr(cloud_credentials, "RETRY_SECONDS", 0)
    clouds.identity.failing.add(cloud)
    gateway = await clouds.start()
    replies = {each: await call(gateway, each) for each in PATHS}
    assert {each: got.status for each, got in replies.items()} == dict.fromkeys(PATHS, 200) | {cloud: 503}
    cause = "Token request error" if cloud == "azure" else "switched off"  # Azure's library drops the service's words.
    assert b"No credential for" in replies[cloud].body and cause.encode() in replies[cloud].body
    assert sum("credential cannot be had" in entry.getMessage() for entry in caplog.records) == 1
    errors = [each["error"] for each in (await gateway.status())["credentials"] if not each["healthy"]]
    assert len(errors) == 1 and cause in errors[0]
    clouds.identity.failing.clear()
    assert (await call(gateway, cloud)).status == 200


async def test_a_deployment_without_a_credential_is_passed_by_within_the_call(clouds):
    clouds.identity.failing.add("aws")
    pool = {"deployments": ["aws/claude", {"model": "gcp/claude", "order": 2}]}
    gateway = await clouds.start({"anthropic": {"models": {"m": pool}}})
    assert [(await gateway.messages())["deployment"] for _ in range(8)] == ["gcp/claude"] * 8


@pytest.mark.parametrize(
    "path",
    [
        "/aws/async-invoke",
        "/aws/guardrail/g/version/1/apply",
        "/gcp/v1/projects/p/locations/l/customJobs",
        "/gcp/v1/projects/p/locations/l/endpoints/1:deployModel",
        "/azure/openai/v1/files",
    ],
)
async def test_a_cloud_credential_is_not_lent_to_other_paths(clouds, path):
    gateway = await clouds.start()
    assert (await gateway.post(path)).status == 403
    assert clouds.aws.seen == clouds.gcp.seen == clouds.azure.seen == []


async def test_a_video_that_was_begun_with_the_gateways_credential_can_be_waited_for_with_it(clouds):
    gateway = await clouds.start()
    assert (await gateway.post("/gcp/v1/publishers/google/models/veo:fetchPredictOperation")).status == 200
    assert (await gateway.get("/gemini/v1beta/models/veo/operations/1")).status == 200


async def test_a_stored_anthropic_key_goes_in_one_header_and_in_the_other_where_only_that_is_read(start, provider):
    gateway = await start(api_key="sk-ours")
    await gateway.anthropic(default_headers={"x-api-key": "callers"}).messages.create(
        model="m", max_tokens=5, messages=HI
    )
    provider.usually = error(401)
    assert (await gateway.messages()).status == 401
    del provider.seen[1:]
    provider.usually = lambda request, seen: (answer() if "x-api-key" in seen.headers else error(401))(request, seen)
    assert [(await gateway.messages()).status for _ in range(2)] == [200, 200]
    sent = [
        json.dumps({k: v for k, v in seen.headers.items() if k in ("authorization", "x-api-key")})
        for seen in provider.seen
    ]
    assert sent == ['{"authorization": "Bearer sk-ours"}'] * 2 + ['{"x-api-key": "sk-ours"}'] * 2
