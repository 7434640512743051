"""`/api/gates`: an operator's hand on what gates have learned."""

from aiohttp import web
from msgspec import Struct

from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.resets import reset_gates
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response


class Reset(Struct):
    """The names of this node's gates that were reset."""

    gates: list[str]


class GateRoutes:
    """Hands requests about one gate to the scheduler."""

    def __init__(self, scheduler: Scheduler, catalog: Catalog) -> None:
        self._scheduler = scheduler
        self._catalog = catalog

    async def reset(self, inbound: Inbound, name: str) -> web.Response:
        """Make a gate forget its learned limits, its pause, its outage and whom it holds apart, on every node."""
        return json_response(Reset(reset_gates(self._scheduler, self._catalog, name)))
