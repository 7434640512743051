"""opencode takes settings from OPENCODE_CONFIG_CONTENT, and they win over those in its files."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from swarmgate.cli.coding_agents import shell
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch, Routes
from swarmgate.cli.coding_agents.settings_files import (
    Settings,
    folders_upwards,
    home,
    merged,
    parse_json,
    read,
    text_at,
)
from swarmgate.cli.destinations import CannotCapture, Destination, Environment
from swarmgate.config.schema import Api

_CONTENT_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")


class _Provider(NamedTuple):
    """One of opencode's own providers."""

    name: str
    version: str  # Its base URL ends in this.
    key_variable: str
    sdks_variable: str  # The base URL of the vendor's SDK, which it follows if it has none of its own.


_PROVIDERS: dict[Api, _Provider] = {
    "anthropic": _Provider("anthropic", "/v1", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": _Provider("openai", "/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "gemini": _Provider("google", "/v1beta", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
}


class Opencode(CodingAgent):
    """Its providers for Anthropic, OpenAI and Google are captured."""

    title = "opencode"
    program = "opencode"
    apis = tuple(_PROVIDERS)
    usual_bypass = (
        "opencode bypasses the gateway unless its model is one of anthropic/, openai/ or google/, with an API key, "
        "and the config has a provider for it. Choose the model with `--model`."
    )

    def read_destinations(self) -> list[Destination]:
        layers = [(str(file), read(file)) for file in self._files()]
        layers.append((_CONTENT_VARIABLE, _content_of(self.environment)))
        destinations = {}
        for source, settings in layers:
            for api, provider in _PROVIDERS.items():
                section = ("provider", provider.name)
                stated = text_at(settings, *section, "options", "baseURL") or text_at(settings, *section, "api")
                url = re.sub(r"\{env:(\w+)\}", lambda match: self.environment.get(match[1], ""), stated)
                if url:
                    destinations[api] = Destination.of(api, source, url)
        return list(destinations.values())

    def launch(self, routes: Routes) -> Launch:
        launch = Launch()
        options: dict[Api, Settings] = {}
        for destination in self.destinations:
            try:
                options[destination.api] = {"baseURL": routes.url_to(destination)}
            except CannotCapture as reason:
                launch.left_alone = str(reason)
        stated_apis = {destination.api for destination in self.destinations}
        for api, provider in _PROVIDERS.items():
            name = routes.provider_of_sdk(provider.sdks_variable)
            if api in stated_apis or name is None or routes.config.providers[name].api == "vertex":
                continue
            options[api] = {"baseURL": routes.url_of(name, provider.version)}
            if routes.config.providers[name].has_credential and provider.key_variable not in self.environment:
                launch.variables[provider.key_variable] = "unused"
        launch.variables[_CONTENT_VARIABLE] = json.dumps(merged(_content_of(self.environment), _settings(options)))
        return launch

    def _files(self) -> list[Path]:
        """In the order in which opencode reads them: a later one wins."""
        users = Path(self.environment.get("XDG_CONFIG_HOME") or home(self.environment) / ".config") / "opencode"
        files = [users / name for name in ("config.json", *_FILE_NAMES)]
        if named_file := self.environment.get("OPENCODE_CONFIG"):
            files.append(Path(named_file))
        project = [] if self.environment.get("OPENCODE_DISABLE_PROJECT_CONFIG") else list(_project_folders())
        folders = [*reversed(project), *(folder / ".opencode" for folder in (*project, home(self.environment)))]
        if named_folder := self.environment.get("OPENCODE_CONFIG_DIR"):
            folders.append(Path(named_folder))
        return files + [folder / name for folder in folders for name in _FILE_NAMES]

    @staticmethod
    def shell_lines(urls: Mapping[Api, str], environment: Environment, *, signed_in: bool) -> Iterator[str]:
        headers = {shell.KEY_HEADER: "{env:SWARMGATE_KEY}"}
        options = {api: {"baseURL": url + _PROVIDERS[api].version, "headers": headers} for api, url in urls.items()}
        content = json.dumps(_settings(options))
        if environment.get(_CONTENT_VARIABLE):
            yield "# The settings that it already has may hold keys, so they are merged in without being shown."
            program = f"from {__name__} import print_merged; print_merged()"
            merge = shlex.join([sys.executable, "-P", "-c", program, content])
            yield f'{_CONTENT_VARIABLE}="$({merge})"; export {_CONTENT_VARIABLE}'
        else:
            yield shell.export(_CONTENT_VARIABLE, content)
        if not signed_in:
            # It picks its default model by the keys that it finds, so a user who has one key is given no others.
            yield shell.made_up_keys(*(_PROVIDERS[api].key_variable for api in urls))


def print_merged() -> None:
    """Prints the environment's settings with those of the first argument. The lines of `swarmgate env` call it."""
    try:
        print(json.dumps(merged(_content_of(os.environ), json.loads(sys.argv[1]))))
    except CannotCapture as reason:
        print(os.environ[_CONTENT_VARIABLE])
        sys.exit(f"Swarmgate: {reason}")


def _project_folders() -> Iterator[Path]:
    for folder in folders_upwards():
        yield folder
        if os.access(folder / ".git", os.F_OK):
            return


def _content_of(environment: Environment) -> Settings:
    try:
        content = parse_json(environment.get(_CONTENT_VARIABLE, ""))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise CannotCapture(f"{_CONTENT_VARIABLE} is not a JSON object, so nothing can be added to it.")
    return content


def _settings(options: Mapping[Api, Settings]) -> Settings:
    return {"provider": {_PROVIDERS[api].name: {"options": each} for api, each in options.items()}}
