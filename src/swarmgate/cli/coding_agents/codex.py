"""Codex reads no base URL from the environment. It takes one from its config, or from `-c` on its command line."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from swarmgate.cli.coding_agents import shell
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch, Routes
from swarmgate.cli.coding_agents.settings_files import home, merged, read, read_toml, text_at
from swarmgate.cli.destinations import CannotCapture, Destination, Environment, providers_for, would_leak_key
from swarmgate.config.defaults import HOSTED_BASE_URLS
from swarmgate.config.schema import Api

_KEY_VARIABLE = "CODEX_API_KEY"  # Codex does not read OPENAI_API_KEY.
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_SYSTEM_CONFIG = Path("/etc/codex/config.toml")


class Codex(CodingAgent):
    """A shim adds `-c` for the base URL of the model provider that its config selects."""

    title = "Codex"
    program = "codex"
    apis = ("openai",)
    usual_bypass = "Codex bypasses the gateway if `-c`, `--profile` or `--oss` selects another base URL or provider."

    _url_keys: tuple[str, ...]  # Where its config has, or would have, the base URL.
    _has_own_url: bool

    def read_destinations(self) -> list[Destination]:
        folder = Path(self.environment.get("CODEX_HOME") or home(self.environment) / ".codex")
        file = folder / "config.toml"
        settings = merged(read_toml(_SYSTEM_CONFIG), read_toml(file))
        provider = text_at(settings, "model_provider") or "openai"
        self._url_keys = ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")
        url = text_at(settings, *self._url_keys)
        self._has_own_url = bool(url)
        if provider != "openai" and not (url and re.fullmatch(r"[\w-]+", provider)):
            raise CannotCapture(f"{file} selects a model provider whose base URL cannot be replaced.")
        for profile in sorted(folder.glob("*.config.toml")):
            # Our `-c` would win over the profile, and send the profile's key to another host.
            if text_at(read_toml(profile), *self._url_keys) not in ("", url):
                raise CannotCapture(f"The profile {profile} states another base URL. Give it a model provider.")
        if url:
            return [Destination.of("openai", str(file), url)]
        if not self.environment.get(_KEY_VARIABLE) and _is_signed_in_with_chatgpt(folder):
            return [Destination.of("openai", f"its sign-in with ChatGPT, {_CHATGPT_URL}", _CHATGPT_URL)]
        return [Destination.of("openai", "its defaults", HOSTED_BASE_URLS["openai"])]

    def launch(self, routes: Routes) -> Launch:
        (destination,) = self.destinations
        if self._has_own_url:
            return Launch(arguments=self._arguments(routes.url_to(destination)))
        names = providers_for(("openai", "compatible"), routes.config)
        if not names:
            raise CannotCapture("No provider in the config serves its calls to OpenAI's API.")
        name = destination.provider_among(names, routes.config) or names[0]
        if would_leak_key(routes.config.providers[name], destination):
            raise destination.not_in_config()
        return Launch(arguments=self._arguments(routes.url_of(name, destination.suffix)))

    def _arguments(self, url: str) -> list[str]:
        return ["-c", f"{'.'.join(self._url_keys)}={_toml_text(url)}"]

    @staticmethod
    def shell_lines(urls: Mapping[Api, str], environment: Environment, *, signed_in: bool) -> Iterator[str]:
        # Only a model provider of our own can add a header. It also spares Codex its try at a WebSocket.
        fields = (
            'name = "Swarmgate"',
            f"base_url = {_toml_text(urls['openai'] + '/v1')}",
            "requires_openai_auth = true" if signed_in else f'env_key = "{_KEY_VARIABLE}"',
            f'env_http_headers = {{{shell.KEY_HEADER} = "SWARMGATE_KEY"}}',
        )
        settings = ('model_provider = "swarmgate"', f"model_providers.swarmgate = {{{', '.join(fields)}}}")
        if not signed_in:
            yield shell.made_up_keys(_KEY_VARIABLE)
        arguments = shlex.join(part for setting in settings for part in ("-c", setting))
        yield "# Codex reads no base URL from the environment, so a script at the front of PATH adds it."
        yield "SWARMGATE_CODEX=${SWARMGATE_CODEX-$(command -v codex || :)}; export SWARMGATE_CODEX"
        yield "swarmgate_folder=$(mktemp -d)"
        script = shlex.join(["#!/bin/sh", f'exec "${{SWARMGATE_CODEX:?Codex is not installed}}" {arguments} "$@"'])
        yield f"printf '%s\\n' {script} >\"$swarmgate_folder/codex\""
        yield 'chmod +x "$swarmgate_folder/codex"'
        yield 'export PATH="$swarmgate_folder:$PATH"'


def _is_signed_in_with_chatgpt(folder: Path) -> bool:
    sign_in = read(folder / "auth.json")
    if mode := text_at(sign_in, "auth_mode"):
        return mode.startswith("chatgpt")
    return bool(sign_in.get("tokens")) and not sign_in.get("OPENAI_API_KEY")


def _toml_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
