"""Gates in this process: the gateway's own runtime, with no server in front of it."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

from swarmgate.assembly import Node
from swarmgate.client.errors import SwarmgateError, refusal_error
from swarmgate.client.link import LocalAgent
from swarmgate.client.mesh_calls import MeshCall, MeshResult
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.runtime.tools import task_pressure

if TYPE_CHECKING:
    from swarmgate.client.embedded_mesh import EmbeddedMesh

_NO_GATEWAY_KEY = ""  # Leases and tasks belong to the gateway key that made them, and here there are no keys.


class EmbeddedGates:
    """The library's gates after `embed`. It owns the node that it is given, and closes it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._leases = node.leases
        self._scheduler = node.scheduler
        self._mesh: EmbeddedMesh | None = None

    async def take(self, caller: Caller, request: LeaseRequest, api_key: str | None) -> tuple[Grant, TaskPressure]:
        """`api_key` is ignored, because no proxied calls come here for a lease to share a gate with."""
        with _as_library_errors():
            lease = self._leases.open(caller, request)
            grant = await lease.wait_for_grant()
        return grant, _pressure_of(lease.record)

    async def renew(self, lease_id: str) -> None:
        with _as_library_errors():
            await self._leases.renew(_NO_GATEWAY_KEY, lease_id)

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None:
        with _as_library_errors():
            record = await self._leases.settle(_NO_GATEWAY_KEY, lease_id, settlement)
        return _pressure_of(record) if record else None

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure:
        return task_pressure(self._scheduler, self._node.models.catalog, caller, gates)

    async def cancel(self, task: str) -> None:
        task_tracker = self._scheduler.task_tracker
        with _as_library_errors():
            task_tracker.cancel(_NO_GATEWAY_KEY, task)

    async def score(self, request: ScoreRequest) -> None:
        with _as_library_errors():
            await self._node.scoring.score(_NO_GATEWAY_KEY, request)

    async def delegate(
        self, caller: Caller, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
    ) -> AsyncGenerator[MeshResult]:
        with _as_library_errors():
            async with aclosing(self._open_mesh().delegate(caller, call, blocked_loop)) as results:
                async for result in results:
                    yield result

    async def join(self, name: str, registration: Mapping[str, Any], address: str | LocalAgent) -> None:
        assert isinstance(address, LocalAgent)
        with _as_library_errors():
            await self._open_mesh().join(name, registration, address, _NO_GATEWAY_KEY)

    async def leave(self, name: str) -> None:
        self._open_mesh().leave(name)

    async def close(self) -> None:
        if self._mesh:
            await self._mesh.close()
        await self._node.__aexit__()

    def _open_mesh(self) -> "EmbeddedMesh":
        """The mesh is loaded and started at its first use, so a program without one does not pay for it."""
        from swarmgate.client.embedded_mesh import EmbeddedMesh

        if self._mesh is None:
            self._mesh = EmbeddedMesh(self._node)
        return self._mesh


def _pressure_of(record: CallRecord) -> TaskPressure:
    return TaskPressure(record.pressure, record.advice, 0)


@contextmanager
def _as_library_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal_error(refusal.reason, str(refusal), refusal.retry_after_seconds) from None
    except BadCall as error:
        raise SwarmgateError(str(error)) from None
