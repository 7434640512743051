"""The gateway as a process: its event loop, its signals, and the program that it may run beside itself."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from swarmgate.assembly import Node
from swarmgate.background import keep_running
from swarmgate.config import Config, ConfigError
from swarmgate.core.priority import Priority
from swarmgate.runtime.keys.withdrawal import withdraw_removed_keys
from swarmgate.server import memory
from swarmgate.server.api.node import note_refused_reload
from swarmgate.server.api.status import status_of
from swarmgate.server.gateway import Gateway
from swarmgate.telemetry.logs import log_call
from swarmgate.telemetry.modes import NOTHING_IS_ENFORCED
from swarmgate.telemetry.workers import Worker

T = TypeVar("T")

_SHARE_METRICS_SECONDS = 1.0
# While a thread works on a report, the event loop waits this long after each system call. The default is 5 ms.
_THREAD_SWITCH_SECONDS = 0.001

log = logging.getLogger(__name__)


@dataclass
class Options:
    """How `serve` runs, beyond what the config says."""

    read_config: Callable[[], Config]
    log_calls: bool = False
    worker: Worker | None = None  # Set if it is one of several processes under a supervisor.
    refused_config: ConfigError | None = None  # Why a worker that replaces another could not use the file as it is now.


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the fastest event loop that the platform has."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    # Each waiting call is a socket, and many systems start a process with room for only 1,024.
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        soft = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    memory.share_one_heap()
    return uvloop.run(main)


async def serve(config: Config, listener: socket.socket, options: Options) -> None:
    """Serve until SIGTERM or Ctrl-C. The first signal lets running calls finish, and a second stops at once."""
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        _on_signal(number, signals.put_nowait)
    async with (
        Node(config) as node,
        _sharing_metrics(node, options.worker),
        Gateway(node, listener, options.read_config) as gateway,
    ):
        if hasattr(signal, "SIGHUP"):
            _on_signal(signal.SIGHUP, lambda _: keep_running("Reloading", partial(_reload, node, gateway)))
        if options.worker:  # The supervisor passes the signal on, so that the other workers reload too.
            gateway.after_reload = lambda: os.kill(os.getppid(), signal.SIGHUP)
        if options.refused_config:
            withdraw_removed_keys(gateway.keys.keyring, options.refused_config)  # As the other workers have.
            note_refused_reload(node, options.refused_config)
        if options.log_calls:
            node.scheduler.observers.append(log_call)
        memory.tune_for_serving()
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        prefixes = [*config.providers, *(f"tools/{name}" for name, tool in config.tools.items() if tool.url)]
        log.info("Swarmgate is listening on %s, in front of %s", gateway.url, ", ".join(prefixes))
        if config.enforces:
            _log_descriptor_bound(node, gateway)
        else:
            log.warning(NOTHING_IS_ENFORCED)
        await signals.get()
        log.info("Draining: running calls have %g s to finish", node.config.drain_seconds)
        waits = [asyncio.create_task(gateway.drain()), asyncio.create_task(signals.get())]
        _, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in pending:
            wait.cancel()


@asynccontextmanager
async def _sharing_metrics(node: Node, worker: Worker | None) -> AsyncIterator[None]:
    """A scrape reaches one worker, which finds the others' samples where they have last left them."""
    if worker is None:
        yield
        return

    async def keep_sharing() -> None:
        while True:
            node.metrics.share_with_other_workers(status_of(node))
            await asyncio.sleep(_SHARE_METRICS_SECONDS)

    node.metrics.worker = worker
    sharing = keep_running("Sharing metrics with the other workers", keep_sharing)
    try:
        yield
    finally:
        sharing.cancel()
        node.metrics.share_with_other_workers(status_of(node))


def _log_descriptor_bound(node: Node, gateway: Gateway) -> None:
    bounds = [node.scheduler.open_calls.bound_for(priority) for priority in Priority]
    if min(bounds) < node.config.queue.max_tickets:
        log.info(
            "The limit of %d file descriptors bounds the queue: it is full at %d open calls for critical work, "
            "%d for standard and %d for trivial. Raise `ulimit -Hn` for more.",
            gateway.descriptors.limit,
            *bounds,
        )


async def _reload(node: Node, gateway: Gateway) -> None:
    try:
        await gateway.reload()
        log.info("The config was reloaded.")
    except ConfigError as error:
        note_refused_reload(node, error)


def _on_signal(number: int, action: Callable[[int], object]) -> None:
    with suppress(NotImplementedError):  # On Windows, Ctrl-C raises KeyboardInterrupt instead.
        asyncio.get_running_loop().add_signal_handler(number, action, number)
