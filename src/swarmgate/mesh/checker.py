"""Asks agents that are in trouble about a task that does not exist. That runs nothing, and so risks nothing."""

import asyncio
import logging
import uuid
from collections.abc import Iterable
from contextlib import aclosing

from multidict import CIMultiDict

from swarmgate.core.endings import Ending
from swarmgate.dialects import a2a
from swarmgate.mesh.agent import Agent
from swarmgate.mesh.agent_client import UNREACHED, AgentCaller
from swarmgate.mesh.agent_endings import NotA2a, describe
from swarmgate.transport.connections import NETWORK_ERRORS

CHECK_SECONDS = 5.0
_CHECKS_AT_ONCE_MAX = 64

log = logging.getLogger(__name__)


class Checker:
    """Its checks run by themselves, so that an agent that hangs holds up nothing else."""

    def __init__(self, client: AgentCaller) -> None:
        self._client = client
        self._checks: dict[Agent, asyncio.Task[None]] = {}

    def check_those_in_trouble(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            is_in_trouble = agent.record.wants_check or (agent.record.open and agent.gate.is_silent())
            is_due = is_in_trouble and not agent.suspended and agent not in self._checks
            if is_due and len(self._checks) < _CHECKS_AT_ONCE_MAX:
                self._checks[agent] = asyncio.create_task(self._check(agent))

    def stop(self) -> None:
        for check in self._checks.values():
            check.cancel()

    async def _check(self, agent: Agent) -> None:
        try:
            agent.record.note_check(await self._ask(agent))
        except UNREACHED:
            agent.suspended = True
        except NotA2a as error:
            agent.record.note_check(describe(error, agent.name)[0])
        except TimeoutError:
            agent.record.note_check(Ending.LOST)
        except NETWORK_ERRORS:
            agent.record.note_check(Ending.BROKEN)
        except Exception:
            log.exception("Checking %s failed.", agent.name)
        finally:
            del self._checks[agent]

    async def _ask(self, agent: Agent) -> Ending:
        """Any reply in JSON-RPC will do. The usual one is that there is no such task."""
        replies = self._client.call(agent, "1.0", a2a.GET, {"id": str(uuid.uuid4())}, CIMultiDict())
        async with asyncio.timeout(CHECK_SECONDS), aclosing(replies):
            await anext(replies)
        return Ending.ANSWERED
