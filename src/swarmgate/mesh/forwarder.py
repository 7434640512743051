"""Forwards a caller's request to an agent, and follows the task's progress in the replies."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from multidict import CIMultiDict

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.mesh.agent_client import AgentCaller
from swarmgate.mesh.ownership import Ownership
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.request import MeshRequest
from swarmgate.mesh.task_poller import TaskPoller


class Forwarder:
    """Sends requests to agents, and tells the ownership records and the poller what the replies say."""

    def __init__(self, client: AgentCaller, ownership: Ownership, poller: TaskPoller) -> None:
        self._client = client
        self._ownership = ownership
        self._poller = poller

    async def forward(self, agent: Agent, request: MeshRequest, headers: CIMultiDict[str]) -> AsyncGenerator[Json]:
        """The agent's replies. Raises one of NETWORK_ERRORS.

        A reply's task is recorded before the reply is yielded, because a caller may ask about the task as soon as
        it has seen the id.
        """
        replies = self._client.call(agent, request.version, request.method, request.params, headers)
        async with aclosing(replies):
            async for reply in replies:
                if "result" in reply:
                    await self._record_progress(agent, request, a2a.progress_of(reply["result"]))
                yield reply

    async def _record_progress(self, agent: Agent, request: MeshRequest, progress: a2a.Progress) -> None:
        before = request.progress
        if progress.state or not before:  # An artifact update has no state, and must not erase the last one.
            request.progress = progress
        if progress.state and not request.task_is_active:
            self._poller.poll_now(progress.task_id)
        if not before or before.task_id != progress.task_id:
            await self._ownership.note(request.caller.key, agent, progress)
