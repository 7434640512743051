"""Claude Code reads ANTHROPIC_BASE_URL, but a value for it in one of its settings files wins over the environment."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from swarmgate.cli.coding_agents import shell
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch, Routes
from swarmgate.cli.coding_agents.settings_files import folders_upwards, home, read, text_at
from swarmgate.cli.destinations import CannotCapture, Destination, Environment
from swarmgate.config.schema import Api

_URL_VARIABLE = "ANTHROPIC_BASE_URL"
# By the variable that selects a cloud: its name, and the variable that Claude Code then reads for its base URL.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("Bedrock", "ANTHROPIC_BEDROCK_BASE_URL"),
    "CLAUDE_CODE_USE_VERTEX": ("Vertex", "ANTHROPIC_VERTEX_BASE_URL"),
}


class ClaudeCode(CodingAgent):
    """It needs an argument only if the user's settings state a base URL, which `--settings` then replaces."""

    title = "Claude Code"
    program = "claude"
    apis = ("anthropic",)
    usual_bypass = (
        "Claude Code bypasses the gateway if managed settings state ANTHROPIC_BASE_URL, if any settings do and you "
        "pass `--settings`, or if it is set to use a cloud for which the config has no provider."
    )

    def read_destinations(self) -> list[Destination]:
        for file in _projects_files(self.environment):
            # Whether a project's settings are trusted is for Claude Code to decide, so they are not acted on here.
            if _url_in(file):
                raise CannotCapture(f"{file} states {_URL_VARIABLE}, which wins over the environment.")
        users_file = _users_file(self.environment)
        url = _url_in(users_file)
        return [Destination.of("anthropic", str(users_file), url)] if url else []

    def launch(self, routes: Routes) -> Launch:
        for switch, (cloud, url_variable) in _CLOUDS.items():
            if self._is_on(switch):
                self._check_cloud_is_captured(cloud, url_variable, routes)
                return Launch()
        if self.destinations:
            settings = {"env": {_URL_VARIABLE: routes.url_to(self.destinations[0])}}
            return Launch(arguments=["--settings", json.dumps(settings)])
        if routes.provider_of_sdk(_URL_VARIABLE) is None:
            raise CannotCapture("No provider in the config serves its calls to Anthropic's API.")
        return Launch()

    def _is_on(self, switch: str) -> bool:
        stated = (text_at(read(file), "env", switch) for file in _all_files(self.environment))
        return next(filter(None, stated), self.environment.get(switch, "")).lower() in ("1", "true", "yes", "on")

    def _check_cloud_is_captured(self, cloud: str, url_variable: str, routes: Routes) -> None:
        for file in _all_files(self.environment):
            if text_at(read(file), "env", url_variable):
                raise CannotCapture(f"{file} states {url_variable}, which wins over the environment.")
        if routes.provider_of_sdk(url_variable) is None:
            raise CannotCapture(f"No provider in the config serves its calls to {cloud}.")

    @staticmethod
    def shell_lines(urls: Mapping[Api, str], environment: Environment, *, signed_in: bool) -> Iterator[str]:
        url = urls["anthropic"]
        files = _all_files(environment)
        for file in files:
            # The gateway's key would go to that other host.
            if _url_in(file).rstrip("/") not in ("", url):
                raise CannotCapture(f"{file} states {_URL_VARIABLE}, which wins over the environment. Remove it.")
        yield shell.export(_URL_VARIABLE, url)
        yield shell.key_header("ANTHROPIC_CUSTOM_HEADERS", "\n", environment)
        if not signed_in and not any(text_at(read(file), "apiKeyHelper") for file in files):
            yield shell.made_up_keys("ANTHROPIC_API_KEY", unless_set="ANTHROPIC_AUTH_TOKEN")


def _all_files(environment: Environment) -> list[Path]:
    """An earlier one wins."""
    return [*_projects_files(environment), _users_file(environment)]


def _projects_files(environment: Environment) -> list[Path]:
    names = ("settings.local.json", "settings.json")
    files = (folder / ".claude" / name for folder in folders_upwards() for name in names)
    return [file for file in files if file != _users_file(environment)]


def _users_file(environment: Environment) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or home(environment) / ".claude") / "settings.json"


def _url_in(file: Path) -> str:
    return text_at(read(file), "env", _URL_VARIABLE)
