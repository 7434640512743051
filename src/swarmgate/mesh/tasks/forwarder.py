"""Forwards a caller's message to an agent, and turns the ids in it, and in what comes back, into the other side's."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from multidict import CIMultiDict

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import AgentCaller
from swarmgate.mesh.tasks.follow_ups import Target
from swarmgate.mesh.tasks.ownership import Ownership, address_of
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_ids import error_with_id, is_mesh_task_id, message_digests, task_ids_in, with_ids
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords

# An agent would take a reference such as `7` for its own task 7, whoever's that is. With this before it, it cannot.
_FOREIGN = "sg-foreign-"
_MESSAGE_DIGESTS_KEPT = 8
_OTHER_TASKS_MAX = 200  # That one reply may name and have rewritten.


class Forwarder:
    """Sends messages to agents, and keeps a task's record in step with the replies."""

    def __init__(self, client: AgentCaller, records: TaskRecords, ownership: Ownership) -> None:
        self._client = client
        self._records = records
        self._ownership = ownership

    async def forward(
        self, agent: Agent, request: MeshRequest, target: Target, method: str, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The agent's replies, with the mesh's ids. Raises one of NETWORK_ERRORS.

        What a reply says is recorded before it is yielded, because the caller may then at once ask any node.
        """
        record = target.record
        params = request.params | {"message": await self.message_for(agent, request.message, target)}
        is_first = True
        async with aclosing(self._client.call(agent, request.version, method, params, headers)) as replies:
            async for reply in replies:
                if "result" in reply:
                    if is_first:
                        target.first_state = a2a.progress_of(reply["result"]).state
                    is_new = self._note_ids(agent, target, reply["result"], is_first=is_first)
                    status = as_object(a2a.kind_and_payload(reply["result"])[1].get("status"))
                    state_before = record.state
                    self._records.note_status(record, status, as_holder=not target.is_active)
                    if is_new and record.state == state_before:
                        self._records.save(record)
                    if is_first or (record.state != state_before and not record.is_active):
                        await self._records.wait_until_shared()
                    is_first = False
                yield await self.for_caller(record, reply)

    async def message_for(self, agent: Agent, message: Json, target: Target) -> Json:
        """The caller's message, with the ids that this agent knows."""
        record = target.record
        sent = dict(message)
        if target.is_follow_up:
            sent["taskId"] = record.agents_id
            if message.get("contextId") and not record.is_released:
                sent["contextId"] = record.agents_context_id
        elif message.get("contextId"):
            sent["contextId"] = await self._ownership.context_id_at(agent.listing, record, target.conversation)
        if target.references:
            sent["referenceTaskIds"] = [await self._reference_at(agent, record, *each) for each in target.references]
        return {name: value for name, value in sent.items() if value or name != "contextId"}

    async def for_caller(self, record: TaskRecord, reply: Json) -> Json:
        """An agent's reply about this task, with the ids that the caller knows."""
        if record.is_released:
            return reply
        if "result" not in reply:
            error = error_with_id(reply["error"], "task", record.agents_id, record.id)
            return {"error": error_with_id(error, "context", record.agents_context_id, record.context_id)}
        others = list(dict.fromkeys(each for each in task_ids_in(reply["result"]) if each != record.agents_id))
        task_ids = {each: each.removeprefix(_FOREIGN) for each in others}
        if record.listing:
            task_ids |= await self._ownership.mesh_task_ids(record.key, record.listing, others[:_OTHER_TASKS_MAX])
        task_ids[record.agents_id] = record.id
        return {"result": with_ids(reply["result"], record.id, record.context_id, task_ids)}

    @staticmethod
    def note_sending(agent: Agent, request: MeshRequest, record: TaskRecord) -> None:
        """The record is not saved here."""
        record.listing = address_of(agent.listing)
        if record.message_digests:
            digests = record.message_digests + message_digests([request.message])
            record.message_digests = digests[-_MESSAGE_DIGESTS_KEPT:]

    def _note_ids(self, agent: Agent, target: Target, result: Json, *, is_first: bool) -> bool:
        """Return whether the record has changed. Some agents begin a task of their own for every follow-up."""
        record = target.record
        progress = a2a.progress_of(result)
        has_new_id = progress.task_id not in ("", record.agents_id)
        if record.is_released or not (is_first or has_new_id):
            return False
        listing = address_of(agent.listing)
        if has_new_id:
            record.agents_id = progress.task_id
            history = a2a.kind_and_payload(result)[1].get("history")
            record.message_digests = message_digests(history)[-_MESSAGE_DIGESTS_KEPT:]
        if has_new_id or not target.is_follow_up:
            record.agents_context_id = progress.context_id
        if record.agents_id:
            self._ownership.claim_task(listing, record)
        self._ownership.claim_context(listing, record, target.conversation)
        return has_new_id

    async def _reference_at(self, agent: Agent, record: TaskRecord, named: str, known: TaskRecord | None) -> str:
        is_here = known and known.listing and known.listing.profile.endpoint == agent.profile.endpoint
        if known and is_here and await self._ownership.still_owns(known):
            return known.agents_id
        return named if is_mesh_task_id(named) or not record.key else _FOREIGN + named
