"""Follow-ups: requests that refer to an earlier task or context, and so belong with the agent that has it."""

from typing import NamedTuple

from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.ownership import Ownership
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.request import MeshRequest

REFERENCES_MAX = 20


class FollowUp(NamedTuple):
    """The agent that a request must reach, and the task that it is about, if any."""

    agent: Agent
    task_id: str  # It is empty for a new task in an earlier context.


class FollowUps:
    """Finds the agent that a follow-up must reach, and keeps each gateway key away from the other keys' tasks."""

    def __init__(self, ownership: Ownership, clock: Clock) -> None:
        self._ownership = ownership
        self._clock = clock

    async def find(self, request: MeshRequest) -> FollowUp | None:
        """None if any fitting agent may take the request. Raises BadCall or RpcError."""
        key = request.caller.key
        message = as_object(request.params.get("message"))
        await self._check_references(key, message)
        named_task = message.get("taskId") if request.sends_message else request.params.get("id")
        if named_task or not request.sends_message:
            task_id = str(named_task or "")
            agent = await self._ownership.agent_with(key, "task", task_id)
            if agent is None:
                raise RpcError(a2a.TASK_NOT_FOUND, "There is no such task.")
            return FollowUp(agent, task_id)
        if message.get("contextId"):
            agent = await self._ownership.agent_with(key, "context", str(message["contextId"]))
            if agent and self._can_take_new_task(agent, request.query.capability):
                return FollowUp(agent, "")
        return None

    async def _check_references(self, key: str, message: Json) -> None:
        """An agent may read the tasks that a message refers to, so none of them may belong to another key."""
        references = message.get("referenceTaskIds") or []
        if not isinstance(references, list) or len(references) > REFERENCES_MAX:
            raise BadCall(f"referenceTaskIds is a list of at most {REFERENCES_MAX} tasks.")
        for task_id in references:
            await self._ownership.agent_with(key, "task", str(task_id))

    def _can_take_new_task(self, agent: Agent, capability: str | None) -> bool:
        if agent.state(self._clock.now()) != "up":
            return False
        return not capability or capability.lower() in agent.capabilities
