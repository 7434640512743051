"""`run` and `init` keep the host that a program's base URL names."""

import asyncio
import sys

import pytest

from swarmgate import config
from swarmgate.cli.capture import Capture
from tests.support.processes import swarmgate
from tests.support.provider import TEXT

# Each URL is checked before its call, so that a variable which is not redirected sends nothing anywhere.
PREAMBLE = """
import json, os, urllib.request
hi = [{"role": "user", "content": "hi"}]

def checked(url):
    assert str(url).startswith(os.environ["SWARMGATE_URL"]), url
    return url

def post(url, body):
    headers = {"content-type": "application/json", "x-api-key": "mine", "x-goog-api-key": "mine"}
    print(urllib.request.urlopen(urllib.request.Request(checked(url), json.dumps(body).encode(), headers)).read())
"""
LANGCHAIN = """
from langchain_openai import ChatOpenAI
model = ChatOpenAI(model="m", api_key="mine")
checked(model.root_client.base_url)
print(model.invoke("hi").content)
"""
AZURE = """
import openai
client = openai.AzureOpenAI(api_version="2024-10-21", api_key="mine")
checked(client.base_url)
print(client.chat.completions.create(model="m", messages=hi).choices[0].message.content)
"""
# These two build their URLs as LiteLLM does.
LITELLM_GEMINI = """
post(os.environ["GEMINI_API_BASE"] + "/models/m:generateContent", {"contents": [{"parts": [{"text": "hi"}]}]})
"""
LITELLM_ANTHROPIC = """
url = os.environ["ANTHROPIC_API_BASE"].removesuffix("/v1/messages") + "/v1/messages"
post(url, {"model": "m", "max_tokens": 9, "messages": hi})
"""


@pytest.mark.parametrize(
    ("variable", "ending", "program", "asked", "path"),
    [
        ("OPENAI_API_BASE", "/v1", LANGCHAIN, "openai/m", "/v1/chat/completions"),
        ("GEMINI_API_BASE", "/v1beta", LITELLM_GEMINI, "gemini/m", "/v1beta/models/m:generateContent"),
        ("ANTHROPIC_API_BASE", "", LITELLM_ANTHROPIC, "anthropic/m", "/v1/messages"),
        ("ANTHROPIC_API_BASE", "/v1/messages", LITELLM_ANTHROPIC, "anthropic/m", "/v1/messages"),
        ("AZURE_OPENAI_ENDPOINT", "/", AZURE, "azure/m", "/openai/deployments/m/chat/completions"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
async def test_run_without_a_config_captures_calls_and_sends_them_to_their_own_host(
    provider, tmp_path, monkeypatch, variable, ending, program, asked, path
):
    monkeypatch.setenv(variable, f"{provider.url}/own{ending}")
    ran = await asyncio.to_thread(swarmgate, "run", "--", sys.executable, "-c", PREAMBLE + program, cwd=tmp_path)
    assert TEXT in ran.stdout, ran.stderr
    assert asked in ran.stderr
    (seen,) = provider.seen
    assert seen.path.partition("?")[0] == f"/own{path}"
    assert any(value.endswith("mine") for value in seen.headers.values())


def hosts_behind(environment, tmp_path, settings=None):
    """The base URL of the provider at which each variable is pointed, and the warnings."""
    environment = {"HOME": str(tmp_path), "PATH": "", **environment}
    capture = Capture(["true"], environment, config.from_mapping(settings or {}), has_config_file=bool(settings))
    _, prepared = capture.prepare("gateway", tmp_path)
    names = {variable: url.split("/")[1] for variable, url in prepared.items() if url.startswith("gateway/")}
    hosts = {variable: capture.config.providers[name].base_url for variable, name in names.items()}
    return hosts, list(capture.warnings())


def test_two_variables_of_one_api_each_keep_their_host(tmp_path):
    environment = {"OPENAI_BASE_URL": "http://a.test/v1", "OPENAI_API_BASE": "http://b.test/v1"}
    hosts, _ = hosts_behind(environment, tmp_path)
    assert environment.items() <= hosts.items()


def test_a_variable_that_was_not_set_follows_the_one_that_was(tmp_path):
    hosts, _ = hosts_behind({"OPENAI_API_BASE": "http://b.test/v1"}, tmp_path)
    assert hosts["OPENAI_BASE_URL"] == "http://b.test/v1"


def test_a_variable_that_would_break_langchains_azure_client_is_not_added(tmp_path):
    hosts, _ = hosts_behind({"AZURE_OPENAI_ENDPOINT": "http://a.test"}, tmp_path)
    assert "OPENAI_API_BASE" not in hosts


def test_the_provider_with_the_programs_host_is_chosen_from_a_config(tmp_path):
    providers = {"openai": {}, "mine": {"api": "compatible", "base_url": "http://a.test/v1"}}
    hosts, _ = hosts_behind({"OPENAI_BASE_URL": "http://a.test/v1/"}, tmp_path, {"providers": providers})
    assert hosts["OPENAI_BASE_URL"] == "http://a.test/v1"


@pytest.mark.parametrize(
    ("url", "settings", "reason"),
    [("http://a.test/v1", {"providers": {"openai": {}}}, "No provider"), ("a.test:80", None, "is not an http://")],
)
def test_a_key_for_another_host_is_not_passed_to_the_vendor(tmp_path, url, settings, reason):
    hosts, (warning,) = hosts_behind({"OPENAI_BASE_URL": url}, tmp_path, settings)
    assert "OPENAI_BASE_URL" not in hosts
    assert reason in warning


@pytest.mark.parametrize(
    ("variable", "url", "name", "base_url"),
    [
        ("OPENAI_BASE_URL", "https://a.test/v1/", "openai", "https://a.test/v1"),
        ("OPENAI_API_BASE", "https://a.test/x: #y", "openai", "https://a.test/x: #y"),
        ("OPENAI_BASE_URL", "https://ada:SECRET@a.test/v1", "openai", "https://ada:SECRET@a.test/v1"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:4747/openai/v1", "openai", "https://api.openai.com/v1"),
        ("ANTHROPIC_BASE_URL", "https://a.test/claude", "anthropic", "https://a.test/claude"),
        ("GEMINI_API_BASE", "https://a.test/v1beta", "gemini", "https://a.test"),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "https://a.test", "bedrock", "https://a.test"),
    ],
)
def test_init_keeps_the_host(tmp_path, monkeypatch, variable, url, name, base_url):
    keys = {"OPENAI_API_KEY": "SECRET", "AWS_BEARER_TOKEN_BEDROCK": "SECRET", "AWS_REGION": "us-east-1"}
    for each, value in (keys | {variable: url}).items():
        monkeypatch.setenv(each, value)
    swarmgate("init", cwd=tmp_path)
    assert config.load(tmp_path / "swarmgate.yaml").providers[name].base_url == base_url
    assert "SECRET" not in (tmp_path / "swarmgate.yaml").read_text()


def test_init_writes_nothing_if_a_base_url_is_malformed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "a.test/v1")
    assert "OPENAI_BASE_URL is not an http://" in swarmgate("init", cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []
