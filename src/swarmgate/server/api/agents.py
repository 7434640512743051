"""`/api/agents` and `/api/route`: agents join and leave the mesh, and callers ask which agent fits a task."""

from typing import TypedDict

from aiohttp import web

from swarmgate.config.names import NAME
from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.agents.registrar import Registrar
from swarmgate.mesh.listings import Registration
from swarmgate.mesh.routing.router import Candidate, Feedback, Mesh, Query
from swarmgate.server.api.status import AgentStatus, agent_status, agents_status
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope, require_name


class Agents(TypedDict):
    agents: list[AgentStatus]


class Ranking(TypedDict):
    candidates: list[Candidate]


class AgentRoutes:
    """Checks that a key may act for an agent, and hands the request to the mesh."""

    def __init__(self, mesh: Mesh, registrar: Registrar, clock: Clock) -> None:
        self._mesh = mesh
        self._registry = mesh.registry
        self._matcher = mesh.matcher
        self._registrar = registrar
        self._clock = clock

    async def register(self, inbound: Inbound, name: str) -> web.Response:
        """Register an agent, or renew it."""
        self._check_key_may_change(inbound, name)
        registration = await inbound.json(Registration)
        key = inbound.key
        agent = await self._registrar.register(name, registration, key.name, is_admin=has_scope(key, "admin"))
        return json_response(agent_status(agent, self._clock.now()))

    async def remove(self, inbound: Inbound, name: str) -> web.Response:
        """Take an agent off the mesh."""
        if self._registry.get(name) is None:
            raise BadCall(f"No agent is named {name[:100]!r}.", 404)
        self._check_key_may_change(inbound, name)
        self._registry.remove(name)
        return json_response({})

    async def list_all(self, inbound: Inbound) -> web.Response:
        """List the agents on the mesh."""
        return json_response(Agents(agents=agents_status(self._registry, self._clock.now())))

    async def rank(self, inbound: Inbound) -> web.Response:
        """Rank the agents for a task, best first. Nothing is sent to them."""
        query = await inbound.json(Query)
        return json_response(Ranking(candidates=await self._mesh.candidates(query)))

    async def feedback(self, inbound: Inbound) -> web.Response:
        """Say which agent was right for a task."""
        feedback = await inbound.json(Feedback)
        if self._registry.get(feedback.agent) is None:
            raise BadCall(f"No agent is named {feedback.agent!r}.", 404)
        require_name(inbound.key, feedback.agent)
        await self._matcher.learn(feedback.intent, feedback.agent, only_for=inbound.key.agents)
        return json_response({})

    def _check_key_may_change(self, inbound: Inbound, name: str) -> None:
        if not NAME.fullmatch(name):
            raise BadCall("An agent's name is up to 100 letters, digits, '.', '_' and '-'.")
        require_name(inbound.key, name)
        self._registry.check_owner(name, inbound.key.name, is_admin=has_scope(inbound.key, "admin"))
