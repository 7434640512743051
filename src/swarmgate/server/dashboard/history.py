"""The dashboard's history, from the ledger."""

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route


class HistoryRoutes:
    """Answers the page's questions about the past."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def close(self) -> None:
        """Stop whatever is still reading."""

    async def read(self, inbound: Inbound, view: str) -> web.Response:
        return json_response({})


ROUTES = [Route("GET", "/_dashboard/history/{view}", "read", HistoryRoutes.read)]
