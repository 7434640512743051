"""The dashboard's routes: its files, and its data."""

from functools import cache
from importlib.resources import files

from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.server.dashboard.view import DashboardView
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response

_CONTENT_TYPES = {
    "index.html": "text/html",
    "dashboard.js": "text/javascript",
    "dashboard.css": "text/css",
    "uPlot.iife.min.js": "text/javascript",
    "uPlot.min.css": "text/css",
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@cache
def static_file(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


class DashboardRoutes:
    """Serves the page's static files, and the data that the page polls."""

    def __init__(self, view: DashboardView) -> None:
        self._view = view

    async def file(self, inbound: Inbound, name: str = "index.html") -> web.Response:
        if name not in _CONTENT_TYPES:
            raise BadCall("There is no such file.", 404)
        body = static_file(name)
        return web.Response(body=body, content_type=_CONTENT_TYPES[name], charset="utf-8", headers=_PAGE_HEADERS)

    async def data(self, inbound: Inbound) -> web.Response:
        query = inbound.request.query
        return json_response(self._view.data(query.get("filter", "").lower()))
