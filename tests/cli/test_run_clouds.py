"""`swarmgate run` in front of Bedrock, Vertex and Azure."""

import asyncio
import sys

import pytest
import yaml

from swarmgate import config
from swarmgate.cli.sdks import redirections_for
from tests.support.clouds import BEDROCK_KEY, REGION, FakeAzure, FakeBedrock, FakeVertex
from tests.support.identity import Identity
from tests.support.processes import swarmgate
from tests.support.provider import TEXT

# Each client's URL is checked before its call, so that a variable which an SDK ignores sends nothing to a real host.
PREAMBLE = """
import os, anthropic, boto3, openai
from google import genai
hi = [{"role": "user", "content": "hi"}]

def check(url):
    assert str(url).startswith(os.environ["SWARMGATE_URL"]), url

def claude(client, model):
    check(client.base_url)
    print(client.messages.create(model=model, max_tokens=9, messages=hi).content[0].text)

def gpt(client, model):
    check(client.base_url)
    print(client.chat.completions.create(model=model, messages=hi).choices[0].message.content)

def gemini(client, model):
    check(client._api_client._http_options.base_url)
    print(client.models.generate_content(model=model, contents="hi").text)

def converse(client, model):
    check(client.meta.endpoint_url)
    reply = client.converse(modelId=model, messages=[{"role": "user", "content": [{"text": "hi"}]}])
    print(reply["output"]["message"]["content"][0]["text"])
"""
CALLS = {
    "aws/converse": 'converse(boto3.client("bedrock-runtime"), "converse")',
    "aws/claude-invoke": 'claude(anthropic.AnthropicBedrock(), "claude-invoke")',
    "aws/claude-mantle": 'claude(anthropic.AnthropicBedrockMantle(), "claude-mantle")',
    "aws/gpt": 'gpt(openai.BedrockOpenAI(), "gpt")',
    "gcp/claude": 'claude(anthropic.AnthropicVertex(region="global", project_id="theirs"), "claude")',
    "gcp/gemini-a": 'gemini(genai.Client(vertexai=True, project="theirs", location="us-east5"), "gemini-a")',
    "gcp/gemini-b": 'gemini(genai.Client(vertexai=True), "gemini-b")',
    "gcp/gemini-c": 'gemini(genai.Client(), "gemini-c")',
    "azure/gpt": 'gpt(openai.AzureOpenAI(api_version="2024-10-21"), "gpt")',
}
AWS = {"api": "bedrock", "region": REGION}
GCP = {"api": "vertex", "project": "ours"}


@pytest.fixture
async def identity(stack, provider, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    monkeypatch.setenv("https_proxy", provider.url)  # Whatever else a library may fetch stays on loopback.
    return await Identity().start(stack, monkeypatch, tmp_path)


async def run(folder, providers, *calls):
    (folder / "swarmgate.yaml").write_text(yaml.safe_dump({"providers": providers}))
    program = PREAMBLE + "\n".join(calls)
    return await asyncio.to_thread(swarmgate, "run", "--", sys.executable, "-c", program, cwd=folder)


async def test_every_clouds_sdk_calls_through_the_gateway(stack, identity, monkeypatch, tmp_path):
    aws, gcp, azure = [await stack.enter_async_context(kind(identity)) for kind in (FakeBedrock, FakeVertex, FakeAzure)]
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "theirs")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    providers = {
        "aws": AWS | {"base_url": aws.url, "auth": "cloud"},
        "gcp": GCP | {"base_url": gcp.url, "auth": "cloud"},
        "azure": {"base_url": azure.url, "auth": "cloud"},
    }
    ran = await run(tmp_path, providers, *CALLS.values())
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == [TEXT] * len(CALLS)
    assert [line.split()[0] for line in ran.stderr.splitlines() if " standard " in line] == sorted(CALLS)
    assert aws.refused + gcp.refused + azure.refused == 0
    assert all("/projects/ours/" in seen.path for seen in gcp.seen)


async def test_a_programs_bedrock_key_is_passed_on_and_its_ungated_posts_are_counted(
    stack, identity, monkeypatch, tmp_path
):
    aws = await stack.enter_async_context(FakeBedrock(identity))
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", BEDROCK_KEY)
    count = 'anthropic.AnthropicBedrock().messages.count_tokens(model="m", messages=hi)'
    ran = await run(tmp_path, {"aws": AWS | {"base_url": aws.url}}, CALLS["aws/claude-invoke"], count, count)
    assert ran.stdout.strip() == TEXT, ran.stderr
    assert ["aws", "/model/m/count-tokens", "2"] in [line.split() for line in ran.stderr.splitlines()]
    assert "calls by boto3 bypass the gateway" in ran.stderr
    assert "1 call could not be priced" in ran.stderr


async def test_a_program_that_signs_is_left_alone_if_the_gateway_cannot_sign(tmp_path):
    look = 'print([name for name in os.environ if "BEDROCK" in name])'
    ran = await run(tmp_path, {"aws": AWS | {"base_url": "http://127.0.0.1:9"}}, look)
    assert ran.stdout.strip() == "[]"
    assert "calls by boto3, AnthropicBedrock," in ran.stderr
    assert "Give it `auth: cloud`" in ran.stderr


RUNTIME = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"}
MANTLE = {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "AWS_BEDROCK_BASE_URL"}
PRIVATE_URL = f"https://vpce-1.bedrock-runtime.{REGION}.vpce.amazonaws.com"


@pytest.mark.parametrize(
    ("provider_settings", "environment", "variables"),
    [
        (AWS | {"api_key": "k"}, {}, RUNTIME | MANTLE),
        (AWS | {"api_key": "k"}, {"AWS_BEARER_TOKEN_BEDROCK": "k"}, {"ANTHROPIC_BEDROCK_BASE_URL", *MANTLE}),
        (AWS, {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_REGION": "eu-west-1"}, set()),
        (AWS | {"api_key": "k", "base_url": PRIVATE_URL}, {}, RUNTIME),
        (AWS | {"api_key": "k", "base_url": f"https://bedrock-mantle.{REGION}.api.aws"}, {}, MANTLE),
        (GCP, {}, {"ANTHROPIC_VERTEX_BASE_URL"}),
        (GCP | {"api_key": "k"}, {"GOOGLE_CLOUD_PROJECT": "p"}, {"GOOGLE_VERTEX_BASE_URL"}),
        ({"api": "gemini", "api_key": "k"}, {"GOOGLE_GENAI_USE_VERTEXAI": "1"}, {"GEMINI_API_BASE"}),
    ],
)
def test_only_sdks_that_can_be_served_are_redirected(provider_settings, environment, variables):
    settings = config.from_mapping({"providers": {"one": provider_settings}})
    assert set(redirections_for(settings, environment).variables("")) == {"SWARMGATE_URL", *variables}


def test_a_provider_that_can_serve_is_chosen_over_one_that_cannot():
    settings = config.from_mapping({"providers": {"bedrock": AWS, "signing": AWS | {"auth": "cloud"}}})
    assert redirections_for(settings, {}).paths["ANTHROPIC_BEDROCK_BASE_URL"] == "/signing"
