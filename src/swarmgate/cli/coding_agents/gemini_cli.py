"""Gemini CLI reads GOOGLE_GEMINI_BASE_URL, from the environment or else from a `.env` file.

With that variable set and no auth type selected, it picks a type that it then refuses as "Invalid auth method". So
GEMINI_CLI_AUTH_OVERRIDE selects the type that it would have picked without the variable.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from swarmgate.cli.coding_agents import shell
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch, Routes
from swarmgate.cli.coding_agents.settings_files import folders_upwards, home, parse_dotenv, read, text_at
from swarmgate.cli.destinations import CannotCapture, Destination, Environment
from swarmgate.config.schema import Api

_URL_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
_KEY_VARIABLE = "GEMINI_API_KEY"
_AUTH_VARIABLE = "GEMINI_CLI_AUTH_OVERRIDE"
_BY_API_KEY = "gemini-api-key"
_OTHER_AUTH_VARIABLES = (_AUTH_VARIABLE, "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


class GeminiCli(CodingAgent):
    """It needs a wrapper only if a `.env` file states a base URL, which the one for the SDK would hide."""

    title = "Gemini CLI"
    program = "gemini"
    apis = ("gemini",)
    usual_bypass = "Gemini CLI bypasses the gateway if it is signed in with Google. Select an API key with `/auth`."

    def read_destinations(self) -> list[Destination]:
        if self.environment.get(_URL_VARIABLE):
            return []
        file, url = self._from_dotenv(_URL_VARIABLE)
        return [Destination.of("gemini", str(file), url)] if url and file in self._users_dotenv_files() else []

    def hosts(self) -> list[str]:
        url = self._from_dotenv(_URL_VARIABLE)[1]
        return [url] if url and not self.environment.get(_URL_VARIABLE) else []

    def launch(self, routes: Routes) -> Launch:
        launch = Launch()
        file, url = self._from_dotenv(_URL_VARIABLE)
        if url and not self.environment.get(_URL_VARIABLE):
            try:
                if not self.destinations:
                    # Whether a project's file is trusted is for Gemini CLI to decide, so it is not acted on here.
                    raise CannotCapture(f"{file} states {_URL_VARIABLE}. Export it, to have its calls captured.")
                launch.wrapper = ["env", f"{_URL_VARIABLE}={routes.url_to(self.destinations[0])}"]
            except CannotCapture as reason:
                return Launch(wrapper=["env", "-u", _URL_VARIABLE], left_alone=str(reason))
        elif routes.provider_of_sdk(_URL_VARIABLE) is None:
            raise CannotCapture("No provider in the config serves its calls to Gemini's API.")
        variables = {**self.environment, **routes.of_sdks.made_up_keys}
        has_key = variables.get(_KEY_VARIABLE) or self._from_dotenv(_KEY_VARIABLE)[1]
        if has_key and not self._has_auth_type():
            launch.variables[_AUTH_VARIABLE] = _BY_API_KEY
        return launch

    def _folder(self) -> Path:
        return Path(self.environment.get("GEMINI_CLI_HOME") or home(self.environment)) / ".gemini"

    def _has_auth_type(self) -> bool:
        if any(self.environment.get(variable, "") not in ("", "false") for variable in _OTHER_AUTH_VARIABLES):
            return True
        return bool(text_at(read(self._folder() / "settings.json"), "security", "auth", "selectedType"))

    def _users_dotenv_files(self) -> list[Path]:
        return [self._folder() / ".env", self._folder().parent / ".env"]

    def _from_dotenv(self, variable: str) -> tuple[Path | None, str]:
        """Gemini CLI loads only the nearest file."""
        nearby = [folder / name for folder in folders_upwards() for name in (".gemini/.env", ".env")]
        file = next(
            (file for file in (*nearby, *self._users_dotenv_files()) if os.access(file, os.R_OK) and file.is_file()),
            None,
        )
        return file, text_at(read(file, parse_dotenv), variable) if file else ""

    @staticmethod
    def shell_lines(urls: Mapping[Api, str], environment: Environment, *, signed_in: bool) -> Iterator[str]:
        yield shell.export(_URL_VARIABLE, urls["gemini"])
        yield "# A sign-in with Google would bypass the gateway."
        yield shell.export(_AUTH_VARIABLE, _BY_API_KEY)
        yield shell.key_header("GEMINI_CLI_CUSTOM_HEADERS", ", ", environment)
        if not signed_in and not GeminiCli(environment)._from_dotenv(_KEY_VARIABLE)[1]:
            yield shell.made_up_keys(_KEY_VARIABLE)
