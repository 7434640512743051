"""The library's one way to its gates, whether they are in a gateway or in this process.

All of it runs on one event loop of the library's own. Threads and other loops hand work to that loop,
which is what lets the same guard serve both, and lets leases be renewed while their holder blocks.
"""

import asyncio
import concurrent.futures
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from swarmgate.client.errors import SwarmgateError
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.record import Caller

T = TypeVar("T")


class Gates(Protocol):
    """Each method raises a SwarmgateError."""

    async def take(self, caller: Caller, ask: LeaseRequest) -> tuple[Grant, TaskPressure]: ...

    async def renew(self, lease_id: str) -> None: ...

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None: ...

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure: ...

    async def cancel(self, task: str) -> None: ...

    async def close(self) -> None: ...


@dataclass
class Link:
    gates: Gates
    loop: asyncio.AbstractEventLoop
    url: str = ""  # empty when the gates are in this process
    key: str = ""
    agent: str = ""
    fail_open: bool = False

    def start(self, work: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await (work if asyncio.get_running_loop() is self.loop else asyncio.wrap_future(self.start(work)))

    def run_sync(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.start(work)
        try:
            return future.result()
        finally:
            future.cancel()  # on Ctrl-C, a waiting ticket leaves with its caller


class _Current:
    link: Link | None = None


current = _Current()


def link() -> Link:
    if current.link is None:
        raise SwarmgateError("Call swarmgate.connect() or swarmgate.embed() first.")
    return current.link
