"""`/api/usage`."""

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route


class UsageRoutes:
    """Tells a key what it and its team have spent."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def read(self, inbound: Inbound) -> web.Response:
        return json_response({})


ROUTES = [Route("GET", "/api/usage", "any", UsageRoutes.read)]
