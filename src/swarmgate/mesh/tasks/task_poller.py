"""Asks agents about their tasks, and makes sure that an answer is about the task that was meant."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from enum import Enum, auto

from multidict import CIMultiDict

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.a2a_tasks import PAGE_SIZE_MAX
from swarmgate.dialects.bodies import Json, as_object, objects_in
from swarmgate.mesh.agents.agent_client import AgentCaller
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.tasks.ownership import Ownership
from swarmgate.mesh.tasks.task_ids import message_digests
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords
from swarmgate.transport.connections import NETWORK_ERRORS

REQUEST_SECONDS = 10.0
_POLL_SECONDS_MIN = 0.05
_POLL_SECONDS_MAX = 1.0
_POLL_FAILURES_MAX = 3  # This many polls may fail in a row before the task counts as lost.

log = logging.getLogger(__name__)


class PollOutcome(Enum):
    """What came of asking an agent about a task."""

    FOUND = auto()
    UNKNOWN = auto()  # The agent has forgotten the task, keeps no tasks, or has never said its id.
    REPLACED = auto()  # The agent has given the task's id to another task.
    DECLINED = auto()  # The agent answered with some other error.
    SILENT = auto()


@dataclass
class PollResult:
    """An agent's answer about a task. It has the agent's own ids."""

    outcome: PollOutcome
    task: Json = field(default_factory=dict)  # If it was FOUND.
    error: Json = field(default_factory=dict)  # If the agent answered with one.

    @property
    def status(self) -> Json:
        return as_object(self.task.get("status"))


class TaskPoller:
    """Makes the gateway's own requests about A2A tasks, and knows which tasks are being polled."""

    def __init__(self, client: AgentCaller, registry: Registry, records: TaskRecords, ownership: Ownership) -> None:
        self._client = client
        self._registry = registry
        self._records = records
        self._ownership = ownership
        self._wake_ups: dict[str, asyncio.Event] = {}  # By task id. Setting one brings the next poll forward.

    def call(
        self, record: TaskRecord, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The replies of the task's agent, as they are. Raises one of NETWORK_ERRORS."""
        assert record.listing is not None, "the task has not been sent"
        return self._client.call(self._registry.agent_of(record.listing), version, method, params, headers)

    async def look(
        self, record: TaskRecord, version: a2a.Version, headers: CIMultiDict[str], seconds: float = REQUEST_SECONDS
    ) -> PollResult:
        """The task has its whole history."""
        if not record.agents_id:
            return PollResult(PollOutcome.UNKNOWN)
        reply = await _first_of(self.call(record, version, a2a.GET, {"id": record.agents_id}, headers), seconds)
        # The claim is read last, so that it covers all that the agent did before it answered.
        if not await self._ownership.still_owns(record):
            return PollResult(PollOutcome.REPLACED)
        return _result_of(record, reply)

    async def cancel(
        self, record: TaskRecord, version: a2a.Version, params: Json, headers: CIMultiDict[str]
    ) -> PollResult:
        """Only for a task whose id is known to be still its own."""
        params = params | {"id": record.agents_id}
        return _result_of(record, await _first_of(self.call(record, version, a2a.CANCEL, params, headers)))

    async def find_id(self, record: TaskRecord, message: Json, headers: CIMultiDict[str]) -> str:
        """The id of the one task that an agent is working on for this message, if the agent lists its tasks."""
        assert record.listing is not None, "the task has not been sent"
        agent = self._registry.agent_of(record.listing)
        if agent.profile.version != "1.0":
            return ""
        reply = await _first_of(self._client.call(agent, "1.0", a2a.LIST, {"pageSize": PAGE_SIZE_MAX}, headers))
        found = [
            a2a.progress_of(task)
            for task in objects_in(as_object(reply.get("result")).get("tasks"))
            if any(_is_same_message(each, message) for each in objects_in(task.get("history")))
        ]
        return found[0].task_id if len(found) == 1 and found[0].state in a2a.ACTIVE_STATES else ""

    async def wait_until_stopped(self, record: TaskRecord, headers: CIMultiDict[str], seconds: float) -> None:
        """For the task's holder. The record is still active if the agent stops answering, or `seconds` pass."""
        wake_up = asyncio.Event()
        self._wake_ups[record.id] = wake_up
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._poll(record, headers, wake_up)
        finally:
            self._wake_ups.pop(record.id, None)

    def poll_now(self, task_id: str) -> None:
        """A caller has seen the task stop, so its slot need not wait for the next regular poll."""
        if wake_up := self._wake_ups.get(task_id):
            wake_up.set()

    async def _poll(self, record: TaskRecord, headers: CIMultiDict[str], wake_up: asyncio.Event) -> None:
        pause_seconds = _POLL_SECONDS_MIN
        failures = 0
        while record.is_active and failures < _POLL_FAILURES_MAX:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_seconds):
                    await wake_up.wait()
            wake_up.clear()
            try:
                status = (await self.look(record, "1.0", headers)).status
            except Exception:
                # The agent is probably still at work, so one error must not give its slot to another task.
                log.exception("Polling a task of %s failed.", record.listing and record.listing.name)
                status = {}
            self._records.note_status(record, status, as_holder=True)
            failures = 0 if status.get("state") else failures + 1
            pause_seconds = min(_POLL_SECONDS_MAX, pause_seconds * 1.5)


async def _first_of(replies: AsyncGenerator[Json], seconds: float = REQUEST_SECONDS) -> Json:
    """It is empty if the agent gives no reply."""
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(seconds), aclosing(replies):
            return await anext(replies, {})
    return {}


def is_another_task(record: TaskRecord, task: Json) -> bool:
    """Whether a task with the recorded id contradicts the record.

    No claim shows a task that did not come through the mesh, or one whose agent has not yet answered its send.
    """
    progress = a2a.progress_of(task)
    if record.agents_context_id and progress.context_id not in ("", record.agents_context_id):
        return True
    if record.is_settled and not record.cause and progress.state != record.state:
        return True
    digests = message_digests(task.get("history"))
    return bool(digests and record.message_digests) and set(digests).isdisjoint(record.message_digests)


def _result_of(record: TaskRecord, reply: Json) -> PollResult:
    if not reply:
        return PollResult(PollOutcome.SILENT)
    if "result" not in reply:
        error = as_object(reply.get("error"))
        is_unknown = error.get("code") in (a2a.TASK_NOT_FOUND, jsonrpc.NO_SUCH_METHOD)
        return PollResult(PollOutcome.UNKNOWN if is_unknown else PollOutcome.DECLINED, error=error)
    kind, task = a2a.kind_and_payload(reply["result"])
    if kind != "task" or str(task.get("id")) != record.agents_id:
        return PollResult(PollOutcome.UNKNOWN)  # A simple agent answers every request as if it were a new task.
    return PollResult(PollOutcome.REPLACED) if is_another_task(record, task) else PollResult(PollOutcome.FOUND, task)


def _is_same_message(one: Json, other: Json) -> bool:
    """Callers choose their messages' ids, so the id alone could be that of another key's message."""
    has_same_id = bool(one.get("messageId")) and one.get("messageId") == other.get("messageId")
    return has_same_id and a2a.text_of(one) == a2a.text_of(other)
