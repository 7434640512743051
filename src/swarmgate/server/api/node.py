"""Routes about the gateway itself: its health, status, metrics and config."""

import os
from collections.abc import Callable

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.config import ConfigError
from swarmgate.core.refusal import BadCall
from swarmgate.server.api.status import status_of
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response


class NodeRoutes:
    """Reports on the node and reloads its config. It is given the whole node, because the status covers all of it."""

    def __init__(self, node: Node, reload_config: Callable[[], None]) -> None:
        self._node = node
        self._scheduler = node.scheduler
        self._reload_config = reload_config

    async def healthz(self, inbound: Inbound) -> web.Response:
        if self._scheduler.draining:
            return json_response({"status": "draining"}, 503)
        return json_response({"status": "ok"})

    async def status(self, inbound: Inbound) -> web.Response:
        """Show the gates, models, agents and budgets, and the health of the store and the ledger."""
        await self._scheduler.catch_up()
        return json_response(status_of(self._node))

    async def metrics(self, inbound: Inbound) -> web.Response:
        node = self._node
        # Workers that share a store may also share a port, and a scrape reaches only one of them.
        process_label = str(os.getpid()) if node.store.shared else ""
        body = node.metrics.exposition(status_of(node), process_label)
        return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})

    async def reload(self, inbound: Inbound) -> web.Response:
        """Read the config file again. A bad one is refused with 422, and the old one stays."""
        try:
            self._reload_config()
        except ConfigError as error:
            raise BadCall(f"The config was refused, and the old one stays. {error}", 422) from None
        return json_response({})
