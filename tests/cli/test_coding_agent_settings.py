"""What `run` and `env` make of the coding agents' settings. tests/real/test_coding_agents.py runs the real agents."""

import json
import os
import subprocess
import tomllib

import pytest

from swarmgate import config
from swarmgate.cli.capture import Capture
from tests.support.processes import swarmgate

AWKWARD_URL = "http://gateway.test/a b'c\"$(touch made)`touch made`\\"
PRINTS_ITS_ARGUMENTS = '#!/bin/sh\nprintf "%s\\n" "$@"\n'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home with a stand-in for Codex. The working folder is a project inside it."""
    for name in list(os.environ):
        if name.startswith(("CODEX_", "CLAUDE_", "OPENCODE_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    write(tmp_path / "my bin" / "codex", PRINTS_ITS_ARGUMENTS).chmod(0o700)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path / 'my bin'}:{os.defpath}")
    return tmp_path


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def prepared(home, program, settings=None):
    capture = Capture([program], os.environ, config.from_mapping(settings or {}), has_config_file=bool(settings))
    return capture, *capture.prepare("gateway", home)


def test_the_shim_puts_its_setting_before_the_users_and_is_removed():
    ran = swarmgate("run", "--", "sh", "-c", 'command -v codex; codex -c "a b" ""')
    shim, flag, setting, *own = ran.stdout.splitlines()
    assert flag == "-c"
    assert tomllib.loads(setting)["openai_base_url"].endswith("/openai/v1")
    assert own == ["-c", "a b", ""]
    assert not os.access(shim, os.F_OK)


@pytest.mark.parametrize(
    ("path", "text", "key", "host"),
    [
        ("config.toml", "", "openai_base_url", "https://api.openai.com/v1"),
        ("auth.json", '{"auth_mode": "chatgpt"}', "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        (
            "config.toml",
            'model_provider = "mine"\nmodel_providers.mine.base_url = "http://b.test/v1"',
            "model_providers.mine.base_url",
            "http://b.test/v1",
        ),
    ],
)
def test_codex_keeps_its_host_whatever_the_sdks_is(home, monkeypatch, path, text, key, host):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://a.test/v1")
    write(home / ".codex" / path, text)
    capture, command, _ = prepared(home, "codex")
    assert command[1:] == ["-c", f'{key}="gateway/openai-2/v1"']
    assert capture.config.providers["openai-2"].base_url == host


@pytest.mark.parametrize(
    ("program", "path", "text", "reason"),
    [
        ("codex", ".codex/config.toml", 'openai_base_url = "http://a.test/v1"', "No provider in the config"),
        ("codex", ".codex/work.config.toml", 'openai_base_url = "http://a.test/v1"', "The profile"),
        ("codex", ".codex/config.toml", "[", "cannot be read"),
        ("claude", "project/.claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://a.test"}}', "wins over"),
        ("gemini", "project/.env", "GOOGLE_GEMINI_BASE_URL='http://a.test'", "Export it"),
        ("opencode", "project/opencode.json", '{"provider": {"openai": {"api": "http://a.test"}}}', "No provider"),
    ],
)
def test_an_agent_whose_host_cannot_be_kept_is_left_alone(home, program, path, text, reason):
    write(home / path, text)
    providers = {name: {"api_key": "k"} for name in ("openai", "anthropic", "gemini")}
    capture, command, environment = prepared(home, program, {"providers": providers})
    (warning,) = capture.warnings()
    assert reason in warning
    assert "gateway" not in " ".join(command[1:])
    if program == "opencode":
        assert "openai" not in json.loads(environment["OPENCODE_CONFIG_CONTENT"])["provider"]


ON_BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
BEDROCK = {"aws": {"api": "bedrock", "region": "us-east-1", "api_key": "k"}}


@pytest.mark.parametrize(
    ("providers", "variables", "in_settings", "reason"),
    [
        (BEDROCK, ON_BEDROCK, {}, None),
        (BEDROCK, {}, ON_BEDROCK, None),
        (BEDROCK, ON_BEDROCK, {"CLAUDE_CODE_USE_BEDROCK": "0"}, "calls to Anthropic's API"),
        (BEDROCK, ON_BEDROCK, {"ANTHROPIC_BEDROCK_BASE_URL": "http://a.test"}, "wins over"),
        ({"anthropic": {}}, ON_BEDROCK, {}, "calls to Bedrock"),
        (BEDROCK, {"CLAUDE_CODE_USE_VERTEX": "true"}, {}, "calls to Vertex"),
    ],
)
def test_claude_code_is_judged_by_the_cloud_that_it_uses(home, monkeypatch, providers, variables, in_settings, reason):
    write(home / ".claude/settings.json", json.dumps({"env": in_settings}))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    capture, _, _ = prepared(home, "claude", {"providers": providers})
    warnings = [warning for warning in capture.warnings() if "Claude Code" in warning]
    assert [reason in warning for warning in warnings] == ([True] if reason else [])


@pytest.mark.parametrize(
    ("program", "path", "text"),
    [
        ("opencode", "opencode.json", '{"provider": {"anthropic": {"options": {"baseURL": "http://a.test/v1"}}}}'),
        ("gemini", ".env", "GOOGLE_GEMINI_BASE_URL=http://a.test"),
        ("claude", ".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://a.test"}}'),
    ],
)
def test_an_agent_that_a_script_starts_among_other_settings_keeps_their_host(home, monkeypatch, program, path, text):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", """{"model": "it's $HOME"}""")
    shows = '#!/bin/sh\necho "$1 $OPENCODE_CONFIG_CONTENT $GOOGLE_GEMINI_BASE_URL $ANTHROPIC_BASE_URL"\n'
    write(home / "my bin" / program, shows).chmod(0o700)
    write(home / "project" / "other" / path, text)
    (home / "project" / "plain").mkdir()
    ran = swarmgate("run", "--", "sh", "-c", f"cd plain; {program} first; cd ../other; {program} second")
    first, second = ran.stdout.splitlines()
    assert "127.0.0.1" in first
    assert second.strip() == """second {"model": "it's $HOME"}"""
    assert ran.stderr.count("bypass the gateway") == 1


def test_run_merges_with_the_settings_that_opencode_had(home, monkeypatch):
    own = '{"model": "a//b", /* mine */ "provider": {"openai": {"options": {"baseURL": "{env:MINE}", "apiKey": "k",}}}}'
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", own)
    monkeypatch.setenv("MINE", "http://a.test/v1")
    capture, _, environment = prepared(home, "opencode")
    content = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert content["model"] == "a//b"
    assert content["provider"]["openai"]["options"] == {"baseURL": "gateway/openai-2/v1", "apiKey": "k"}
    assert capture.config.providers["openai-2"].base_url == "http://a.test/v1"


def test_run_keeps_the_auth_type_that_a_user_of_gemini_cli_chose(home, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "k")
    write(home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
    _, _, environment = prepared(home, "gemini")
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in environment


@pytest.mark.parametrize(
    ("command", "cause"),
    [(["true"], "states a base URL in its code"), (["false"], "ended with status 1"), (["codex"], "`--profile`")],
)
def test_run_says_why_no_call_may_have_come(command, cause):
    assert cause in swarmgate("run", "--", *command).stderr.partition("What probably happened")[2]


def evaluated(lines, then):
    ran = subprocess.run(["sh", "-euc", f'eval "$1"; {then}', "sh", lines], capture_output=True, text=True)
    assert ran.stderr == ""
    return ran.stdout


@pytest.mark.parametrize(
    ("client", "show", "expected"),
    [
        ("claude-code", 'printf %s "$ANTHROPIC_BASE_URL"', f"{AWKWARD_URL}/critical/east"),
        ("gemini-cli", 'printf %s "$GOOGLE_GEMINI_BASE_URL"', f"{AWKWARD_URL}/critical/east"),
        ("codex", "timeout 9 codex", json.dumps(f"{AWKWARD_URL}/critical/east/v1")),
        ("opencode", 'printf %s "$OPENCODE_CONFIG_CONTENT"', json.dumps(f"{AWKWARD_URL}/critical/east/v1")),
    ],
)
def test_env_keeps_text_as_text_and_shows_no_secret(home, monkeypatch, client, show, expected):
    secrets = ("SWARMGATE_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "GEMINI_CLI_CUSTOM_HEADERS")
    for name in secrets:
        monkeypatch.setenv(name, "SECRET")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"provider": {"openai": {"options": {"apiKey": "SECRET"}}}}')
    provider = "openai=east" if client == "opencode" else "east"
    lines = swarmgate("env", client, "--url", AWKWARD_URL, "--priority", "critical", "--provider", provider).stdout
    assert "SECRET" not in lines
    assert expected in evaluated(lines, show)
    assert not (home / "project" / "made").exists()


def test_env_keeps_what_the_user_had(monkeypatch):
    own = {"ANTHROPIC_API_KEY": "mine", "ANTHROPIC_CUSTOM_HEADERS": "a: b", "OPENCODE_CONFIG_CONTENT": '{"model": "m"}'}
    for name, value in (own | {"SWARMGATE_KEY": "k"}).items():
        monkeypatch.setenv(name, value)
    lines = swarmgate("env", "claude-code").stdout + swarmgate("env", "opencode").stdout
    key, *headers, content = evaluated(lines, f"printenv {' '.join(own)}").splitlines()
    assert key == "mine"
    assert headers == ["a: b", "x-swarmgate-key: k"]
    assert list(json.loads(content)) == ["model", "provider"]


@pytest.mark.parametrize(
    ("client", "path", "text"),
    [
        ("gemini-cli", ".gemini/.env", "GEMINI_API_KEY=k"),
        ("claude-code", ".claude/settings.json", '{"apiKeyHelper": "k"}'),
    ],
)
def test_env_hides_no_key_that_is_in_a_file(home, client, path, text):
    write(home / path, text)
    assert "unused" not in swarmgate("env", client).stdout


def test_env_does_not_give_the_gateways_key_to_the_host_in_claude_codes_settings(home):
    write(home / ".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://a.test"}}')
    ran = swarmgate("env", "claude-code")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "settings.json states ANTHROPIC_BASE_URL" in ran.stderr


@pytest.mark.parametrize(("earlier", "warns"), [("http://a.test", True), ("http://gateway.test/gemini", False)])
def test_env_says_so_when_it_replaces_another_host(monkeypatch, earlier, warns):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", earlier)
    ran = swarmgate("env", "gemini-cli", "--url", "http://gateway.test")
    assert ran.returncode == 0
    assert ("GOOGLE_GEMINI_BASE_URL" in ran.stderr) == warns


def test_env_does_not_change_which_model_opencode_picks(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "mine")
    assert "OPENAI_API_KEY" not in evaluated(swarmgate("env", "opencode").stdout, "printenv")


def test_a_script_that_is_named_after_an_agent_gets_no_arguments(home):
    script = write(home / "codex.sh", PRINTS_ITS_ARGUMENTS)
    script.chmod(0o700)
    _, command, _ = prepared(home, str(script))
    assert command == [str(script)]


def test_env_gives_no_made_up_key_to_a_client_that_is_signed_in():
    assert "ANTHROPIC_API_KEY" not in swarmgate("env", "claude-code", "--signed-in").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("codex", "--url", "gateway.test"),
        ("codex", "--url", "http://ada:SECRET@gateway.test"),
        ("codex", "--url", "http://gateway.test/a\nb"),
        ("codex", "--provider", "a/b"),
        ("codex", "--priority", "soon"),
        ("opencode", "--provider", "east"),
    ],
)
def test_env_prints_nothing_to_evaluate_after_a_mistake(arguments):
    ran = swarmgate("env", *arguments)
    assert ran.returncode == 2
    assert ran.stdout == ""
    assert ran.stderr.startswith(arguments[1])
    assert "SECRET" not in ran.stderr
