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
from swarmgate.client.workers import Job
from swarmgate.core.expiring import ExpiringMap
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, encode, loose, obj
from swarmgate.dialects.jsonrpc import RpcError

TASKS_KEPT = 1_000
BODY_BYTES_MAX = 32_000_000
POLL_GRACE_SECONDS = 5.0  # for which a draining worker keeps an answer that its caller must poll for
_LATE_ARRIVAL_SECONDS = 0.2  # for a task that the gateway had already sent when it heard that we drain

log = logging.getLogger("swarmgate")


@dataclass
class _Run:
    id: str
    context_id: str
    work: "asyncio.Task[str]"
    told_to_stop: bool = False

    def snapshot(self) -> Json:
        work, described = self.work, {"id": self.id, "contextId": self.context_id}
        if not work.done() or work.cancelled():
            stopped = work.done() or self.told_to_stop
            return described | {"status": {"state": "TASK_STATE_CANCELED" if stopped else "TASK_STATE_WORKING"}}
        if error := work.exception():
            said = a2a.new_message(f"{type(error).__name__}: {error}", "ROLE_AGENT")
            return described | {"status": {"state": "TASK_STATE_FAILED", "message": said}}
        artifact = {"artifactId": "answer", "parts": [{"text": work.result()}]}
        return described | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}


class WorkerServer:
    def __init__(
        self, name: str, skill: Json, work: Callable[[Job], Awaitable[str]], host: str, port: int, url: str | None
    ) -> None:
        self._name, self._skill, self._work = name, skill, work
        self._listener = socket.create_server((host, port))
        own_name = socket.gethostname() if host in ("", "0.0.0.0") else host
        self.url = url or f"http://{own_name}:{self._listener.getsockname()[1]}/"
        self._runs: ExpiringMap[str, _Run] = ExpiringMap(TASKS_KEPT, 86_400)
        self._open: set[asyncio.Task[str]] = set()
        self._stay_until = 0.0

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=BODY_BYTES_MAX)
        app.add_routes([web.get("/.well-known/agent-card.json", self._card), web.post("/", self._rpc)])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def idle(self) -> None:
        await asyncio.sleep(_LATE_ARRIVAL_SECONDS)
        while self._open:
            await asyncio.wait(self._open)
        await asyncio.sleep(self._stay_until - time.monotonic())

    async def _card(self, request: web.Request) -> web.Response:
        card = a2a.card(self._name, self._skill["description"], "1", self.url, [self._skill], ("1.0",))
        return web.json_response(card)

    async def _rpc(self, request: web.Request) -> web.StreamResponse:
        if "origin" in request.headers:
            raise web.HTTPForbidden(text="Web pages may not call a worker.")
        message = obj(loose(await request.read()))
        request_id, method, params = message.get("id"), message.get("method"), obj(message.get("params"))
        try:
            run = self._run_for(method, params, request.headers)
        except RpcError as error:
            return web.json_response(jsonrpc.error(request_id, error.code, str(error)))
        if method in (a2a.STREAM, a2a.SUBSCRIBE):
            return await _stream(request, request_id, run)
        if method == a2a.CANCEL:
            run.told_to_stop = run.work.cancel()
        elif method == a2a.SEND and not obj(params.get("configuration")).get("returnImmediately"):
            try:
                await asyncio.wait([run.work])
            finally:
                run.work.cancel()  # a caller that leaves before it has the task's id can never ask for the answer
        elif method == a2a.SEND:
            run.work.add_done_callback(self._stay_for_a_poll)
        result = {"task": run.snapshot()} if method == a2a.SEND else run.snapshot()
        return web.json_response(jsonrpc.envelope(request_id, {"result": result}))

    def _stay_for_a_poll(self, _: object) -> None:
        self._stay_until = time.monotonic() + POLL_GRACE_SECONDS

    def _run_for(self, method: object, params: Json, headers: Mapping[str, str]) -> _Run:
        message = obj(params.get("message"))
        if method not in a2a.OLD_METHODS:
            raise RpcError(jsonrpc.NO_SUCH_METHOD, "Method not found")
        if method not in (a2a.SEND, a2a.STREAM):
            if run := self._runs.get(str(params.get("id")), time.monotonic()):
                return run
            raise RpcError(a2a.TASK_NOT_FOUND, "Task not found")
        if message.get("taskId"):
            raise RpcError(jsonrpc.INVALID_PARAMS, "This worker's tasks take one message.")
        keys = tuple(unquote(key) for key in headers.get("x-swarmgate-context", "").split(",") if key)
        work = asyncio.create_task(self._do(Job(a2a.text_of(message), keys), headers))
        self._open.add(work)
        work.add_done_callback(self._open.discard)
        run = _Run(uuid.uuid4().hex, str(message.get("contextId") or uuid.uuid4().hex), work)
        self._runs.put(run.id, run, time.monotonic())
        return run

    async def _do(self, job: Job, headers: Mapping[str, str]) -> str:
        priority: Any = headers.get("x-swarmgate-priority")
        name = "/".join(filter(None, (headers.get("x-swarmgate-task"), secrets.token_hex(4))))
        with task(name, priority=priority, agent=self._name, speculative="x-swarmgate-speculative" in headers):
            try:
                return await self._work(job)
            except Exception:
                log.exception("%s failed a task", self._name)
                raise


async def _stream(request: web.Request, request_id: object, run: _Run) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)

    async def write(result: Json) -> None:
        await response.write(b"data: " + encode(jsonrpc.envelope(request_id, {"result": result})) + b"\n\n")

    was_done, ids = run.work.done(), {"taskId": run.id, "contextId": run.context_id}
    await write({"task": run.snapshot()})
    if not was_done:
        await asyncio.wait([run.work])
        for artifact in run.snapshot().get("artifacts", ()):
            await write({"artifactUpdate": ids | {"artifact": artifact, "lastChunk": True}})
        await write({"statusUpdate": ids | {"status": run.snapshot()["status"]}})
    return response
