"""`swarmgate run`."""

import os
from dataclasses import dataclass
from typing import Annotated

import typer
from msgspec.structs import replace

from swarmgate.cli.options import ConfigFile, load_config
from swarmgate.cli.output import fail
from swarmgate.cli.run_summary import RunSummary
from swarmgate.config import DEFAULT_FILE, Config
from swarmgate.core.priority import Priority

# These exit statuses are the ones that a shell would give.
_BAD_USAGE = 2
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127
_KILLED_BY_SIGNAL = 128  # plus the signal's number


@dataclass(frozen=True)
class _Sdk:
    """How environment variables point one vendor's SDK at a gateway."""

    url_variable: str
    key_variables: tuple[str, ...]
    apis: tuple[str, ...]  # the APIs that it can call, the most suitable first
    url_suffix: str = ""  # what follows the provider's name in its base URL


_SDKS = {
    "openai": _Sdk("OPENAI_BASE_URL", ("OPENAI_API_KEY",), ("openai", "compatible"), url_suffix="/v1"),
    "anthropic": _Sdk("ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), ("anthropic", "compatible")),
    "gemini": _Sdk("GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("gemini",)),
    "azure": _Sdk("AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), ("azure",)),
}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    config: ConfigFile = None,
    priority: Annotated[str | None, typer.Option(help="For the calls that declare none.")] = None,
) -> None:
    """Run a program behind a gateway of its own, and exit with the program's status."""
    from swarmgate.server import process

    settings = load_config(config)
    if config is None and not DEFAULT_FILE.exists():
        settings = _with_base_urls_from_environment(settings)
    priority_path = _priority_path(priority)

    def environment(gateway_url: str) -> dict[str, str]:
        return _program_environment(settings, gateway_url + priority_path)

    summary = RunSummary()
    program = process.run_program(settings, command, environment, summary.add)
    try:
        status = process.run(program)
    except FileNotFoundError as error:
        fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_FOUND)
    except PermissionError as error:
        fail(f"Cannot run {command[0]}: {error.strerror}", _NOT_EXECUTABLE)
    summary.print()
    if status < 0:  # Python reports a death by a signal as the negative of the signal's number.
        status = _KILLED_BY_SIGNAL + abs(status)
    raise typer.Exit(status)


def _priority_path(priority: str | None) -> str:
    """The start of a URL's path that gives its calls a priority, such as `/trivial`."""
    if priority is None:
        return ""
    try:
        return f"/{Priority.parse(priority)!s}"
    except ValueError as error:
        fail(f"--priority: {error}", _BAD_USAGE)


def _with_base_urls_from_environment(config: Config) -> Config:
    """A program that already had a base URL keeps its destination, or its key would go to the wrong host."""
    providers = {}
    for name, provider in config.providers.items():
        own_url = os.environ.get(_SDKS[name].url_variable, "").rstrip("/")
        providers[name] = replace(provider, base_url=own_url or provider.base_url)
    return replace(config, providers=providers)


def _program_environment(config: Config, url: str) -> dict[str, str]:
    """This process's environment, with each SDK pointed at a provider on the gateway at `url`."""
    environment = os.environ | {"SWARMGATE_URL": url}
    for sdk_name, sdk in _SDKS.items():
        provider_name = _provider_for(sdk_name, config)
        if provider_name is None:
            continue
        environment[sdk.url_variable] = f"{url}/{provider_name}{sdk.url_suffix}"
        provider = config.providers[provider_name]
        needs_callers_key = not provider.api_key and provider.api != "compatible"
        has_key = any(variable in environment for variable in sdk.key_variables)
        if not needs_callers_key and not has_key:
            environment[sdk.key_variables[0]] = "unused"  # An SDK refuses to start without a key.
    return environment


def _provider_for(sdk_name: str, config: Config) -> str | None:
    """Among the providers that an SDK can call, the one with the SDK's own name, or else the most suitable."""
    callable_providers = [
        name for api in _SDKS[sdk_name].apis for name, provider in config.providers.items() if provider.api == api
    ]
    if sdk_name in callable_providers:
        return sdk_name
    return next(iter(callable_providers), None)
