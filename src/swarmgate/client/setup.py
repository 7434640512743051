"""`connect`, `embed` and `disconnect`: choosing this process's gates, and starting the library's event loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from pathlib import Path

from swarmgate.client import instrument
from swarmgate.client.errors import SwarmgateError
from swarmgate.client.headers import escape_name
from swarmgate.client.link import Gates, Link, current

DEFAULT_URL = "http://127.0.0.1:4747"


def connect(url: str | None = None, *, key: str | None = None, agent: str = "", fail_open: bool = False) -> None:
    """Use a gateway: by default the one in SWARMGATE_URL, or else on this machine, with the key in SWARMGATE_KEY.

    Until `disconnect`, what an official SDK, httpx or aiohttp sends to that gateway carries the current task and
    the key. Nothing is added to requests for any other host. With `fail_open`, guards and leases go on
    ungated while the gateway cannot be reached; otherwise they raise GatewayUnreachable.
    """
    # This import is here so that `import swarmgate` does not load aiohttp.
    from swarmgate.client.remote import RemoteGates

    address = (url or os.environ.get("SWARMGATE_URL") or DEFAULT_URL).rstrip("/")
    secret = os.environ.get("SWARMGATE_KEY", "") if key is None else key
    if not address.startswith(("http://", "https://")):
        raise SwarmgateError(f"The gateway's URL must begin with http:// or https://, not {address!r}.")

    async def open_gates() -> Gates:
        return RemoteGates(address, secret)

    link = _open_link(open_gates)
    current.link = replace(link, url=address, key=secret, agent=escape_name(agent), fail_open=fail_open)
    instrument.install()


def embed(config: str | os.PathLike[str] | Mapping[str, object], *, agent: str = "") -> None:
    """Run the gates in this process, with no server, for guards, leases, fan-outs, workers and `delegate`.

    `config` is a file, or a mapping with the same keys. A mapping with neither `data_dir` nor `ledger.url` keeps no
    ledger.
    """
    # These imports are here so that `import swarmgate` does not load the runtime.
    from swarmgate import config as configs
    from swarmgate.assembly import Node
    from swarmgate.client.embedded import EmbeddedGates
    from swarmgate.runtime.keys.sharing import answer_as_taking_no_keys

    try:
        loaded = configs.from_mapping(config) if isinstance(config, Mapping) else configs.load(Path(config))
    except configs.ConfigError as error:
        raise SwarmgateError(str(error)) from None

    async def open_gates() -> Gates:
        keeps_ledger = not isinstance(config, Mapping) or "data_dir" in config or bool(loaded.ledger.url)
        node = Node(loaded, keeps_ledger=keeps_ledger, traces=False)
        answer_as_taking_no_keys(node.store)
        return EmbeddedGates(await node.__aenter__())

    current.link = replace(_open_link(open_gates), agent=escape_name(agent))


def disconnect() -> None:
    """Undo `connect` or `embed`, and the wrapping of HTTP clients. It happens by itself when the program exits."""
    instrument.uninstall()
    link = current.link
    current.link = None
    if link:
        link.run_sync(_close(link.gates))
        link.loop.call_soon_threadsafe(link.loop.stop)


def _open_link(open_gates: Callable[[], Coroutine[None, None, Gates]]) -> Link:
    disconnect()
    loop = asyncio.new_event_loop()

    def run_loop() -> None:
        loop.run_forever()
        loop.close()

    threading.Thread(target=run_loop, name="swarmgate", daemon=True).start()
    gates = asyncio.run_coroutine_threadsafe(open_gates(), loop).result()
    return Link(gates, loop)


async def _close(gates: Gates) -> None:
    await gates.close()
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.sleep(0)  # This lets the cancelled tasks end before the loop stops.


def _after_fork() -> None:
    """The library's thread is not in the child. A child of a connected process connects again by itself."""
    link = current.link
    current.link = None
    if link and link.url:
        _links_of_parents.append(link)
        connect(link.url, key=link.key, agent=link.agent, fail_open=link.fail_open)


# A child keeps these for good, because collecting one would close sockets that its parent still uses.
_links_of_parents: list[Link] = []
atexit.register(disconnect)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
