"""A worker's A2A 1.0 server."""

import asyncio
import logging
import secrets
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

from aiohttp import web

from swarmgate.client.tasks import task
from swarmgate.core.expiring import ExpiringMap
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, encode
from swarmgate.dialects.jsonrpc import RpcError

RUNS_KEPT = 1_000
RUN_KEPT_SECONDS = 86_400
BODY_BYTES_MAX = 32_000_000
POLL_GRACE_SECONDS = 5.0  # A draining worker stays this long after a job whose caller must poll for the answer.
_LATE_ARRIVAL_SECONDS = 0.2  # The gateway may have sent a job just before it learned that this worker drains.

log = logging.getLogger("swarmgate")

# A handler takes the text of a job and the keys of its context, and gives the answer.
JobHandler = Callable[[str, tuple[str, ...]], Awaitable[str]]


@dataclass
class _Run:
    """One job, running or finished. A2A calls it a task, and its caller may ask about it by its id."""

    id: str
    context_id: str
    work: "asyncio.Task[str]"
    told_to_stop: bool = False

    def as_a2a_task(self) -> Json:
        work = self.work
        ids = {"id": self.id, "contextId": self.context_id}
        if not work.done() or work.cancelled():
            stopped = work.done() or self.told_to_stop
            return ids | {"status": {"state": "TASK_STATE_CANCELED" if stopped else "TASK_STATE_WORKING"}}
        error = work.exception()
        if error:
            explanation = a2a.new_message(f"{type(error).__name__}: {error}", "ROLE_AGENT")
            return ids | {"status": {"state": "TASK_STATE_FAILED", "message": explanation}}
        artifact = {"artifactId": "answer", "parts": [{"text": work.result()}]}
        return ids | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}


class WorkerServer:
    """Listens for jobs, runs each with the handler, and remembers recent ones for callers that poll."""

    def __init__(self, name: str, skill: Json, handler: JobHandler, host: str, port: int, url: str | None) -> None:
        self._name = name
        self._skill = skill
        self._handler = handler
        self._listener = socket.create_server((host, port))
        own_host = socket.gethostname() if host in ("", "0.0.0.0") else host
        own_port = self._listener.getsockname()[1]
        self.url = url or f"http://{own_host}:{own_port}/"
        self._runs: ExpiringMap[str, _Run] = ExpiringMap(RUNS_KEPT, RUN_KEPT_SECONDS)
        self._unfinished: set[asyncio.Task[str]] = set()
        self._stay_until = 0.0

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=BODY_BYTES_MAX)
        app.add_routes([web.get("/.well-known/agent-card.json", self._serve_card), web.post("/", self._serve_rpc)])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def wait_until_idle(self) -> None:
        await asyncio.sleep(_LATE_ARRIVAL_SECONDS)
        while self._unfinished:
            await asyncio.wait(self._unfinished)
        await asyncio.sleep(self._stay_until - time.monotonic())

    async def _serve_card(self, request: web.Request) -> web.Response:
        card = a2a.card(self._name, self._skill["description"], "1", self.url, [self._skill], ("1.0",))
        return web.json_response(card)

    async def _serve_rpc(self, request: web.Request) -> web.StreamResponse:
        if "origin" in request.headers:
            raise web.HTTPForbidden(text="Web pages may not call a worker.")
        message = as_object(decode_or_none(await request.read()))
        request_id = message.get("id")
        method = message.get("method")
        params = as_object(message.get("params"))
        try:
            run = self._find_or_start_run(method, params, request.headers)
        except RpcError as error:
            return web.json_response(jsonrpc.error(request_id, error.code, str(error)))
        if method in (a2a.STREAM, a2a.SUBSCRIBE):
            return await _stream(request, request_id, run)
        if method == a2a.CANCEL:
            run.told_to_stop = run.work.cancel()
        elif method == a2a.SEND and not as_object(params.get("configuration")).get("returnImmediately"):
            try:
                await asyncio.wait([run.work])
            finally:
                run.work.cancel()  # A caller that leaves before it has the run's id can never ask for the answer.
        elif method == a2a.SEND:
            run.work.add_done_callback(self._stay_for_a_poll)
        result = {"task": run.as_a2a_task()} if method == a2a.SEND else run.as_a2a_task()
        return web.json_response(jsonrpc.envelope(request_id, {"result": result}))

    def _stay_for_a_poll(self, _: object) -> None:
        self._stay_until = time.monotonic() + POLL_GRACE_SECONDS

    def _find_or_start_run(self, method: object, params: Json, headers: Mapping[str, str]) -> _Run:
        message = as_object(params.get("message"))
        if method not in a2a.OLD_METHODS:
            raise RpcError(jsonrpc.NO_SUCH_METHOD, "Method not found")
        if method not in (a2a.SEND, a2a.STREAM):
            run = self._runs.get(str(params.get("id")), time.monotonic())
            if run:
                return run
            raise RpcError(a2a.TASK_NOT_FOUND, "Task not found")
        if message.get("taskId"):
            raise RpcError(jsonrpc.INVALID_PARAMS, "This worker's tasks take one message.")
        keys = tuple(unquote(key) for key in headers.get("x-swarmgate-context", "").split(",") if key)
        work = asyncio.create_task(self._run_job(a2a.text_of(message), keys, headers))
        self._unfinished.add(work)
        work.add_done_callback(self._unfinished.discard)
        run = _Run(uuid.uuid4().hex, str(message.get("contextId") or uuid.uuid4().hex), work)
        self._runs.put(run.id, run, time.monotonic())
        return run

    async def _run_job(self, text: str, context_keys: tuple[str, ...], headers: Mapping[str, str]) -> str:
        """Run it as a child of the task that delegated it, so that its calls keep that task's priority."""
        priority: Any = headers.get("x-swarmgate-priority")
        name = "/".join(filter(None, (headers.get("x-swarmgate-task"), secrets.token_hex(4))))
        with task(name, priority=priority, agent=self._name, speculative="x-swarmgate-speculative" in headers):
            try:
                return await self._handler(text, context_keys)
            except Exception:
                log.exception("%s failed a task", self._name)
                raise


async def _stream(request: web.Request, request_id: object, run: _Run) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)

    async def write(result: Json) -> None:
        await response.write(b"data: " + encode(jsonrpc.envelope(request_id, {"result": result})) + b"\n\n")

    ids = {"taskId": run.id, "contextId": run.context_id}
    was_done = run.work.done()
    await write({"task": run.as_a2a_task()})
    if not was_done:
        await asyncio.wait([run.work])
        for artifact in run.as_a2a_task().get("artifacts", ()):
            await write({"artifactUpdate": ids | {"artifact": artifact, "lastChunk": True}})
        await write({"statusUpdate": ids | {"status": run.as_a2a_task()["status"]}})
    return response
