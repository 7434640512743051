"""The route of the history's views. It is not part of the API, and its shapes change along with the page."""

import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.bodies import Json
from swarmgate.server.dashboard.history.calls import call_view, calls_view
from swarmgate.server.dashboard.history.figures import quality_view, spend_view, timeline_view
from swarmgate.server.dashboard.history.parameters import Parameters
from swarmgate.server.dashboard.history.reader import LedgerReader
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route
from swarmgate.store.ledger.connection import Connection

# A view checks its parameters at once, and gives the function that reads the ledger on another thread.
_VIEWS: dict[str, Callable[[Parameters], Callable[[Connection], Json]]] = {
    "timeline": timeline_view,
    "spend": spend_view,
    "quality": quality_view,
    "calls": calls_view,
    "call": call_view,
}


class HistoryRoutes:
    """Answers the page's questions about the past."""

    def __init__(self, node: Node) -> None:
        self._ledger = node.ledger
        self._store = node.store
        self._reader = LedgerReader(node.ledger.address) if node.ledger else None

    async def close(self) -> None:
        if self._reader:
            self._reader.close()

    async def read(self, inbound: Inbound, view: str) -> web.Response:
        if view not in _VIEWS:
            raise BadCall(f"There is no such view. The history has {', '.join(_VIEWS)}.", 404)
        question = _VIEWS[view](Parameters(inbound.request.query, time.time()))
        if self._ledger is None or self._reader is None:
            raise BadCall("This gateway keeps no ledger, so it has no history.", 404)
        answer = await self._reader.read(question)
        may_lack_nodes = self._store.nodes > 1 and isinstance(self._ledger.address, Path)
        caveats = {"write_error": self._ledger.error, "may_lack_nodes": may_lack_nodes}
        return json_response(answer | caveats, headers={"cache-control": "no-store"})


ROUTES = [Route("GET", "/_dashboard/history/{view}", "read", HistoryRoutes.read)]
