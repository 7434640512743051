import asyncio
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.clouds import BEDROCK_KEY, REGION, FakeBedrock, FakeVertex
from tests.support.identity import Identity
from tests.support.outside import program
from tests.support.provider import TEXT
from tests.support.running import HI, Running

KEYS = [{"name": "boss", "key": "gateway-key", "scopes": ["admin"]}]


async def start_with(stack, tmp_path, providers, **settings):
    return await Running.start(stack, {"providers": providers, "data_dir": str(tmp_path), **settings})


async def paste(gateway, **variables):
    """Runs the dashboard's command in a shell. Every variable that it needs must be named in its notes."""
    call = (await gateway.get(f"/_dashboard?base_url={gateway.url}/", key="gateway-key")).json["first_call"]
    needed = {name: value for name, value in variables.items() if f"set {name} to" in " ".join(call["notes"])}
    environment = {"PATH": str(Path(program("curl")).parent), **needed}
    pipe = asyncio.subprocess.PIPE
    shell = await asyncio.create_subprocess_exec(
        "/bin/sh", "-uc", call["command"], env=environment, stdout=pipe, stderr=pipe
    )
    output, errors = await shell.communicate()
    assert TEXT in output.decode(), (call, output, errors)
    return await gateway.record()


@pytest.mark.parametrize("keys", [[], KEYS])
@pytest.mark.parametrize("api_key", [None, "sk-ours"])
@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("openai", "/chat/completions"),
        ("compatible", "/chat/completions"),
        ("azure", "/openai/v1/chat/completions"),
        ("anthropic", "/v1/messages"),
        ("gemini", "/v1beta/models/m:generateContent"),
    ],
)
async def test_the_command_works_for_each_api(stack, tmp_path, provider, api, path, api_key, keys):
    models = {"text-embedding-3": {}, "large-*": {}, "m": {}}
    settings = {"api": api, "base_url": provider.url, "api_key": api_key, "models": models}
    gateway = await start_with(stack, tmp_path, {"my-llm": settings}, keys=keys)
    record = await paste(gateway, SWARMGATE_KEY="gateway-key", MY_LLM_API_KEY="sk-mine")
    (seen,) = provider.seen
    assert (record.asked, seen.path) == ("my-llm/m", path)
    assert (api_key or "sk-mine") in str(seen.headers)
    assert "gateway-key" not in str(seen.headers)


@pytest.mark.parametrize("holds_credential", [True, False])
@pytest.mark.parametrize(
    ("api", "model"), [("bedrock", None), ("bedrock", "a.b-v1:0"), ("vertex", None), ("vertex", "claude-x@1")]
)
async def test_the_command_works_for_each_cloud(stack, tmp_path, monkeypatch, api, model, holds_credential):
    identity = await Identity().start(stack, monkeypatch, tmp_path)
    cloud = await stack.enter_async_context((FakeBedrock if api == "bedrock" else FakeVertex)(identity))
    settings = {"api": api, "base_url": cloud.url, "models": {model: {}} if model else {}}
    if api == "bedrock":
        settings["region"] = REGION
    if holds_credential:
        settings |= {"auth": "cloud"} | ({"project": "ours"} if api == "vertex" else {})
    else:
        monkeypatch.setattr(cloud, "has_token_of", lambda _, seen: seen.headers["authorization"] == "Bearer mine")
    gateway = await start_with(stack, tmp_path, {"cloud": settings})
    record = await paste(gateway, CLOUD_API_KEY=BEDROCK_KEY, VERTEX_TOKEN="mine", GOOGLE_CLOUD_PROJECT="mine")
    assert record.outcome == "ok"


async def test_a_models_name_stays_text(stack, tmp_path, provider):
    model = 'it\'s-$HOME-`id`-"x"'
    gateway = await start_with(stack, tmp_path, {"openai": {"base_url": provider.url, "models": {model: {}}}})
    await paste(gateway, OPENAI_API_KEY="sk-mine")
    assert provider.seen[0].json["model"] == model


async def test_three_providers_of_one_api_get_one_command_and_a_base_url_each(stack, tmp_path, provider):
    providers = {name: {"api": "compatible", "base_url": f"{provider.url}/{name}"} for name in "abc"}
    gateway = await start_with(stack, tmp_path, {"leased": {"api": "external"}, **providers})
    assert (await paste(gateway, MODEL="llama", A_API_KEY="")).asked == "a/llama"
    for each in (await gateway.get("/_dashboard")).json["base_urls"]:
        await gateway.openai(each["url"].removeprefix(gateway.url)).chat.completions.create(model="m", messages=HI)
    assert [seen.path for seen in provider.seen[1:]] == [f"/{name}/chat/completions" for name in "abc"]


async def test_the_page_gives_the_base_url_with_its_prefix(start):
    gateway = await start()
    shown = (await gateway.get(f"/_dashboard?base_url={quote('https://tools.example/a&b/', safe='')}")).json
    assert shown["first_call"]["command"].startswith("curl 'https://tools.example/a&b/openai/v1/chat/completions'")
    assert (await gateway.get("/_dashboard?base_url=-K")).status == 400
