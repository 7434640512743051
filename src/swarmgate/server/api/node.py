"""Routes about the gateway itself: its health, status, metrics and config."""

import os
from typing import TYPE_CHECKING

from aiohttp import web

from swarmgate.config import ConfigError
from swarmgate.core.refusal import BadCall
from swarmgate.server.api.status import status_of
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway


async def healthz(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    draining = inbound.node.scheduler.draining
    return json_response({"status": "draining" if draining else "ok"}, 503 if draining else 200)


async def status(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """Gates, agents, budgets, and the health of the store and the ledger."""
    await inbound.node.scheduler.catch_up()
    return json_response(status_of(inbound.node))


async def metrics(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    node = inbound.node
    body = node.metrics.exposition(status_of(node), str(os.getpid()) if node.store.shared else "")
    return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})


async def reload(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """Read the config file again. A bad one is refused with 422, and the old one stays."""
    try:
        gateway.reload()
    except ConfigError as error:
        raise BadCall(f"The config was refused, and the old one stays. {error}", 422) from None
    gateway.after_reload()
    return json_response({})
