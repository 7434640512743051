"""Asks agents about their tasks, so that a task can hold its slot after the agent's reply has ended."""

import asyncio
import logging
from contextlib import aclosing, suppress

from multidict import CIMultiDict

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import as_object
from swarmgate.mesh.agent_client import AgentCaller
from swarmgate.mesh.registry import Agent
from swarmgate.transport.connections import NETWORK_ERRORS

LOST = "lost"  # It takes the place of an A2A state when we never learn how a task ended.
_POLL_SECONDS_MIN = 0.05
_POLL_SECONDS_MAX = 1.0
_POLL_FAILURES_MAX = 3  # This many polls may fail in a row before the task counts as lost.
_REQUEST_SECONDS = 10.0

log = logging.getLogger(__name__)


class TaskPoller:
    """Makes the gateway's own requests about A2A tasks, and knows which tasks are being polled."""

    def __init__(self, client: AgentCaller) -> None:
        self._client = client
        self._wake_ups: dict[str, asyncio.Event] = {}  # By task id. Setting one brings the next poll forward.

    async def is_active(self, agent: Agent, task_id: str, headers: CIMultiDict[str]) -> bool:
        return await self._request(agent, a2a.GET, task_id, headers) in a2a.ACTIVE_STATES

    async def cancel(self, agent: Agent, task_id: str, headers: CIMultiDict[str]) -> None:
        await self._request(agent, a2a.CANCEL, task_id, headers)

    async def wait_until_stopped(self, agent: Agent, task_id: str, headers: CIMultiDict[str], seconds: float) -> str:
        """The state in which the task stopped, or LOST if the agent stops answering or `seconds` pass."""
        wake_up = asyncio.Event()
        self._wake_ups[task_id] = wake_up
        try:
            async with asyncio.timeout(seconds):
                return await self._poll(agent, task_id, headers, wake_up)
        except TimeoutError:
            return LOST
        finally:
            self._wake_ups.pop(task_id, None)

    def poll_now(self, task_id: str) -> None:
        """A caller has seen the task stop, so its slot need not wait for the next regular poll."""
        if wake_up := self._wake_ups.get(task_id):
            wake_up.set()

    async def _poll(self, agent: Agent, task_id: str, headers: CIMultiDict[str], wake_up: asyncio.Event) -> str:
        pause_seconds = _POLL_SECONDS_MIN
        failures = 0
        while failures < _POLL_FAILURES_MAX:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_seconds):
                    await wake_up.wait()
            wake_up.clear()
            try:
                state = await self._request(agent, a2a.GET, task_id, headers)
            except Exception:
                # The agent is probably still at work, so one error must not give its slot to another task.
                log.exception("Polling a task of %s failed.", agent.name)
                state = None
            if state and state not in a2a.ACTIVE_STATES:
                return state
            failures = 0 if state else failures + 1
            pause_seconds = min(_POLL_SECONDS_MAX, pause_seconds * 1.5)
        return LOST

    async def _request(self, agent: Agent, method: str, task_id: str, headers: CIMultiDict[str]) -> str | None:
        """The task's state in the agent's reply, or None if the agent does not give one."""
        with suppress(*NETWORK_ERRORS):
            replies = self._client.call(agent, "1.0", method, {"id": task_id}, headers)
            async with asyncio.timeout(_REQUEST_SECONDS), aclosing(replies):
                reply = await anext(replies)
                return a2a.progress_of(as_object(reply.get("result"))).state
        return None
