"""`@worker`: a Python function as an agent on the mesh."""

import asyncio
import concurrent.futures
import contextvars
import re
import secrets
import signal
import threading
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, Self

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.headers import ContextKeys
from swarmgate.client.link import LocalAgent, current, current_link
from swarmgate.client.open_streams import close_streams_left
from swarmgate.client.setup import connect
from swarmgate.client.workers.context import ContextReport
from swarmgate.client.workers.inputs import media_ranges
from swarmgate.client.workers.jobs import Function, FunctionRunner, Job
from swarmgate.client.workers.membership import Membership
from swarmgate.client.workers.service import WorkerService
from swarmgate.dialects.bodies import Json

__all__ = ["Job", "Worker", "worker"]

_LOOPBACK = "127.0.0.1"
_NAME_STEM_LENGTH_MAX = 93  # With its random ending, a name has at most 100 characters.
_LEAVING_SECONDS_MAX = 2.0  # After Ctrl-C has ended a drain, the worker has this long to leave the mesh.


class Worker:
    """What `@worker` makes of a function: an agent that serves it, and keeps itself on the mesh.

    In `async with` or `with`, it has joined when the block begins, and drains when the block ends.
    A block that is left by an exception cancels the worker's jobs.
    """

    name: str

    def __init__(self, function: Function, skill: Json, concurrency: int, name: str | None) -> None:
        self.name = name or _default_name(skill["id"])
        self._runner = FunctionRunner(function, concurrency)
        self._skill = skill
        self._concurrency = concurrency
        self._context = ContextReport(self.name)
        self._membership: Membership | None = None
        self._async_block = AsyncExitStack()
        self._plain_block = ExitStack()

    def report_context(self, *, used: float = 0, max: float | None = None, warm: ContextKeys = ()) -> None:
        """Say how full the context is, and which keys are warm in it. At 85% full, the mesh sends no new task.

        A value that the mesh would refuse is mended, with a warning.
        """
        self._context.update(used, max, warm)
        if membership := self._membership:
            membership.renew_soon()

    def run(self, *, host: str = _LOOPBACK, port: int = 0, url: str | None = None) -> None:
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

    async def serve(self, *, host: str = _LOOPBACK, port: int = 0, url: str | None = None) -> None:
        """Serve until cancelled. Then it takes nothing new, finishes what it has, and leaves the mesh."""
        async with self._on_the_mesh(host, port, url):
            await asyncio.Event().wait()

    async def __aenter__(self) -> Self:
        service = await self._async_block.enter_async_context(self._on_the_mesh())
        self._async_block.push(lambda kind, error, traceback: service.cancel_all() if kind else None)
        return self

    async def __aexit__(self, *raised: Any) -> None:
        close_streams_left(self.name)
        await self._async_block.__aexit__(*raised)

    def __enter__(self) -> Self:
        self._plain_block.enter_context(self._on_a_loop_of_its_own())
        return self

    def __exit__(self, *raised: Any) -> None:
        close_streams_left(self.name)
        self._plain_block.__exit__(*raised)

    @asynccontextmanager
    async def _on_the_mesh(
        self, host: str = _LOOPBACK, port: int = 0, url: str | None = None
    ) -> AsyncIterator[WorkerService]:
        if self._membership:
            raise SwarmgateError(f"{self.name} is serving already.")
        if current.link is None:
            connect()
        service = WorkerService(self.name, self._runner, self._skill.get("inputModes", ()))
        membership = Membership(self.name, self._describe, LocalAgent(service.handle, asyncio.get_running_loop()))
        async with AsyncExitStack() as stack:
            self._membership = membership
            stack.callback(setattr, self, "_membership", None)
            if gateway_url := current_link().url:
                # This import is here so that `import swarmgate` does not load aiohttp.
                from swarmgate.client.workers.server import WorkerServer

                server = await stack.enter_async_context(
                    WorkerServer(self.name, self._skill, service.handle, host, port)
                )
                await membership.join([url] if url else await server.own_urls(gateway_url))
                server.url = membership.url
            else:
                await membership.join([""])
            stack.push_async_callback(membership.leave)
            try:
                yield service
            finally:
                await service.drain(membership.start_draining())

    @contextmanager
    def _on_a_loop_of_its_own(self) -> Iterator[None]:
        """The library's loop will not do, because a function that blocked it would stop every gate."""
        joined: concurrent.futures.Future[asyncio.Task[Any]] = concurrent.futures.Future()
        block_failed: concurrent.futures.Future[bool] = concurrent.futures.Future()
        has_left = threading.Event()  # Once Ctrl-C has interrupted a thread's `join`, another may not wait.

        async def serve() -> None:
            serving = asyncio.current_task()
            assert serving is not None
            try:
                async with self._on_the_mesh() as service:
                    joined.set_result(serving)
                    if await asyncio.shield(asyncio.wrap_future(block_failed)):
                        service.cancel_all()
            except BaseException as error:
                if not joined.done():
                    joined.set_exception(error)
                elif not isinstance(error, asyncio.CancelledError):
                    raise
            finally:
                has_left.set()

        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[asyncio.run, serve()], name=self.name, daemon=True)
        thread.start()
        failed = True
        try:
            joined.result()
            yield
            failed = False
        finally:
            try:
                block_failed.set_result(failed)
                has_left.wait()
                thread.join()
            except BaseException:
                if joined.done() and not has_left.is_set():
                    with suppress(RuntimeError):  # The loop may have closed just now.
                        joined.result().get_loop().call_soon_threadsafe(joined.result().cancel)
                    has_left.wait(_LEAVING_SECONDS_MAX)
                raise

    def _describe(self) -> Json:
        return {"skills": [self._skill], "concurrency": self._concurrency, "context": self._context.members}


def worker(
    description: str,
    *,
    skill: str | None = None,
    tags: Sequence[str] = (),
    examples: Sequence[str] = (),
    accepts: Sequence[str] = (),
    concurrency: int = 1,
    name: str | None = None,
) -> Callable[[Function], Worker]:
    """Turn a function that takes a Job, async or not, into an agent with one skill.

    It returns text, a File, a dict or a list, or a Reply. A generator yields them, and its caller gets each at once.
    The skill's id is the function's name unless `skill` gives one. A few `examples` of tasks improve routing
    a lot. `accepts` lists the media types that it takes besides text, such as `image/*`, if not all.
    Calls that the function makes inherit the priority and the task of whoever delegated.
    """
    if not isinstance(description, str):
        raise TypeError('Say what the worker does: @swarmgate.worker("Reviews code for security flaws")')
    details = {"description": description, "tags": _listed(tags), "examples": _listed(examples)}
    if accepts:
        details["inputModes"] = media_ranges(accepts)

    def decorate(function: Function) -> Worker:
        skill_id = skill or function.__name__.strip("_<>")
        return Worker(function, {"id": skill_id, "name": skill_id, **details}, concurrency, name)

    return decorate


def _default_name(skill_id: str) -> str:
    """A skill's id may be any text, while an agent's name is ASCII."""
    unaccented = unicodedata.normalize("NFKD", skill_id).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^\w.-]+", "-", unaccented).lstrip("._-")[:_NAME_STEM_LENGTH_MAX]
    return f"{stem or 'worker'}-{secrets.token_hex(3)}"


def _listed(values: Sequence[str]) -> list[str]:
    """One string is a list of one, and not of its letters."""
    return [values] if isinstance(values, str) and values else list(values)
