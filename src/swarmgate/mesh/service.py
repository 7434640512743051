"""The parts of the mesh that talk to agents, put together once for a gateway and for an embedded node."""

import asyncio

from swarmgate.background import keep_running
from swarmgate.mesh.agents.agent_client import AgentClient
from swarmgate.mesh.agents.refresher import RegistryRefresher
from swarmgate.mesh.agents.registrar import Registrar
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.routing.router import Mesh
from swarmgate.telemetry.tracing import Tracing


class MeshService:
    """Takes tasks and registrations, and keeps the registry fresh. It owns the client that it is given."""

    def __init__(self, mesh: Mesh, client: AgentClient, tracing: Tracing | None) -> None:
        scheduler = mesh.scheduler
        self.dispatcher = Dispatcher(mesh, client, tracing)
        self.registrar = Registrar(mesh.registry, mesh.matcher, client)
        self._client = client
        self._refresher = RegistryRefresher(mesh.registry, client, lambda: scheduler.config, scheduler.clock)
        self._refreshing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._refresher.refresh(0)  # The config's agents must be routable by the first request.
        self._refreshing = keep_running("Refreshing the registry", self._refresher.run)

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        await self.dispatcher.close()
        await self._client.close()
