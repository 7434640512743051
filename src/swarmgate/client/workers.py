"""`@worker`: a Python function as an agent on the mesh."""

import asyncio
import inspect
import logging
import secrets
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from swarmgate.client.delegating import gateway, wire_key
from swarmgate.client.errors import SwarmgateError
from swarmgate.client.link import current, link
from swarmgate.client.setup import connect

TTL_SECONDS = 15.0

log = logging.getLogger("swarmgate")


@dataclass(frozen=True)
class Job:
    text: str
    context: tuple[str, ...]  # keys of the documents that it needs


Function = Callable[[Job], Awaitable[str] | str]


class Worker:
    """What `@worker` makes of a function."""

    name: str

    def __init__(self, function: Function, skill: dict[str, Any], concurrency: int, name: str | None) -> None:
        self.name = name or f"{skill['id']}-{secrets.token_hex(3)}"
        self._function, self._skill, self._concurrency = function, skill, concurrency
        self._context: dict[str, Any] = {}
        self._changed: Callable[[], object] = lambda: None

    def report_context(self, *, used: float = 0, max: float | None = None, warm: Sequence[str] = ()) -> None:
        """Say how full the context is, and which keys are warm in it. At 85% full, the mesh sends no new task."""
        self._context = {"used": used, "max": max, "warm": [wire_key(key) for key in warm]}
        self._changed()

    def run(self, *, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        """Serve until SIGTERM or Ctrl-C, then drain.

        `url` is where the gateway reaches it, if that is not its own address.
        """

        async def main() -> None:
            serving = asyncio.create_task(self.serve(host=host, port=port, url=url))
            with suppress(NotImplementedError):  # Windows' loops take no signal handlers
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
            with suppress(asyncio.CancelledError):
                await serving

        asyncio.run(main())

    async def serve(self, *, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        """Serve until cancelled. Then it takes nothing new, finishes what it has, and leaves the mesh."""
        from swarmgate.client.worker_server import WorkerServer

        if current.link is None:
            connect()
        changed, loop = asyncio.Event(), asyncio.get_running_loop()
        self._changed = lambda: loop.call_soon_threadsafe(changed.set)
        async with WorkerServer(self.name, self._skill, self._work, host, port, url) as server:
            await self._register(server.url, draining=False)
            try:
                await self._keep_renewing(server.url, changed, draining=False)
            finally:
                renewing = asyncio.create_task(self._keep_renewing(server.url, changed, draining=True))
                try:
                    with suppress(SwarmgateError):
                        await self._register(server.url, draining=True)
                    await server.idle()
                finally:
                    renewing.cancel()
                    self._changed = lambda: None
                    with suppress(SwarmgateError):
                        await link().run(gateway().request("DELETE", f"/api/agents/{self.name}"))

    async def _work(self, job: Job) -> str:
        is_async = inspect.iscoroutinefunction(self._function)
        answer = self._function(job) if is_async else await asyncio.to_thread(self._function, job)
        return str(await answer if inspect.isawaitable(answer) else answer)

    async def _keep_renewing(self, url: str, changed: asyncio.Event, *, draining: bool) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TTL_SECONDS / 3):
                    await changed.wait()
            changed.clear()
            try:
                await self._register(url, draining=draining)
            except SwarmgateError as error:  # a gateway that restarts hears from us again in a moment
                log.warning("%s could not renew: %s", self.name, error)

    async def _register(self, url: str, *, draining: bool) -> None:
        body = {"url": url, "skills": [self._skill], "concurrency": self._concurrency, "context": self._context}
        body |= {"ttl_seconds": TTL_SECONDS, "draining": draining}
        await link().run(gateway().request("PUT", f"/api/agents/{self.name}", body))


def worker(
    description: str,
    *,
    skill: str | None = None,
    tags: Sequence[str] = (),
    examples: Sequence[str] = (),
    concurrency: int = 1,
    name: str | None = None,
) -> Callable[[Function], Worker]:
    """Turn a function, async or not, that takes a Job and returns text, into an agent with one skill.

    The skill's id is the function's name unless `skill` gives one. A few `examples` of tasks improve routing
    a lot. Calls that the function makes inherit the priority and the task of whoever delegated.
    """
    if not isinstance(description, str):
        raise TypeError('Say what the worker does: @swarmgate.worker("Reviews code for security flaws")')

    def decorate(function: Function) -> Worker:
        skill_id = skill or function.__name__.strip("_<>")
        about = {"description": description, "tags": list(tags), "examples": list(examples)}
        return Worker(function, {"id": skill_id, "name": skill_id, **about}, concurrency, name)

    return decorate
