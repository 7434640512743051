"""`CancelTask`, from any node.

The node that is asked tells the task's agent, if the agent's id for it is known, and then tells all nodes. It is the
task's holder that takes it out of the queue or hangs up on the agent. The caller is answered once that has happened.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from msgspec.structs import replace

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_poller import PollOutcome, PollResult, TaskPoller
from swarmgate.mesh.tasks.task_reader import TaskReader, silence_of
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords
from swarmgate.store.base import Store

CANCELLED = "The task was cancelled."
# a2a-sdk's client waits 5 s for its answer.
LOOK_SECONDS = 1.0
AGENT_SECONDS = 1.5
HOLDER_SECONDS = 2.0
_HOLDER_POLL_SECONDS = 0.02
_TOLD_FOR_SECONDS = 60.0  # A node that is cut off from the store for less than this still hears of it.
_CLOSING_SECONDS = 1.5
_TOPIC = "mesh-cancel"


class AgentKnows(StrEnum):
    """How much a task's agent knows of its cancellation. Nodes tell each other these words."""

    NOTHING = "nothing"
    WAS_ASKED = "was-asked"
    CONFIRMED = "confirmed"


OnCancel = Callable[[AgentKnows], None]


class Cancellations:
    """Cancels tasks, and tells those on this node who wait for one."""

    def __init__(self, store: Store, records: TaskRecords, poller: TaskPoller, reader: TaskReader) -> None:
        self._store = store
        self._records = records
        self._poller = poller
        self._reader = reader
        self._watchers: dict[str, list[OnCancel]] = {}  # By task id.
        self._requests: set[asyncio.Task[object]] = set()
        store.subscribe(_TOPIC, lambda task_id, value, _: self._tell_here(task_id, AgentKnows(value.decode())))

    async def close(self) -> None:
        """A program may end right after it has cancelled a task, and the agent should still hear of it."""
        if self._requests:
            await asyncio.wait(self._requests, timeout=_CLOSING_SECONDS)
        for request in self._requests:
            request.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)

    @contextmanager
    def watching(self, task_id: str, on_cancel: OnCancel) -> Iterator[None]:
        watchers = self._watchers.setdefault(task_id, [])
        watchers.append(on_cancel)
        try:
            yield
        finally:
            watchers.remove(on_cancel)
            if not watchers:
                del self._watchers[task_id]

    async def cancel(self, record: TaskRecord, request: MeshRequest) -> Json:
        """The reply to `CancelTask`. Raises RpcError."""
        if record.is_settled:
            raise _too_late(record)
        was_open = not record.is_finished
        polled = await self._reader.refresh(record, request.version, request.headers, LOOK_SECONDS)
        if record.is_finished and not (was_open and record.is_presumed):
            raise _too_late(record)
        asks_agent = bool(record.agents_id) and polled.outcome is not PollOutcome.REPLACED
        answer = await self._ask_agent(record, request) if asks_agent else PollResult(PollOutcome.UNKNOWN)
        if answer.outcome is PollOutcome.FOUND:
            # An agent may take its time to stop, or have finished just before. Either way its word holds.
            self._records.note_status(record, answer.status, as_holder=False)
            self._poller.poll_now(record.id)
            if record.is_finished and record.state != "canceled":
                raise _too_late(record)
            if record.state == "canceled" and not record.is_released:  # Released ids are not unique.
                self._tell_all(record.id, AgentKnows.CONFIRMED)
                await self._records.wait_until_shared()
            return {"result": await self._reader.shown(record, answer, request.version)}
        if record.is_released:
            if not answer.error:
                raise silence_of(record)
            return {"error": answer.error}
        if answer.error.get("code") in (a2a.NOT_CANCELABLE, a2a.UNSUPPORTED):
            raise RpcError(a2a.NOT_CANCELABLE, "The agent that has this task will not cancel it.")
        record = await self._cancel_without_agent(record)
        if record.state != "canceled":
            raise _too_late(record)
        return {"result": await self._reader.shown(record, PollResult(PollOutcome.UNKNOWN), request.version)}

    def tell_agent_later(self, record: TaskRecord, request: MeshRequest) -> None:
        """For a holder that has given up a task which it had sent. `request` is the one that sent it."""
        self._keep(asyncio.create_task(self._tell_agent(record, request)))

    async def _tell_agent(self, record: TaskRecord, request: MeshRequest) -> None:
        if not record.agents_id:
            record = replace(record, agents_id=await self._poller.find_id(record, request.message, request.headers))
        polled = await self._poller.look(record, "1.0", request.headers, LOOK_SECONDS)
        if record.agents_id and polled.outcome is not PollOutcome.REPLACED:
            await self._poller.cancel(record, "1.0", {}, request.headers)

    async def _ask_agent(self, record: TaskRecord, request: MeshRequest) -> PollResult:
        """The request goes on after we stop waiting, since hanging up could stop an agent that is slow to cancel."""
        asking = asyncio.create_task(self._poller.cancel(record, request.version, request.params, request.headers))
        self._keep(asking)
        await asyncio.wait([asking], timeout=AGENT_SECONDS)
        return asking.result() if asking.done() else PollResult(PollOutcome.SILENT)

    async def _cancel_without_agent(self, record: TaskRecord) -> TaskRecord:
        """Return the record as it is afterwards. The task may have finished before its holder heard."""
        self._tell_all(record.id, AgentKnows.WAS_ASKED if record.agents_id else AgentKnows.NOTHING)
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLDER_SECONDS):
                while record.holder:
                    await asyncio.sleep(_HOLDER_POLL_SECONDS)
                    record = (await self._records.read([record.id]))[0] or record
        if not record.is_settled:
            self._records.decide(record, "canceled", CANCELLED)
            await self._records.wait_until_shared()
        return record

    def _tell_all(self, task_id: str, agent_knows: AgentKnows) -> None:
        self._store.publish(_TOPIC, task_id, agent_knows.encode(), _TOLD_FOR_SECONDS)
        self._tell_here(task_id, agent_knows)

    def _tell_here(self, task_id: str, agent_knows: AgentKnows) -> None:
        for on_cancel in list(self._watchers.get(task_id, ())):
            on_cancel(agent_knows)

    def _keep(self, request: "asyncio.Task[object]") -> None:
        self._requests.add(request)
        request.add_done_callback(self._requests.discard)


def _too_late(record: TaskRecord) -> RpcError:
    return RpcError(a2a.NOT_CANCELABLE, f"The task is {record.state}, so it cannot be cancelled.")
