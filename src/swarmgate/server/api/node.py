"""Routes about the gateway itself: its health, status, metrics and config."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.config import ConfigError
from swarmgate.core.refusal import BadCall
from swarmgate.server.api.status import status_of
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response

log = logging.getLogger(__name__)


def note_refused_reload(node: Node, error: ConfigError) -> str:
    """Returns what it has logged. The status says only that it happened, since the error may quote the file."""
    message = f"The config was refused, and the old one stays. {error}"
    log.error("%s", message)
    node.roll_call.note_reload_refused()
    return message


class NodeRoutes:
    """Reports on the node and reloads its config. It is given the whole node, because the status covers all of it."""

    def __init__(self, node: Node, reload_config: Callable[[], Awaitable[None]]) -> None:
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
        process_label = str(os.getpid()) if node.store.shared else ""
        body = node.metrics.exposition(status_of(node), process_label)
        return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})

    async def reload(self, inbound: Inbound) -> web.Response:
        """Read the config file again. A bad one is refused with 422, and the old one stays."""
        await asyncio.shield(self._reload())  # It goes on if its caller leaves.
        return json_response({})

    async def _reload(self) -> None:
        try:
            await self._reload_config()
        except ConfigError as error:
            raise BadCall(note_refused_reload(self._node, error), 422) from None
