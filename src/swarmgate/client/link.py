"""The library's one way to its gates, whether they are in a gateway or in this process.

All of it runs on one event loop of the library's own. Threads and other loops hand work to that loop,
which is what lets the same guard serve both, and lets leases be renewed while their holder blocks.
"""

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.mesh_calls import MeshCall, MeshResult
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller
from swarmgate.dialects.bodies import Json

T = TypeVar("T")

# It takes an A2A 1.0 method, its params and its headers. It yields replies, each with a `result` or an `error`,
# or raises RpcError.
Handler = Callable[[str, Json, Mapping[str, str]], AsyncGenerator[Json]]


@dataclass(frozen=True)
class LocalAgent:
    """How an embedded mesh reaches a worker of this process: its handler, and the loop on which that must run."""

    handle: Handler
    loop: asyncio.AbstractEventLoop


class Gates(Protocol):
    """What the library needs from its gates. Each method may raise a SwarmgateError."""

    async def take(self, caller: Caller, request: LeaseRequest, api_key: str | None) -> tuple[Grant, TaskPressure]:
        """Wait for a lease. `api_key` is the provider key with which its holder will make the call."""

    async def renew(self, lease_id: str) -> None: ...

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None: ...

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure: ...

    async def cancel(self, task: str) -> None: ...

    async def score(self, request: ScoreRequest) -> None: ...

    def delegate(
        self, caller: Caller, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
    ) -> AsyncGenerator[MeshResult]:
        """The agent's results. Closing it early stops the agent's task.

        `blocked_loop` is an event loop that cannot run while the caller waits.
        """

    async def join(self, name: str, registration: Mapping[str, Any], address: str | LocalAgent) -> None:
        """Put a worker on the mesh, or renew it. Its address is a URL for a gateway, and else a LocalAgent."""

    async def leave(self, name: str) -> None: ...

    async def close(self) -> None: ...


@dataclass
class Link:
    """The gates that `connect` or `embed` chose, the event loop on which they are used, and the settings given."""

    gates: Gates
    loop: asyncio.AbstractEventLoop
    url: str = ""  # empty when the gates are in this process
    key: str = field(default="", repr=False)
    agent: str = ""
    fail_open: bool = False

    def is_on_own_loop(self) -> bool:
        """Whether the calling code runs on the library's loop."""
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False

    def start(self, work: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
        """Start the work on the library's loop, without waiting for it."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the work on the library's loop, and wait for it from any loop."""
        if self.is_on_own_loop():
            return await work
        return await asyncio.wrap_future(self.start(work))

    def run_sync(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the work on the library's loop, and block this thread until it is done."""
        future = self.start(work)
        try:
            return future.result()
        finally:
            future.cancel()  # On Ctrl-C, this takes a waiting call out of its queue.


class _Current:
    """Holds this process's link, so that every module sees it change."""

    link: Link | None = None


current = _Current()


def current_link() -> Link:
    if current.link is None:
        raise SwarmgateError("Call swarmgate.connect() or swarmgate.embed() first.")
    return current.link
