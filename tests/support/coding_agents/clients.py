"""How to start each coding agent headless, with a scratch home and made-up keys."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

INSTALLED = Path(__file__).parents[3] / ".servers" / "coding-agents"
KEY = "made-up-key"


@dataclass(frozen=True)
class Client:
    program: str
    arguments: tuple  # The prompt follows them.
    key_variable: str
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # Texts, by their paths under the home folder.

    def command(self, prompt):
        return [self.program, *self.arguments, prompt]


_CODEX_CONFIG = """\
check_for_update_on_startup = false
[analytics]
enabled = false
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "telemetry": {"enabled": False},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
CLIENTS = {
    "claude-code": Client(
        "claude",
        ("--allowedTools", "Bash,Agent", "--print"),
        "ANTHROPIC_API_KEY",
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    "codex": Client(
        "codex",
        # Codex's own sandbox needs a namespace, which it cannot always make inside ours.
        ("exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"),
        "CODEX_API_KEY",
        files={".codex/config.toml": _CODEX_CONFIG},
    ),
    "gemini-cli": Client(
        "gemini",
        ("--yolo", "--prompt"),
        "GEMINI_API_KEY",
        {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {".gemini/settings.json": json.dumps(_GEMINI_SETTINGS)},
    ),
    "opencode": Client(
        "opencode",
        ("run",),
        "ANTHROPIC_API_KEY",
        {"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"},
    ),
}


def search_path():
    """Where `.ci/run` installs Node and the agents, and then PATH."""
    folders = [INSTALLED / "npm" / "node_modules" / ".bin", INSTALLED / "node" / "bin"]
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def is_installed(name):
    return shutil.which(CLIENTS[name].program, path=search_path()) is not None


def environment_of(name, home, *, key=KEY):
    """The whole environment of a client, whose settings this writes into `home`. It has no key if `key` is None."""
    client = CLIENTS[name]
    for path, text in client.files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    keys = {client.key_variable: key} if key else {}
    return {"PATH": search_path(), "HOME": str(home), "LANG": "C.UTF-8", **client.variables, **keys}


def pointed_at(name, prompt, urls):
    """A command and more variables that send a client to `urls`, by API and without the API's version."""
    command = CLIENTS[name].command(prompt)
    if name == "codex":
        return [command[0], "-c", f'openai_base_url="{urls["openai"]}/v1"', *command[1:]], {}
    if name == "opencode":
        bases = {
            "openai": f"{urls['openai']}/v1",
            "anthropic": f"{urls['anthropic']}/v1",
            "google": f"{urls['gemini']}/v1beta",
        }
        providers = {provider: {"options": {"baseURL": url}} for provider, url in bases.items()}
        return command, {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": providers})}
    if name == "gemini-cli":
        return command, {"GOOGLE_GEMINI_BASE_URL": urls["gemini"]}
    return command, {"ANTHROPIC_BASE_URL": urls["anthropic"]}
