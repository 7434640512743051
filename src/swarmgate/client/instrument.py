"""Puts the current task on requests to the gateway, in the HTTP clients that the official SDKs use.

Headers go on at the last step before the wire and come off after it, so a redirect cannot carry them away.
"""

import asyncio
import functools
import importlib
import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.client.link import Link, current
from swarmgate.client.tasks import caller_of, current_task, note_pruned
from swarmgate.client.waiting import Waiting

_LOOPBACK = dict.fromkeys(("localhost", "::1"), "127.0.0.1")


@functools.cache
def install() -> None:
    for name in ("httpx", "httpx2"):
        if importlib.util.find_spec(name):
            _wrap_httpx(importlib.import_module(name))
    _wrap_aiohttp()


def _link_for(url: object) -> Link | None:
    link = current.link
    return link if link and link.url and _origin(str(url).partition("?")[0]) == _origin(link.url) else None


@functools.lru_cache(maxsize=256)
def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    host = parts.hostname or ""
    return parts.scheme, _LOOPBACK.get(host, host), parts.port or (443 if parts.scheme == "https" else 80)


@contextmanager
def _labelled(link: Link, headers: Any) -> Iterator[None]:
    """A header that the program set itself stands."""
    ours = headers_of(caller_of(current_task())) | ({"x-swarmgate-key": link.key} if link.key else {})
    added = {name: value for name, value in ours.items() if name not in headers}
    headers.update(added)
    try:
        yield
    finally:
        for name in added:
            del headers[name]


def _hear(waiting: Waiting, url: object, headers: Mapping[str, str]) -> None:
    waiting.hear(headers.get("x-swarmgate-served-by") or "/".join(str(url).split("/")[3:5]), pressure_in(headers))
    if headers.get("x-swarmgate-reason") == "pruned":
        note_pruned(waiting.task)


async def _send(request: Any, send: Any) -> Any:
    if not (link := _link_for(request.url)) or asyncio.get_running_loop() is link.loop:
        return await send(request)
    async with Waiting(link) as waiting:
        with _labelled(link, request.headers):
            response = await send(request)
        _hear(waiting, request.url, response.headers)
    return response


def _wrap_httpx(httpx: Any) -> None:
    send_sync, send_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    @functools.wraps(send_sync)
    def handle_request(transport: Any, request: Any) -> Any:
        if not (link := _link_for(request.url)):
            return send_sync(transport, request)
        with Waiting(link) as waiting, _labelled(link, request.headers):
            response = send_sync(transport, request)
            _hear(waiting, request.url, response.headers)
        return response

    @functools.wraps(send_async)
    async def handle_async_request(transport: Any, request: Any) -> Any:
        return await _send(request, functools.partial(send_async, transport))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


def _wrap_aiohttp() -> None:
    """Google's async client uses aiohttp whenever it is installed, and Swarmgate installs it."""
    request = aiohttp.ClientSession._request

    @functools.wraps(request)
    def _request(session: Any, method: str, url: Any, **options: Any) -> Any:
        if _link_for(session._build_url(url)):
            own = options.get("middlewares")
            options["middlewares"] = (*(session._middlewares if own is None else own), _send)
        return request(session, method, url, **options)

    aiohttp.ClientSession._request = _request  # type: ignore[method-assign, assignment]
