"""The dashboard's routes: its files, and its data."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

_STATIC = {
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


async def page(gateway: "Gateway", inbound: Inbound, name: str) -> web.Response:
    if (name := name or "index.html") not in _STATIC:
        raise BadCall("There is no such file.", 404)
    return web.Response(body=static_file(name), content_type=_STATIC[name], charset="utf-8", headers=_PAGE_HEADERS)


async def data(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    return json_response(gateway.board.view(inbound.request.query.get("filter", "").lower()))
