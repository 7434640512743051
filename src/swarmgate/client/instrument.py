"""Puts the current task on requests to the gateway, in the HTTP clients that the official SDKs use.

Headers go on at the last step before the wire and come off after it, so a redirect cannot carry them away.
A request for any other host passes through untouched.
"""

import functools
import importlib
import importlib.util
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from swarmgate.client.gated_call import GatedCall
from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.client.link import Link, current
from swarmgate.client.patches import MethodPatch
from swarmgate.client.task_state import caller_of, current_task, record_pruning

_LOOPBACK_ALIASES = {"localhost": "127.0.0.1", "::1": "127.0.0.1"}

log = logging.getLogger("swarmgate")

_patches: list[MethodPatch] = []


def install() -> None:
    uninstall()
    for package in ("httpx", "httpx2"):
        _patch(package, "HTTPTransport", "handle_request", _around_httpx_request)
        _patch(package, "AsyncHTTPTransport", "handle_async_request", _around_httpx_async_request)
    # Google's async client uses aiohttp whenever it is installed, and Swarmgate installs it. aiohttp has no hook
    # for sessions that somebody else makes. Every request passes these two methods, once for each redirect.
    _patch("aiohttp", "ClientRequest", "send", _around_aiohttp_send)
    _patch("aiohttp", "ClientResponse", "start", _around_aiohttp_start)


def uninstall() -> None:
    while _patches:
        _patches.pop().undo()


def _patch(package: str, class_name: str, method_name: str, around: Callable[..., Any]) -> None:
    """A version of the package that lacks the method is left as it is, so that its requests go on working."""
    if not importlib.util.find_spec(package):
        return
    owner = getattr(importlib.import_module(package), class_name, None)
    if owner is not None and method_name in vars(owner):
        _patches.append(MethodPatch(owner, method_name, around))
    else:
        message = "This version of %s has no %s.%s, so Swarmgate cannot follow its requests to the gateway."
        log.warning(message, package, class_name, method_name)


def _around_httpx_request(send: Callable[..., Any], transport: object, request: Any) -> Any:
    link = _link_for(request)
    if link is None:
        return send(request)
    with GatedCall(link) as call, _labelled(link, request.headers):
        response = send(request)
        _note_reply(call, request.url, response.headers)
    return response


async def _around_httpx_async_request(send: Callable[..., Any], transport: object, request: Any) -> Any:
    link = _async_link_for(request)
    if link is None:
        return await send(request)
    async with GatedCall(link) as call:
        with _labelled(link, request.headers):
            response = await send(request)
        _note_reply(call, request.url, response.headers)
    return response


async def _around_aiohttp_send(send: Callable[..., Any], request: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """`send` writes the request's head, and does not wait for the reply."""
    link = _async_link_for(request)
    if link is None:
        return await send(*arguments, **keywords)
    with _labelled(link, request.headers):
        return await send(*arguments, **keywords)


async def _around_aiohttp_start(start: Callable[..., Any], response: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """`start` waits for the reply's head, and so for the gate."""
    link = _async_link_for(response)
    if link is None:
        return await start(*arguments, **keywords)
    async with GatedCall(link) as call:
        result = await start(*arguments, **keywords)
        _note_reply(call, response.url, response.headers)
    return result


def _link_for(request_or_response: object) -> Link | None:
    """The link to the gateway, if that is where the request goes."""
    link = current.link
    if link is None or not link.url:
        return None
    url_without_query = str(getattr(request_or_response, "url", "")).partition("?")[0]
    try:
        return link if _origin(url_without_query) == _origin(link.url) else None
    except ValueError:  # It is for the HTTP client to say what is wrong with the URL.
        return None


def _async_link_for(request_or_response: object) -> Link | None:
    """The library's own requests, which it makes on its own loop, are labelled already."""
    link = _link_for(request_or_response)
    return None if link is None or link.is_on_own_loop() else link


@functools.lru_cache(maxsize=256)
def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    host = parts.hostname or ""
    default_port = 443 if parts.scheme == "https" else 80
    return parts.scheme, _LOOPBACK_ALIASES.get(host, host), parts.port or default_port


@contextmanager
def _labelled(link: Link, headers: Any) -> Iterator[None]:
    """Add the task's headers and the gateway's key for the length of the block. The program's own headers stand."""
    labels = headers_of(caller_of(current_task()))
    if link.key:
        labels["x-swarmgate-key"] = link.key
    added = {name: value for name, value in labels.items() if name not in headers}
    headers.update(added)
    try:
        yield
    finally:
        for name in added:
            del headers[name]


def _note_reply(call: GatedCall, url: object, headers: Mapping[str, str]) -> None:
    # A reply that names no model is filed under the first two parts of its path, such as `tools/search`.
    gate_name = headers.get("x-swarmgate-served-by") or "/".join(str(url).split("/")[3:5])
    call.note_pressure(gate_name, pressure_in(headers))
    if headers.get("x-swarmgate-reason") == "pruned":
        record_pruning(call.task)
