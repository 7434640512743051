"""`swarmgate serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from swarmgate.cli.options import ConfigFile
from swarmgate.cli.output import fail
from swarmgate.config import Config, ConfigError, load


class LogFormat(StrEnum):
    """How each line of the log is written."""

    TEXT = "text"
    JSON = "json"


def serve(
    config: ConfigFile = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 4747,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes. More than one needs a `store`.")] = 1,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Listen beyond loopback without any keys.")] = False,
    log_format: Annotated[LogFormat, typer.Option(case_sensitive=False)] = LogFormat.TEXT,
    log_calls: Annotated[bool, typer.Option("--log-calls", help="Log a line for each call.")] = False,
) -> None:
    """Run the gateway."""
    from swarmgate.server import process
    from swarmgate.server.gateway import listen
    from swarmgate.server.supervisor import supervise
    from swarmgate.telemetry import logs
    from swarmgate.telemetry.workers import Seat, Worker
    from swarmgate.transport.addresses import is_loopback

    def read_config() -> Config:
        """Reads the file, at the start and on each reload, and refuses a config that does not suit the flags."""
        settings = load(config)
        if not (settings.keys or no_auth or is_loopback(host)):
            cause = f"Anyone who can reach {host} could spend this gateway's provider keys."
            raise ConfigError([f"{cause} Add `keys` to the config, or pass --no-auth."])
        if workers > 1 and not settings.store:
            raise ConfigError(["Workers share their limits through a store. Add `store: redis://...` to the config."])
        return settings

    try:
        settings_at_start = read_config()
    except ConfigError as error:
        fail(str(error))
    try:
        listener = listen(host, port)
    except OSError as error:
        fail(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --host or --port.")
    logs.set_up(as_json=log_format is LogFormat.JSON)
    if workers == 1:
        process.run(process.serve(settings_at_start, listener, process.Options(read_config, log_calls)))
        return
    seats = [Seat() for _ in range(workers)]

    def run_worker(number: int) -> None:
        options = process.Options(read_config, log_calls, Worker(seats, number))
        try:
            # This worker may replace one that died after a reload, and must not bring back the older config.
            settings = read_config()
        except ConfigError as error:
            settings = settings_at_start
            options.refused_config = error
        process.run(process.serve(settings, listener, options))

    supervise(workers, run_worker)
