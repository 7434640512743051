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

from swarmgate.client.delegating import remote_gates
from swarmgate.client.errors import SwarmgateError
from swarmgate.client.headers import escape_context_key
from swarmgate.client.link import current, current_link
from swarmgate.client.setup import connect

TTL_SECONDS = 15.0  # A worker renews its registration, so this is how long a dead one stays on the mesh.

log = logging.getLogger("swarmgate")


@dataclass(frozen=True)
class Job:
    """What a worker's function is asked to do."""

    text: str
    context: tuple[str, ...]  # keys of the documents that it needs


Function = Callable[[Job], Awaitable[str] | str]


class Worker:
    """What `@worker` makes of a function: an agent that serves it, and keeps itself registered with the gateway."""

    name: str

    def __init__(self, function: Function, skill: dict[str, Any], concurrency: int, name: str | None) -> None:
        self.name = name or f"{skill['id']}-{secrets.token_hex(3)}"
        self._function = function
        self._skill = skill
        self._concurrency = concurrency
        self._context: dict[str, Any] = {}
        self._renew_soon: Callable[[], object] = lambda: None

    def report_context(self, *, used: float = 0, max: float | None = None, warm: Sequence[str] = ()) -> None:
        """Say how full the context is, and which keys are warm in it. At 85% full, the mesh sends no new task."""
        self._context = {"used": used, "max": max, "warm": [escape_context_key(key) for key in warm]}
        self._renew_soon()

    def run(self, *, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        """Serve until SIGTERM or Ctrl-C, then drain.

        `url` is where the gateway reaches it, if that is not its own address.
        """

        async def main() -> None:
            serving = asyncio.create_task(self.serve(host=host, port=port, url=url))
            with suppress(NotImplementedError):  # Event loops on Windows take no signal handlers.
                for signal_number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(signal_number, serving.cancel)
            with suppress(asyncio.CancelledError):
                await serving

        asyncio.run(main())

    async def serve(self, *, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        """Serve until cancelled. Then it takes nothing new, finishes what it has, and leaves the mesh."""
        # This import is here so that `import swarmgate` does not load aiohttp.
        from swarmgate.client.worker_server import WorkerServer

        if current.link is None:
            connect()
        loop = asyncio.get_running_loop()
        context_changed = asyncio.Event()
        self._renew_soon = lambda: loop.call_soon_threadsafe(context_changed.set)
        async with WorkerServer(self.name, self._skill, self._call_function, host, port, url) as server:
            await self._register(server.url, draining=False)
            try:
                await self._keep_renewing(server.url, context_changed, draining=False)
            finally:
                renewing = asyncio.create_task(self._keep_renewing(server.url, context_changed, draining=True))
                try:
                    with suppress(SwarmgateError):
                        await self._register(server.url, draining=True)
                    await server.wait_until_idle()
                finally:
                    renewing.cancel()
                    self._renew_soon = lambda: None
                    with suppress(SwarmgateError):
                        await current_link().run(remote_gates().request("DELETE", f"/api/agents/{self.name}"))

    async def _call_function(self, text: str, context_keys: tuple[str, ...]) -> str:
        job = Job(text, context_keys)
        is_async = inspect.iscoroutinefunction(self._function)
        answer = self._function(job) if is_async else await asyncio.to_thread(self._function, job)
        return str(await answer if inspect.isawaitable(answer) else answer)

    async def _keep_renewing(self, url: str, context_changed: asyncio.Event, *, draining: bool) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TTL_SECONDS / 3):
                    await context_changed.wait()
            context_changed.clear()
            try:
                await self._register(url, draining=draining)
            except SwarmgateError as error:  # The gateway may be restarting, and the next renewal will reach it.
                log.warning("%s could not renew: %s", self.name, error)

    async def _register(self, url: str, *, draining: bool) -> None:
        body = {
            "url": url,
            "skills": [self._skill],
            "concurrency": self._concurrency,
            "context": self._context,
            "ttl_seconds": TTL_SECONDS,
            "draining": draining,
        }
        await current_link().run(remote_gates().request("PUT", f"/api/agents/{self.name}", body))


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
        details = {"description": description, "tags": list(tags), "examples": list(examples)}
        return Worker(function, {"id": skill_id, "name": skill_id, **details}, concurrency, name)

    return decorate
