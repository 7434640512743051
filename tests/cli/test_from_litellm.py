"""`swarmgate init --from`: what a LiteLLM config becomes."""

import re

import openai
import pytest

from swarmgate import config
from swarmgate.cli.litellm.services import SERVICES
from tests.cli.converting import SOURCE, WRITTEN, convert, entry
from tests.support.outside import ROOT
from tests.support.processes import swarmgate
from tests.support.provider import TEXT, FakeProvider, error
from tests.support.running import HI, Running


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_recipe_in_the_docs_is_what_the_command_does(monkeypatch):
    page = (ROOT / "docs" / "from-litellm.md").read_text()
    source, console, written = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    command, _, output = console.partition("\n")
    SOURCE.write_text(source)
    assert swarmgate(*command.split()[2:]).stdout == output
    assert WRITTEN.read_text() == written
    for variable in re.findall(r"\$\{(\w+)\}", written):
        monkeypatch.setenv(variable, "made-up")
    checked = swarmgate("check")
    assert checked.stderr == ""
    assert checked.returncode == 0


# Served


async def test_clients_need_only_a_new_base_url(stack, monkeypatch):
    east, west, spare = [await stack.enter_async_context(FakeProvider()) for _ in range(3)]
    converted = convert(
        entry("smart", "azure/sol", api_base=east.url, api_key="os.environ/EAST_KEY", api_version="v", order=1),
        entry("smart", "openai/big", api_base=f"{west.url}/v1", api_key="sk-we$t", order=2),
        entry("big", "openai/small", api_base=f"{west.url}/v1/", api_key="sk-we$t", rpm=600),
        entry("local", "ollama/llama3:8b", api_base=spare.url),
        router_settings={"fallbacks": [{"smart": ["local"]}], "model_group_alias": {"cheap": "big"}},
        general_settings={"master_key": "sk-master"},
    )
    monkeypatch.setenv("EAST_KEY", "east-key")
    gateway = await Running.start(stack, converted.settings)
    assert "http://127.0.0.1:4747/litellm/v1" in converted.output
    client = gateway.openai("/litellm/v1", api_key="sk-master", max_retries=0)

    async def ask(model):
        reply = await client.chat.completions.create(model=model, messages=HI)
        assert reply.choices[0].message.content == TEXT
        return reply.model

    assert await ask("smart") == "sol"
    assert east.seen[0].path == "/openai/v1/chat/completions"
    assert east.seen[0].headers["api-key"] == "east-key"
    assert await ask("big") == "small"
    assert await ask("cheap") == "small"
    assert west.seen[0].headers["authorization"] == "Bearer sk-we$t"
    assert await ask("unlisted") == "unlisted"
    assert not [gate for gate in gateway.node.scheduler.gates if "litellm" in str(gate)]

    east.usually = error(404)
    assert await ask("smart") == "big"  # The real model, and not the group of that name.
    west.usually = error(404)
    assert await ask("smart") == "llama3:8b"
    assert spare.seen[0].path == "/v1/chat/completions"
    assert not [seen for seen in east.seen + west.seen + spare.seen if "sk-master" in str(seen.headers)]
    with pytest.raises(openai.AuthenticationError):
        await gateway.openai("/litellm/v1", api_key="wrong").chat.completions.create(model="big", messages=HI)


async def test_each_base_url_that_is_printed_works_with_its_sdk(stack, provider):
    converted = convert(
        entry("best", "hosted_vllm/qwen", api_base=f"{provider.url}/v1"),
        entry("best", "anthropic/claude", api_base=f"{provider.url}/v1/messages", api_key="a"),
        entry("best", "gemini/flash", api_base=f"{provider.url}/v1beta", api_key="g"),
        general_settings={"master_key": "sk-caller"},
    )
    assert "The deployments of best differ in wire format" in converted.output
    gateway = await Running.start(stack, converted.settings)
    for path, sdk in re.findall(r"4747(\S+) \((\w+)'s SDK\)", converted.output):
        if sdk == "OpenAI":
            await gateway.openai(path).chat.completions.create(model="best", messages=HI)
        elif sdk == "Anthropic":
            await gateway.anthropic(path).messages.create(model="best", messages=HI, max_tokens=9)
        else:
            await gateway.gemini(path, api_version="v1beta").models.generate_content(model="best", contents="hi")
    assert [(seen.path, seen.json.get("model")) for seen in provider.seen] == [
        ("/v1/chat/completions", "qwen"),
        ("/v1/chat/completions", "claude"),
        ("/v1/messages", "claude"),
        ("/v1beta/openai/chat/completions", "flash"),
        ("/v1beta/models/flash:generateContent", None),
    ]


# Accounts and figures


@pytest.mark.parametrize("prefix", SERVICES)
def test_every_known_prefix_gives_a_valid_config(prefix, monkeypatch):
    is_cloud = SERVICES[prefix].is_cloud
    model = "model" if is_cloud else "maker/model"
    converted = convert(entry("m", f"{prefix}/{model}"))
    for variable in re.findall(r"\$\{(\w+)\}", converted.text):
        monkeypatch.setenv(variable, "made-up" if is_cloud else "http://127.0.0.1:1")
    assert model in config.load(WRITTEN).providers[SERVICES[prefix].name].models


def test_one_url_and_key_is_one_provider_however_it_is_written():
    credential = {"credential_name": "main", "credential_values": {"api_key": "os.environ/OPENAI_API_KEY"}}
    converted = convert(
        entry("a", "gpt-6-luna", rpm=100),
        entry("b", "openai/gpt-6-luna", api_base="https://API.openai.com/v1/", rpm=300),
        entry("b", "gpt-6-luna", custom_llm_provider="openai", litellm_credential_name="main"),
        entry("b", "openai/gpt-6-luna", api_key="os.environ/OTHER", litellm_credential_name="main", rpm=7),
        entry("c", "hosted_vllm/qwen", api_base="http://gpu/v1"),
        entry("d", "openai/qwen", api_base="http://gpu/v1", api_key="EMPTY"),
        credential_list=[credential],
    )
    assert list(converted.providers) == ["litellm", "openai", "openai-2", "vllm"]
    assert converted.model("litellm/b") == {"deployments": ["openai/gpt-6-luna", "openai-2/gpt-6-luna"]}
    assert converted.model("openai/gpt-6-luna") == {"limits": {"rpm": 300}}
    assert converted.model("openai-2/gpt-6-luna") == {"limits": {"rpm": 7}}
    assert "3 entries call openai/gpt-6-luna with one key, so they share one `rpm`: 300" in converted.output


def test_figures_take_swarmgates_names_and_units():
    prices = {"input_cost_per_token": 1.1e-06, "output_cost_per_token": 4.4e-06, "cache_read_input_token_cost": 0}
    converted = convert(
        entry("a", "openai/a", {"max_input_tokens": 8000, **prices}, tpm="os.environ/TPM", max_parallel_requests=3),
        entry("b", "openai/b", timeout=20, input_cost_per_token=2.5),
        entry("c", "openai/c", rpm=0) | {"tpm": 50},
        router_settings={"default_max_parallel_requests": 9},
        litellm_settings={"request_timeout": 90},
    )
    assert converted.providers["openai"]["models"] == {
        "a": {
            "limits": {"tpm": "${TPM}", "concurrency": 3},
            "price": {"input": 1.1, "output": 4.4, "cached_input": 0},
            "context_window": 8000,
        },
        "b": {"limits": {"concurrency": 9}},
        "c": {"limits": {"tpm": 50}},
    }
    assert converted.providers["openai"]["timeout_seconds"] == 90
    assert "one time-out for all its models: 90 s" in converted.output
    assert "more than 999 dollars per million" in converted.output
    assert "takes only a number above 0" in converted.output


def test_orders_count_from_one_and_a_deployment_without_one_comes_last():
    converted = convert(entry("m", "openai/c"), entry("m", "openai/b", order=7), entry("m", "openai/a", order=0))
    later = [{"model": "openai/b", "order": 2}, {"model": "openai/c", "order": 3}]
    assert converted.model("litellm/m")["deployments"] == ["openai/a", *later]


def test_an_azure_url_may_name_its_deployment():
    url = "https://east.example/openai/deployments/sol/chat/completions?api-version=2024-10-21"
    converted = convert(entry("m", "azure/other", api_base=url), entry("o", "azure/o_series/o", api_base=url[:20]))
    assert converted.providers["azure"]["base_url"] == "https://east.example"
    assert list(converted.providers["azure"]["models"]) == ["sol", "o"]


# Wildcards and fallbacks


def test_wildcards_keep_their_precedence_and_get_a_base_url_each_where_they_clash():
    converted = convert(
        entry("groq/*", "groq/*"),
        entry("*", "openai/*", rpm=5),
        entry("openai/*", "openai/*"),
        entry("grok-*", "xai/grok-*"),
        entry("fast", "openai/small"),
        router_settings={"fallbacks": [{"fast": ["groq/llama"]}]},
    )
    assert list(converted.providers["litellm"]["models"].items()) == [
        ("fast", {"deployments": ["openai/small"], "fallbacks": ["litellm/groq/llama"]}),
        ("groq/llama", {"deployments": ["groq/llama"]}),
        ("grok-*", {"deployments": ["xai/*"]}),
        ("*", {"deployments": ["openai/*"]}),
    ]
    assert converted.providers["litellm-2"]["models"] == {"*": {"deployments": ["groq/*"]}}
    assert "litellm-3" not in converted.providers
    assert converted.providers["openai"]["models"] == {"small": {}, "*": {"limits": {"rpm": 5}}}
    assert "/litellm-2/v1 (OpenAI's SDK) Models: * (in place of groq/*)" in converted.output


@pytest.mark.parametrize("section", ["router_settings", "litellm_settings"])
def test_fallbacks_are_those_that_litellm_would_try(section):
    rules = [{"a": ["b", "claude", "gone"]}, {"b": ["c", "a"]}, {"a": ["d"]}, {"gone": ["a"]}]
    converted = convert(
        *(entry(name, f"openai/{name}") for name in "abcd"),
        entry("claude", "anthropic/claude"),
        **{section: {"fallbacks": rules, "default_fallbacks": ["d"], "context_window_fallbacks": [{"a": ["d"]}]}},
    )
    assert converted.model("litellm/a")["fallbacks"] == ["litellm/b", "litellm/c", "litellm/d"]
    assert converted.model("litellm/c")["fallbacks"] == ["litellm/d"]
    assert "fallbacks" not in converted.model("litellm/d")
    assert "a cannot fall back on claude" in converted.output
    assert "claude cannot fall back on d" in converted.output
    assert "No model named gone" in converted.output
    assert "an earlier rule is for the same model" in converted.output
    assert f"{section}.context_window_fallbacks" in converted.output


def test_the_routers_fallbacks_replace_the_librarys():
    converted = convert(
        *(entry(name, f"openai/{name}") for name in "abc"),
        router_settings={"fallbacks": [{"a": ["b"]}]},
        litellm_settings={"fallbacks": [{"a": ["c"]}]},
    )
    assert converted.model("litellm/a")["fallbacks"] == ["litellm/b"]
    assert "since router_settings.fallbacks is set" in converted.output
