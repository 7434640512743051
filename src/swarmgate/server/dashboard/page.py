"""The dashboard's routes: its files, and its data."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.server.dashboard.view import DashboardView
from swarmgate.server.http.inbound import Inbound

_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".txt": "text/plain"}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def static_file(name: str) -> bytes:
    return _static_files()[name]


@cache
def _static_files() -> dict[str, bytes]:
    """Every file that is shipped, by its path under static/. A caller's path is only ever looked up here."""
    return dict(_files_in(files(__package__) / "static", ""))


def _files_in(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _files_in(entry, f"{prefix}{entry.name}/")
        elif PurePosixPath(entry.name).suffix in _CONTENT_TYPES:
            yield prefix + entry.name, entry.read_bytes()


class DashboardRoutes:
    """Serves the page's static files, and the data that the page polls."""

    def __init__(self, view: DashboardView) -> None:
        self._view = view

    async def page(self, inbound: Inbound) -> web.Response:
        # A page that was opened at a proxy's prefix without the last slash can name no URL of ours but its own.
        return await self.file(inbound, "add-slash.js" if "add-slash" in inbound.request.query else "index.html")

    async def file(self, inbound: Inbound, name: str) -> web.Response:
        if name not in _static_files():
            raise BadCall("There is no such file.", 404)
        content_type = _CONTENT_TYPES[PurePosixPath(name).suffix]
        return web.Response(body=static_file(name), content_type=content_type, charset="utf-8", headers=_PAGE_HEADERS)

    async def data(self, inbound: Inbound) -> web.Response:
        return await self._view.respond(inbound)
