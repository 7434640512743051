"""Follow-ups: requests that refer to an earlier task or context, and so belong with the agent that has it."""

from dataclasses import dataclass

from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.tasks.ownership import Conversation, Ownership
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_ids import is_context_of_another_key, is_mesh_task_id, new_context_id
from swarmgate.mesh.tasks.task_poller import PollOutcome, TaskPoller
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords

REFERENCES_MAX = 20
CONTEXT_ID_LENGTH_MAX = 500  # A key's list holds the context of each of its tasks.


@dataclass
class Target:
    """The task that a message is for, and all that is known of the ids in the message."""

    record: TaskRecord
    references: list[tuple[str, TaskRecord | None]]  # Each as the caller named it, with its record if it has one.
    conversation: Conversation | None
    agent: Agent | None = None  # None if any fitting agent may take it.
    is_follow_up: bool = False  # The task was there before this message.
    is_active: bool = False  # That task was at work when the message came.
    is_named_early: bool = False  # The message was sent in a form whose first reply comes before the task's end.
    first_state: str | None = None  # In the agent's first reply to the message.


class FollowUps:
    """Finds the task and the agent that a request is about, and keeps each gateway key away from the others' tasks."""

    def __init__(
        self, records: TaskRecords, ownership: Ownership, poller: TaskPoller, registry: Registry, clock: Clock
    ) -> None:
        self._records = records
        self._ownership = ownership
        self._poller = poller
        self._registry = registry
        self._clock = clock

    async def task(self, key: str, task_id: str) -> TaskRecord:
        """Raises RpcError."""
        record = await self._task_if_known(key, task_id)
        if record is None:
            raise no_such_task()
        return record

    async def target_of(self, request: MeshRequest) -> Target:
        """For a request that sends a message. Raises BadCall or RpcError."""
        key = request.caller.key
        context_id = str(request.message.get("contextId") or "")
        if len(context_id) > CONTEXT_ID_LENGTH_MAX:
            raise BadCall(f"A contextId has at most {CONTEXT_ID_LENGTH_MAX} characters.")
        references = await self._references(key, request.message.get("referenceTaskIds") or [])
        if request.message.get("taskId"):
            record = await self.task(key, str(request.message["taskId"]))
            agent = await self._agent_for_follow_up(record, request, context_id)
            conversation = await self._ownership.conversation(key, record.context_id)
            return Target(record, references, conversation, agent, is_follow_up=True, is_active=record.is_active)
        if not context_id:
            return Target(self._records.new(key, new_context_id(key)), references, None)
        if is_context_of_another_key(key, context_id):
            raise RpcError(a2a.TASK_NOT_FOUND, "There is no such context.")
        conversation = await self._ownership.conversation(key, context_id)
        target = Target(self._records.new(key, context_id), references, conversation)
        if conversation:
            agent = self._registry.agent_of(conversation.listing)
            target.agent = agent if self._can_take_new_task(agent, request.query.capability) else None
        return target

    async def check_still_open(self, record: TaskRecord) -> None:
        """For a follow-up that has waited. Raises RpcError if its task has finished meanwhile, or lost its id."""
        _check_unfinished(await self.task(record.key, record.id))
        if not await self._ownership.still_owns(record):
            raise no_such_task()

    async def _agent_for_follow_up(self, record: TaskRecord, request: MeshRequest, context_id: str) -> Agent:
        if record.is_settled:
            _check_unfinished(record)
        if context_id not in ("", record.context_id) and not record.is_released:
            raise RpcError(jsonrpc.INVALID_PARAMS, "The message's contextId is not that of its task.")
        if record.listing is None or not record.agents_id:
            cause = "No agent has acknowledged this task yet, so it takes no other message."
            raise RpcError(a2a.UNSUPPORTED, f"{cause} Wait for it, or cancel it.")
        polled = await self._poller.look(record, request.version, request.headers)
        self._records.note_status(record, polled.status, as_holder=False)
        if not record.is_active:
            self._poller.poll_now(record.id)  # Its holder may still have the slot that this message needs.
        _check_unfinished(record)
        if polled.outcome is PollOutcome.REPLACED:
            raise no_such_task()
        return self._registry.agent_of(record.listing)

    async def _task_if_known(self, key: str, task_id: str) -> TaskRecord | None:
        """Raises RpcError if it is another key's."""
        (record,) = await self._records.read([task_id]) if is_mesh_task_id(task_id) else [None]
        if record is None and (entry := await self._ownership.released("task", task_id)):
            record = TaskRecord(task_id, "", key=entry.key, listing=entry.listing, agents_id=task_id, is_released=True)
        if record and record.key != key:
            raise no_such_task()
        return record

    async def _references(self, key: str, task_ids: object) -> list[tuple[str, TaskRecord | None]]:
        """An agent may read the tasks that a message refers to, so none of them may belong to another key."""
        if not isinstance(task_ids, list) or len(task_ids) > REFERENCES_MAX:
            raise BadCall(f"referenceTaskIds is a list of at most {REFERENCES_MAX} tasks.")
        return [(task_id, await self._task_if_known(key, task_id)) for task_id in map(str, task_ids)]

    def _can_take_new_task(self, agent: Agent, capability: str | None) -> bool:
        if agent.state(self._clock.now()) != "up":
            return False
        return not capability or capability.lower() in agent.capabilities


def no_such_task() -> RpcError:
    return RpcError(a2a.TASK_NOT_FOUND, "There is no such task.")


def _check_unfinished(record: TaskRecord) -> None:
    if record.is_finished:
        raise RpcError(a2a.UNSUPPORTED, f"The task is {record.state}, and takes no more messages. Begin a new one.")
