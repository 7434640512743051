"""Gates in this process: the gateway's own runtime, with no server in front of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from swarmgate.assembly import Node
from swarmgate.client.errors import SwarmgateError, refused
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.runtime.calls.tool import task_pressure


class EmbeddedGates:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def take(self, caller: Caller, ask: LeaseRequest) -> tuple[Grant, TaskPressure]:
        with _as_library_errors():
            lease = self._node.leases.open(caller, ask)
            return await self._node.leases.granted(lease), TaskPressure(lease.record.pressure, lease.record.advice, 0)

    async def renew(self, lease_id: str) -> None:
        with _as_library_errors():
            await self._node.leases.renew("", lease_id)

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None:
        with _as_library_errors():
            record = await self._node.leases.settle("", lease_id, settlement)
        return TaskPressure(record.pressure, record.advice, 0) if record else None

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure:
        return task_pressure(self._node.scheduler, caller, gates)

    async def cancel(self, task: str) -> None:
        with _as_library_errors():
            self._node.scheduler.task_tracker.cancel("", task)

    async def close(self) -> None:
        await self._node.__aexit__()


@contextmanager
def _as_library_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refused(refusal.reason, str(refusal), refusal.retry_after_seconds) from None
    except BadCall as error:
        raise SwarmgateError(str(error)) from None
