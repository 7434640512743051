"""`swarmgate run`."""

import os
from collections import Counter, defaultdict
from typing import Annotated

import typer
from msgspec.structs import replace

from swarmgate.cli.output import ConfigFile, console, fail, load_config, table_of
from swarmgate.config import DEFAULT_FILE, Config
from swarmgate.core.priority import Priority
from swarmgate.core.record import CallRecord

# For each SDK: its variables for the base URL and the key, what follows the provider's name, and the APIs it calls.
_SDKS = {
    "openai": ("OPENAI_BASE_URL", ("OPENAI_API_KEY",), "/v1", ("openai", "compatible")),
    "anthropic": ("ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "", ("anthropic", "compatible")),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "", ("gemini",)),
    "azure": ("AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), "", ("azure",)),
}


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    config: ConfigFile = None,
    priority: Annotated[str | None, typer.Option(help="For the calls that declare none.")] = None,
) -> None:
    """Run a program behind a gateway of its own, and exit with the program's status."""
    from swarmgate.server import process

    loaded = load_config(config)
    if config is None and not DEFAULT_FILE.exists():
        loaded = _with_base_urls_from_environment(loaded)
    try:
        prefix = "" if priority is None else f"/{Priority.parse(priority)!s}"
    except ValueError as error:
        fail(f"--priority: {error}", 2)
    summary = _Summary()
    program = process.run_program(loaded, command, lambda url: _environment(loaded, url + prefix), summary.add)
    try:
        status = process.run(program)
    except (FileNotFoundError, PermissionError) as error:
        fail(f"Cannot run {command[0]}: {error.strerror}", 127 if isinstance(error, FileNotFoundError) else 126)
    summary.print()
    raise typer.Exit(status if status >= 0 else 128 - status)


def _with_base_urls_from_environment(config: Config) -> Config:
    """A program that already had a base URL keeps its destination, or its key would go to the wrong host."""
    providers = {
        name: replace(provider, base_url=os.environ.get(_SDKS[name][0], "").rstrip("/") or provider.base_url)
        for name, provider in config.providers.items()
    }
    return replace(config, providers=providers)


def _environment(config: Config, url: str) -> dict[str, str]:
    environment = os.environ | {"SWARMGATE_URL": url}
    for sdk, (url_variable, key_variables, suffix, apis) in _SDKS.items():
        fitting = [name for api in apis for name, provider in config.providers.items() if provider.api == api]
        if fitting:
            name = sdk if sdk in fitting else fitting[0]
            environment[url_variable] = f"{url}/{name}{suffix}"
            needs_no_key = config.providers[name].api_key or config.providers[name].api == "compatible"
            if needs_no_key and not any(variable in environment for variable in key_variables):
                environment[key_variables[0]] = "unused"  # SDKs refuse to start without one
    return environment


class _Summary:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, Priority], Counter[str]] = defaultdict(Counter)

    def add(self, record: CallRecord) -> None:
        self._totals[record.asked, record.priority].update(
            calls=1,
            failed=int(record.outcome != "ok"),
            changed=int(bool(record.changed)),
            waited_ms=round(record.queued_seconds * 1000),
            tokens_in=record.usage.input,
            tokens_out=record.usage.output,
            microdollars=round((record.dollars or 0) * 1e6),
        )

    def print(self) -> None:
        rows = [_row(*key, self._totals[key]) for key in sorted(self._totals)]
        console(stderr=True).print(table_of(rows, "Swarmgate: no call came through the gateway."))


def _row(asked: str, priority: Priority, total: Counter[str]) -> dict[str, str]:
    return {
        "Swarmgate": asked,
        "Priority": str(priority),
        "Calls": f"{total['calls']:,}",
        "Failed": f"{total['failed']:,}",
        "Changed": f"{total['changed']:,}",
        "Mean wait": f"{total['waited_ms'] / total['calls'] / 1000:.2f} s",
        "Tokens in": f"{total['tokens_in']:,}",
        "Tokens out": f"{total['tokens_out']:,}",
        "Dollars": f"{total['microdollars'] / 1e6:.4f}",
    }
