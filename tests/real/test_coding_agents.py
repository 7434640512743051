"""The real coding agents behind `swarmgate run`, and behind `swarmgate serve` with the settings of `swarmgate env`."""

import asyncio
import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.support.coding_agents.clients import CLIENTS, KEY, is_installed, search_path
from tests.support.coding_agents.provider import ANSWER, DELEGATING_PROMPT, PROMPT
from tests.support.coding_agents.scene import PROVIDER_KEY, SWARMGATE, can_isolate, play
from tests.support.outside import missing

GATEWAY_KEY = "made-up-key-for-the-gateway-itself"
NAMES_ITS_SUB_AGENTS = ("claude-code", "codex", "opencode")
GEMINI_WITH_NO_AUTH_TYPE = json.dumps({"privacy": {"usageStatisticsEnabled": False}, "telemetry": {"enabled": False}})
# Each client's own way to state a base URL: a file under its home, with HOST for the URL.
OWN_SETTINGS = {
    "claude-code": (".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "HOST"}}'),
    "codex": (".codex/config.toml", 'openai_base_url = "HOST/v1"\n[analytics]\nenabled = false\n'),
    "gemini-cli": (".gemini/.env", "GOOGLE_GEMINI_BASE_URL=HOST\n"),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        '{"$schema": "https://opencode.ai/config.json", // mine\n'
        '"provider": {"anthropic": {"options": {"baseURL": "HOST/v1"}}}}',
    ),
}


def needs(name):
    if not is_installed(name):
        missing(name)
    if not can_isolate():
        missing("`unshare` with user namespaces, or `ip`,")


@pytest.fixture(params=CLIENTS)
def name(request):
    needs(request.param)
    return request.param


def keyless_environment(stage, name):
    """That of a new user, who has no key and has not chosen how to sign in."""
    environment = stage.environment(name, key=None)
    if name == "gemini-cli":
        Path(environment["HOME"], ".gemini/settings.json").write_text(GEMINI_WITH_NO_AUTH_TYPE)
    return environment


def outcome(stage, ran, folder):
    """How a client ended, with the ledger under `folder` and the calls that reached the provider."""
    with closing(sqlite3.connect(folder / ".swarmgate" / "ledger.sqlite3")) as database:
        database.row_factory = sqlite3.Row
        ledger = [dict(row) for row in database.execute("SELECT * FROM calls ORDER BY started_at")]
    posts = [seen for seen in stage.provider.seen if seen["method"] == "POST"]
    sent = [{"path": post["path"], "headers": json.dumps(post["headers"])} for post in posts]
    return ran | {"ledger": ledger, "sent": sent}


async def behind_run(stage, name, command, settings):
    config = stage.config(**settings)
    environment = keyless_environment(stage, name)
    ran = await stage.run([*SWARMGATE, "run", "--config", config, "--", *command], environment)
    files = [Path(environment["HOME"], path) for path in CLIENTS[name].files]
    return outcome(stage, ran, config.parent) | {"settings": "".join(file.read_text() for file in files)}


async def behind_run_with_own_host(stage, name):
    environment = stage.environment(name)
    home = Path(environment["HOME"])
    path, text = OWN_SETTINGS[name]
    text = text.replace("HOST", f"{stage.provider.url}/own")
    (home / path).parent.mkdir(parents=True, exist_ok=True)
    (home / path).write_text(text)
    program, *arguments = CLIENTS[name].command(PROMPT)
    ran = await stage.run([*SWARMGATE, "run", "--", shutil.which(program, path=search_path()), *arguments], environment)
    return outcome(stage, ran, home / "project") | {"kept_settings": text in (home / path).read_text()}


async def behind_serve(stage, name, prompt, settings):
    config = stage.config(keys=[{"name": "ada", "key": GATEWAY_KEY}], **settings)
    script = f'eval "$({shlex.join([*SWARMGATE, "env", name, "--priority", "trivial"])})"\n'
    script += shlex.join(CLIENTS[name].command(prompt))
    async with stage.gateway(config) as url:
        environment = keyless_environment(stage, name) | {"SWARMGATE_URL": url, "SWARMGATE_KEY": GATEWAY_KEY}
        ran = await stage.run(["sh", "-euc", script], environment)
    return outcome(stage, ran, config.parent)


async def behind_the_steps_of_init(stage, name):
    """Every step applies, as if the gateway were under pressure."""
    environment = stage.environment(name)
    url = stage.provider.url
    hosts = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
    await stage.run([*SWARMGATE, "init"], environment | hosts)
    config = Path(environment["HOME"], "project", "swarmgate.yaml")
    settings = yaml.safe_load(config.read_text())
    for provider in settings["providers"].values():
        for model in provider["models"].values():
            model["steps"]["trivial"][-1].pop("when", None)
    config.write_text(yaml.safe_dump(settings))
    command = [*SWARMGATE, "run", "--priority", "trivial", "--", *CLIENTS[name].command(PROMPT)]
    return outcome(stage, await stage.run(command, environment), config.parent)


def assert_finished_through_the_gateway(result, name):
    assert result["status"] == 0, result["stderr"]
    assert ANSWER in result["stdout"]
    assert len(result["ledger"]) == len(result["sent"])
    assert {call["agent"] for call in result["ledger"]} == {name}
    assert all(call["task"] for call in result["ledger"])


def assert_one_run_with_a_sub_agent(result, name):
    run, *children = sorted({call["task"] for call in result["ledger"]})
    assert "/" not in run
    assert [child.rpartition("/")[0] for child in children] == ([run] if name in NAMES_ITS_SUB_AGENTS else [])


def test_run_captures_an_agent_that_a_script_starts(name):
    script = shlex.join(CLIENTS[name].command(DELEGATING_PROMPT))
    if name == "codex":
        script += " -c model_reasoning_effort=low"  # The user's own `-c` must not displace ours.
    result = play(behind_run, name, ["sh", "-c", f"{script}; exit $?"], {})
    assert_finished_through_the_gateway(result, name)
    assert_one_run_with_a_sub_agent(result, name)
    assert all(PROVIDER_KEY in post["headers"] for post in result["sent"])
    assert "What probably happened" not in result["stderr"]
    assert "base_url" not in result["settings"]
    assert "selectedType" not in result["settings"]


def test_run_with_no_config_keeps_the_host_in_an_agents_own_settings(name):
    result = play(behind_run_with_own_host, name)
    assert_finished_through_the_gateway(result, name)
    assert all(post["path"].startswith("/own/v1") for post in result["sent"])
    assert all(KEY in post["headers"] for post in result["sent"])
    assert result["kept_settings"]


def test_the_settings_of_env_lead_to_a_shared_gateway(name):
    result = play(behind_serve, name, DELEGATING_PROMPT, {})
    assert_finished_through_the_gateway(result, name)
    if name in NAMES_ITS_SUB_AGENTS:  # Here each of Gemini CLI's conversations is a task, since it sends no id.
        assert_one_run_with_a_sub_agent(result, name)
    assert {(call["key_name"], call["priority"]) for call in result["ledger"]} == {("ada", "trivial")}
    assert not any(GATEWAY_KEY in post["headers"] for post in result["sent"])


def test_a_step_of_init_reaches_an_agents_default_model(name):
    result = play(behind_the_steps_of_init, name)
    assert_finished_through_the_gateway(result, name)
    last_call = result["ledger"][-1]
    assert last_call["served_by"] != last_call["asked"]


@pytest.mark.parametrize("way", ["run", "serve"])
def test_an_agent_whose_budget_is_spent_stops_and_says_why(name, way):
    settings = {"budgets": [{"agent": name, "tokens": 1, "per": "day"}]}
    if way == "run":
        result = play(behind_run, name, CLIENTS[name].command(PROMPT), settings)
    else:
        result = play(behind_serve, name, PROMPT, settings)
    assert result["status"] not in (0, None)
    assert "The budget of" in result["stdout"] + result["stderr"]
    assert result["sent"] == []
    assert {call["outcome"] for call in result["ledger"]} == {"budget"}
    # Codex tries again for about 7 s whatever it is told. After a 429, others go on for over a minute.
    assert result["ledger"][-1]["started_at"] - result["ledger"][0]["started_at"] < 20


async def behind_a_taken_slot(stage, name, seconds_held, settings):
    """Its first call waits. The settings understate its patience, so that it is treated as if minutes had passed."""
    urls = {"openai": f"{stage.provider.url}/v1", "anthropic": stage.provider.url, "gemini": stage.provider.url}
    models = {"*": {"pool": "all", "limits": {"concurrency": 1}}}
    providers = {api: {"base_url": url, "api_key": PROVIDER_KEY, "models": models} for api, url in urls.items()}
    config = stage.config(providers=providers, **settings)
    async with stage.gateway(config) as url, aiohttp.ClientSession(url, raise_for_status=True) as client:
        leases = [await (await client.post("/api/leases", json={"model": f"{api}/any"})).json() for api in urls]
        asking = asyncio.create_task(stage.ask(name, gateway_url=url))
        while not any(gate["waiting"] for gate in (await (await client.get("/api/status")).json())["gates"]):
            await asyncio.sleep(0.05)
        await asyncio.wait([asking], timeout=seconds_held)
        for lease in leases:
            await client.post(f"/api/leases/{lease['id']}/settle")
        ran = await asking
    return outcome(stage, ran, config.parent)


@pytest.mark.parametrize("client", ["claude-code", "gemini-cli", "opencode"])
def test_an_agent_takes_the_signs_of_life_that_it_is_sent(client):
    needs(client)
    result = play(behind_a_taken_slot, client, 3, {"clients": {client: {"hangs_up_seconds": 1}}})
    assert result["status"] == 0 and ANSWER in result["stdout"], result["stderr"]
    assert {call["outcome"] for call in result["ledger"]} == {"ok"}


def test_an_agent_that_has_waited_too_long_tries_again_and_finishes(name):
    clients = {name: {"hangs_up_seconds": 0.5}}
    result = play(behind_a_taken_slot, name, 1.5, {"clients": clients, "queue": {"max_wait_seconds": 1}})
    assert result["status"] == 0 and ANSWER in result["stdout"], result["stderr"]
    assert "waited-too-long" in {call["outcome"] for call in result["ledger"]}
