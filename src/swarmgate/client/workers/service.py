"""A worker's side of A2A 1.0, whatever carries the requests: its HTTP server, or the mesh in this process."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import unquote

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.headers import escape_name
from swarmgate.client.link import current
from swarmgate.client.task_state import context_outside_tasks
from swarmgate.client.tasks import task
from swarmgate.client.workers.inputs import contents_of, for_the_history
from swarmgate.client.workers.jobs import FunctionRunner, Job
from swarmgate.client.workers.runs import CANCELED, COMPLETED, FAILED, JobRun, Runs
from swarmgate.client.workers.threads import QUIET_WAIT_SECONDS
from swarmgate.dialects import a2a, a2a_errors, jsonrpc
from swarmgate.dialects.a2a_tasks import ListQuery, list_result, with_history_length
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.jsonrpc import RpcError

POLL_GRACE_SECONDS = 5.0  # A draining worker stays this long after a job whose caller must poll for the answer.
_LATE_ARRIVAL_SECONDS = 0.2  # The gateway may have sent a job just before it learned that this worker drains.

log = logging.getLogger("swarmgate")


class _Work(NamedTuple):
    coroutine: asyncio.Task[None]
    task_name: str  # The job's calls and delegations are beneath this task.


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
        self._work: dict[JobRun, _Work] = {}
        self._cancelling_children: set[asyncio.Task[None]] = set()
        self._takes_jobs = True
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

    async def drain(self, telling_the_mesh: Awaitable[None]) -> None:
        """Wait for the jobs. If this is cancelled, so are they, and nothing waits for them any more."""
        notice = asyncio.get_running_loop().call_later(QUIET_WAIT_SECONDS, self._log_the_wait)
        try:
            await telling_the_mesh
            await asyncio.sleep(_LATE_ARRIVAL_SECONDS)
            while self._work or self._seconds_to_stay() > 0:
                if self._work:
                    await asyncio.wait([work.coroutine for work in self._work.values()])
                await asyncio.sleep(self._seconds_to_stay())
        except asyncio.CancelledError:
            self.cancel_all()
            self._runner.threads.abandon()
            raise
        finally:
            notice.cancel()
            if self._cancelling_children:
                await asyncio.wait(self._cancelling_children, timeout=QUIET_WAIT_SECONDS)

    def cancel_all(self) -> None:
        """Those that arrive later are cancelled too."""
        self._takes_jobs = False
        for run in self._work:
            self._cancel(run)

    def _seconds_to_stay(self) -> float:
        return self._stay_until - time.monotonic() if self._takes_jobs else 0.0

    def _log_the_wait(self) -> None:
        awaited = f"{len(self._work)} job(s) to end" if self._work else "the mesh or its callers"
        log.warning("%s is draining, and waits for %s. Press Ctrl-C to stop it now.", self._name, awaited)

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
            self._work[run].coroutine.add_done_callback(self._stay_for_a_poll)
        else:
            try:
                await run.wait_until_finished()
            finally:
                self._cancel(run)  # A caller that leaves before it has the run's id can never ask for the answer.
        return with_history_length(run.as_task(), configuration.get("historyLength"))

    def _find(self, task_id: object) -> JobRun:
        run = self._runs.get(str(task_id))
        if run is None:
            raise RpcError(a2a.TASK_NOT_FOUND, "Task not found")
        return run

    def _start(self, params: Json, headers: Mapping[str, str]) -> JobRun:
        message = as_object(params.get("message"))
        if message.get("taskId"):
            raise self._follow_up_error(message)
        contents = contents_of(message, self._accepts)
        keys = tuple(unquote(key) for key in headers.get("x-swarmgate-context", "").split(",") if key)
        run = JobRun(for_the_history(message))
        job = Job(contents.text, keys, tuple(contents.files), contents.data)
        self._runs.add(run)
        name = escape_name("/".join(filter(None, (headers.get("x-swarmgate-task"), secrets.token_hex(4)))))
        coroutine = asyncio.create_task(self._run_job(job, run, name, headers), context=self._context.copy())
        coroutine.add_done_callback(lambda _: self._after_work(run))
        self._work[run] = _Work(coroutine, name)
        if not self._takes_jobs:
            self._cancel(run)
        return run

    def _follow_up_error(self, message: Json) -> RpcError:
        run = self._find(message["taskId"])
        if str(message.get("contextId") or run.context_id) != run.context_id:
            return RpcError(jsonrpc.INVALID_PARAMS, "The message's contextId is not that of its task.")
        return RpcError(a2a.UNSUPPORTED, "This worker's tasks take one message. Send a new one, without a taskId.")

    async def _run_job(self, job: Job, run: JobRun, name: str, headers: Mapping[str, str]) -> None:
        """Run it as a child of the task that delegated it, so that its calls keep that task's priority."""
        priority: Any = headers.get("x-swarmgate-priority")
        try:
            with task(name, priority=priority, agent=self._name, speculative="x-swarmgate-speculative" in headers):
                await self._runner.run(job, run)
        except GeneratorExit:
            raise
        except BaseException as error:  # One job's `sys.exit` or KeyboardInterrupt must not end the others.
            if isinstance(error, asyncio.CancelledError) and self._work[run].coroutine.cancelling():
                raise
            if not (run.is_finished and isinstance(error, SwarmgateError)):
                log.exception("%s failed a task", self._name)
            run.finish(FAILED, ": ".join(filter(None, (type(error).__name__, str(error)))))
        else:
            run.finish(COMPLETED)

    def _cancel(self, run: JobRun) -> None:
        if not run.is_finished:
            run.finish(CANCELED)
            work = self._work[run]
            work.coroutine.cancel()
            cancelling = asyncio.create_task(self._cancel_children(work.task_name))
            self._cancelling_children.add(cancelling)
            cancelling.add_done_callback(self._cancelling_children.discard)

    async def _cancel_children(self, task_name: str) -> None:
        """Only the gates can end them all: a plain function goes on waiting, and an agent outlasts its caller."""
        try:
            if link := current.link:  # Without one, the program has disconnected, and no gate can be told.
                await link.run(link.gates.cancel(task_name))
        except SwarmgateError as error:
            log.warning("%s could not cancel what a cancelled job had delegated: %s", self._name, error)

    def _after_work(self, run: JobRun) -> None:
        run.finish(CANCELED)  # It is still unfinished only if its asyncio task was cancelled by other means.
        del self._work[run]
        self._runs.keep(run)

    def _stay_for_a_poll(self, _: object) -> None:
        self._stay_until = time.monotonic() + POLL_GRACE_SECONDS
