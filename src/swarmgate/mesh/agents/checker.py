"""Asks agents that are in trouble about a task that does not exist. That risks no caller's task."""

import asyncio
import logging
import uuid
from collections.abc import Iterable
from contextlib import aclosing

from multidict import CIMultiDict

from swarmgate.core.clock import Clock
from swarmgate.core.endings import Ending
from swarmgate.core.expiring import ExpiringMap
from swarmgate.dialects import a2a
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import UNREACHED, AgentCaller
from swarmgate.mesh.agents.agent_endings import describe
from swarmgate.mesh.agents.registry import AGENTS_MAX
from swarmgate.transport.connections import NETWORK_ERRORS

CHECK_SECONDS = 5.0
_CHECKS_AT_ONCE_MAX = 64
_CRUDE_GAP_SECONDS = 60.0

log = logging.getLogger(__name__)


class Checker:
    """Its checks run by themselves, so that an agent that hangs holds up nothing else."""

    def __init__(self, client: AgentCaller, clock: Clock) -> None:
        self._client = client
        self._now = clock.now
        self._checks: dict[Agent, asyncio.Task[None]] = {}
        # Agents that answered a check with a task. They may take any request for work, so they are seldom asked.
        self._crude: ExpiringMap[Agent, bool] = ExpiringMap(AGENTS_MAX, _CRUDE_GAP_SECONDS)

    def check_those_in_trouble(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            is_in_trouble = agent.record.wants_check or (agent.record.open and agent.gate.is_silent())
            if not is_in_trouble or agent.suspended or self._crude.get(agent, self._now()):
                continue
            if agent not in self._checks and len(self._checks) < _CHECKS_AT_ONCE_MAX:
                self._checks[agent] = asyncio.create_task(self._check(agent))

    def stop(self) -> None:
        for check in self._checks.values():
            check.cancel()

    async def _check(self, agent: Agent) -> None:
        try:
            agent.record.note_check(await self._ask(agent), self._now())
        except UNREACHED:
            agent.suspended = True
        except Exception:
            log.exception("Checking %s failed.", agent.name)
        finally:
            del self._checks[agent]

    async def _ask(self, agent: Agent) -> Ending:
        """Any reply in JSON-RPC will do. The usual one is that there is no such task. Raises one of UNREACHED."""
        replies = self._client.call(agent, "1.0", a2a.GET, {"id": str(uuid.uuid4())}, CIMultiDict())
        try:
            async with asyncio.timeout(CHECK_SECONDS), aclosing(replies):
                reply = await anext(replies)
        except UNREACHED:
            raise
        except TimeoutError:
            return Ending.LOST
        except NETWORK_ERRORS as error:
            return describe(error, agent.name)[0]
        if "result" in reply:
            self._crude.put(agent, True, self._now())
        return Ending.ANSWERED
