"""`swarmgate serve` and `swarmgate run`."""

import os
from collections import defaultdict
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer
from msgspec.structs import replace

from swarmgate.cli.output import ConfigFile, console, fail, load_config, table
from swarmgate.config import DEFAULT_FILE, Config, ConfigError, load
from swarmgate.core.priority import Priority
from swarmgate.core.record import Record

# For each SDK: its variables for the base URL and the key, what follows the provider's name, and the APIs it calls.
_SDKS = {
    "openai": ("OPENAI_BASE_URL", ("OPENAI_API_KEY",), "/v1", ("openai", "compatible")),
    "anthropic": ("ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "", ("anthropic", "compatible")),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "", ("gemini",)),
    "azure": ("AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), "", ("azure",)),
}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def serve(
    config: ConfigFile = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 4747,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes. More than one needs a `store`.")] = 1,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Listen beyond loopback although no keys are configured.")
    ] = False,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False)] = LogFormat.TEXT,
    log_calls: Annotated[bool, typer.Option("--log-calls", help="Log a line for each call.")] = False,
) -> None:
    """Run the gateway."""
    from swarmgate.server import process
    from swarmgate.server.gateway import listen
    from swarmgate.server.supervisor import supervise
    from swarmgate.server.trust import is_loopback
    from swarmgate.telemetry import logs

    def read_config() -> Config:
        read = load(config)
        if not (read.keys or no_auth or is_loopback(host)):
            cause = f"Anyone who can reach {host} could spend this gateway's provider keys."
            raise ConfigError([f"{cause} Add `keys` to the config, or pass --no-auth."])
        if workers > 1 and not read.store:
            raise ConfigError(["Workers share their limits through a store. Add `store: redis://...` to the config."])
        return read

    try:
        loaded = read_config()
    except ConfigError as error:
        fail(str(error))
    try:
        listener = listen(host, port)
    except OSError as error:
        fail(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --host or --port.")
    logs.set_up(as_json=log_format is LogFormat.JSON)
    options = process.Options(read_config, log_calls, is_worker=workers > 1)

    def work() -> None:
        current = loaded
        if workers > 1:  # one that replaces a dead worker must not bring back an older config
            with suppress(ConfigError):
                current = read_config()
        process.run(process.serve(current, listener, options))

    if workers == 1:
        work()
    else:
        supervise(workers, work)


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
    try:
        status = process.run(
            process.run_program(loaded, command, lambda url: _environment(loaded, url + prefix), summary.add)
        )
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
        self._totals: dict[tuple[str, Priority], list[float]] = defaultdict(lambda: [0.0] * 7)

    def add(self, record: Record) -> None:
        figures = (
            1,
            record.outcome != "ok",
            bool(record.changed),
            record.queued_seconds,
            record.usage.input,
            record.usage.output,
            record.dollars or 0,
        )
        totals = self._totals[record.asked, record.priority]
        totals[:] = [total + figure for total, figure in zip(totals, figures, strict=True)]

    def print(self) -> None:
        rows = [
            (
                asked,
                str(priority),
                f"{calls:,.0f}",
                f"{failed:,.0f}",
                f"{changed:,.0f}",
                f"{waited / calls:.2f} s",
                f"{tokens_in:,.0f}",
                f"{tokens_out:,.0f}",
                f"{dollars:.4f}",
            )
            for (asked, priority), (calls, failed, changed, waited, tokens_in, tokens_out, dollars) in sorted(
                self._totals.items()
            )
        ]
        headings = (
            "Swarmgate",
            "Priority",
            "Calls",
            "Failed",
            "Changed",
            "Mean wait",
            "Tokens in",
            "Tokens out",
            "Dollars",
        )
        console(stderr=True).print(
            table(headings, rows, text_columns=(0, 1)) if rows else "Swarmgate: no call came through the gateway."
        )
