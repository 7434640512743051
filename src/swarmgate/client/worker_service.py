"""A worker's side of A2A 1.0, whatever carries the requests: its HTTP server, or the mesh in this process."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import unquote

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.task_state import context_outside_tasks
from swarmgate.client.tasks import task
from swarmgate.client.worker_inputs import contents_of, for_the_history
from swarmgate.client.worker_jobs import FunctionRunner, Job
from swarmgate.client.worker_runs import CANCELED, COMPLETED, FAILED, Run, Runs
from swarmgate.dialects import a2a, a2a_errors, jsonrpc
from swarmgate.dialects.a2a_tasks import ListQuery, list_result, with_history_length
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.jsonrpc import RpcError

POLL_GRACE_SECONDS = 5.0  # A draining worker stays this long after a job whose caller must poll for the answer.
_LATE_ARRIVAL_SECONDS = 0.2  # The gateway may have sent a job just before it learned that this worker drains.

log = logging.getLogger("swarmgate")


class WorkerService:
    """Starts a job for each message, and answers for the recent ones. It is used on one event loop.

    It does not know who calls, and leaves it to the mesh to keep one caller's tasks from another.
    """

    def __init__(self, name: str, runner: FunctionRunner, accepts: Sequence[str]) -> None:
        self._name = name
        self._runner = runner
        self._accepts = accepts
        self._context = context_outside_tasks()
        self._runs = Runs()
        self._work: dict[Run, asyncio.Task[None]] = {}
        self._stay_until = 0.0

    async def handle(self, method: str, params: Json, headers: Mapping[str, str]) -> AsyncGenerator[Json]:
        """The replies to a request whose params have the right shape. Each has a `result` or an `error`."""
        try:
            if method in (a2a.STREAM, a2a.SUBSCRIBE):
                async with aclosing(self._stream(method, params, headers)) as events:
                    async for event in events:
                        yield {"result": event}
            else:
                yield {"result": await self._answer(method, params, headers)}
        except RpcError as error:
            yield {"error": a2a_errors.error_in("1.0", {"code": error.code, "message": str(error)})}

    async def wait_until_idle(self) -> None:
        await asyncio.sleep(_LATE_ARRIVAL_SECONDS)
        while self._work or time.monotonic() < self._stay_until:
            if self._work:
                await asyncio.wait(self._work.values())
            await asyncio.sleep(self._stay_until - time.monotonic())

    def cancel_all(self) -> None:
        for run in self._work:
            self._cancel(run)

    def _stream(self, method: str, params: Json, headers: Mapping[str, str]) -> AsyncGenerator[Json]:
        if method == a2a.STREAM:
            return self._start(params, headers).events(as_object(params.get("configuration")).get("historyLength"))
        run = self._find(params.get("id"))
        if run.is_finished:
            raise RpcError(a2a.UNSUPPORTED, f"The task has finished, so there is nothing to follow. Use {a2a.GET}.")
        return run.events()

    async def _answer(self, method: str, params: Json, headers: Mapping[str, str]) -> Json:
        if method == a2a.SEND:
            return {"task": await self._send(params, headers)}
        if method == a2a.LIST:
            return list_result((run.as_task() for run in self._runs.all()), ListQuery.of(params))
        if method == a2a.GET:
            return with_history_length(self._find(params.get("id")).as_task(), params.get("historyLength"))
        if method == a2a.CANCEL:
            run = self._find(params.get("id"))
            if run.is_finished:
                raise RpcError(a2a.NOT_CANCELABLE, "The task has already finished.")
            self._cancel(run)
            return run.as_task()
        raise RpcError(jsonrpc.NO_SUCH_METHOD, "Method not found")

    async def _send(self, params: Json, headers: Mapping[str, str]) -> Json:
        configuration = as_object(params.get("configuration"))
        run = self._start(params, headers)
        if configuration.get("returnImmediately"):
            self._work[run].add_done_callback(self._stay_for_a_poll)
        else:
            try:
                await run.wait_until_finished()
            finally:
                self._cancel(run)  # A caller that leaves before it has the run's id can never ask for the answer.
        return with_history_length(run.as_task(), configuration.get("historyLength"))

    def _find(self, task_id: object) -> Run:
        run = self._runs.get(str(task_id))
        if run is None:
            raise RpcError(a2a.TASK_NOT_FOUND, "Task not found")
        return run

    def _start(self, params: Json, headers: Mapping[str, str]) -> Run:
        message = as_object(params.get("message"))
        if message.get("taskId"):
            raise self._follow_up_error(message)
        contents = contents_of(message, self._accepts)
        keys = tuple(unquote(key) for key in headers.get("x-swarmgate-context", "").split(",") if key)
        run = Run(for_the_history(message))
        job = Job(contents.text, keys, tuple(contents.files), contents.data)
        self._runs.add(run)
        self._work[run] = asyncio.create_task(self._run_job(job, run, headers), context=self._context.copy())
        self._work[run].add_done_callback(lambda _: self._after_work(run))
        return run

    def _follow_up_error(self, message: Json) -> RpcError:
        run = self._find(message["taskId"])
        if str(message.get("contextId") or run.context_id) != run.context_id:
            return RpcError(jsonrpc.INVALID_PARAMS, "The message's contextId is not that of its task.")
        return RpcError(a2a.UNSUPPORTED, "This worker's tasks take one message. Send a new one, without a taskId.")

    async def _run_job(self, job: Job, run: Run, headers: Mapping[str, str]) -> None:
        """Run it as a child of the task that delegated it, so that its calls keep that task's priority."""
        priority: Any = headers.get("x-swarmgate-priority")
        name = "/".join(filter(None, (headers.get("x-swarmgate-task"), secrets.token_hex(4))))
        try:
            with task(name, priority=priority, agent=self._name, speculative="x-swarmgate-speculative" in headers):
                await self._runner.run(job, run)
        except (Exception, SystemExit) as error:  # One job's `sys.exit` must not end the others.
            if not (run.is_finished and isinstance(error, SwarmgateError)):
                log.exception("%s failed a task", self._name)
            run.finish(FAILED, f"{type(error).__name__}: {error}")
        else:
            run.finish(COMPLETED)

    def _cancel(self, run: Run) -> None:
        if not run.is_finished:
            run.finish(CANCELED)
            self._work[run].cancel()

    def _after_work(self, run: Run) -> None:
        run.finish(CANCELED)  # It is still unfinished only if its asyncio task was cancelled by other means.
        del self._work[run]
        self._runs.keep(run)

    def _stay_for_a_poll(self, _: object) -> None:
        self._stay_until = time.monotonic() + POLL_GRACE_SECONDS
