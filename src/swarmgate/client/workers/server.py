"""The HTTP server around a worker, and the URLs at which a gateway may reach it."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from aiohttp import web

from swarmgate.client.link import Handler
from swarmgate.client.parts import TEXT_TYPE
from swarmgate.dialects import a2a, a2a_errors, jsonrpc
from swarmgate.dialects.a2a_cards import card_reply
from swarmgate.dialects.a2a_requests import InvalidRequest, read_request
from swarmgate.dialects.bodies import Json, encode

BODY_BYTES_MAX = 32_000_000
_SPOKEN: tuple[a2a.Version, ...] = ("1.0",)


class WorkerServer:
    """Serves a worker's card, and passes A2A's requests to its handler."""

    def __init__(self, name: str, skill: Json, handler: Handler, host: str, port: int) -> None:
        self.url = ""  # For the card. It is known once the gateway has taken one of `own_urls`.
        self._name = name
        self._skill = skill
        self._handler = handler
        self._host = host.strip("[]")
        self._port = port
        self._started_at = time.time()

    async def __aenter__(self) -> Self:
        self._listener = _listen(self._host, self._port)
        app = web.Application(client_max_size=BODY_BYTES_MAX)
        app.add_routes([web.get("/.well-known/agent-card.json", self._serve_card), web.post("/", self._serve_rpc)])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def own_urls(self, gateway_url: str) -> list[str]:
        """The URLs to offer the gateway, in order.

        A wildcard is no address. The machine's name stands in for it, and since a gateway cannot resolve the name
        of every container, so do the addresses from which this machine reaches the gateway.
        """
        address, port = self._listener.getsockname()[:2]
        hosts = [self._host]
        if ip_address(address).is_unspecified:
            hosts = [socket.gethostname(), *await _addresses_facing(gateway_url, self._listener.family)]
        return [
            f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/" for host in dict.fromkeys(hosts)
        ]

    async def _serve_card(self, request: web.Request) -> web.Response:
        skill: Json = self._skill | {"tags": self._skill["tags"] or [self._skill["id"]]}  # A2A requires a tag.
        modes = {}
        if "inputModes" in skill:
            skill["inputModes"] = list(dict.fromkeys([TEXT_TYPE, *skill["inputModes"]]))
            modes["defaultInputModes"] = skill["inputModes"]
        card = a2a.card(self._name, skill["description"], "1", self.url or f"{request.url.origin()}/", [skill], _SPOKEN)
        reply = card_reply(card | modes, request.headers, self._started_at)
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    async def _serve_rpc(self, request: web.Request) -> web.StreamResponse:
        if "origin" in request.headers:
            raise web.HTTPForbidden(text="Web pages may not call a worker.")
        try:
            asked = read_request(await request.read(), request.headers, request.query, _SPOKEN)
        except web.HTTPRequestEntityTooLarge:
            explanation = f"The request is larger than {BODY_BYTES_MAX:,} bytes. Send a file by its URL."
            return _json(a2a_errors.error_reply(None, jsonrpc.INVALID_REQUEST, explanation), 413)
        except InvalidRequest as error:
            return _json(a2a_errors.error_reply(error.request_id, error.code, str(error)))
        async with aclosing(self._handler(asked.method, asked.params, request.headers)) as replies:
            first = await anext(replies)
            if "error" in first or asked.method not in (a2a.STREAM, a2a.SUBSCRIBE):
                return _json(jsonrpc.envelope(asked.id, first))
            return await _stream(request, asked.id, first, replies)


def _json(message: Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=encode(message), content_type="application/json")


async def _stream(
    request: web.Request, request_id: object, first: Json, later: AsyncIterator[Json]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-store"})

    async def write(reply: Json) -> None:
        await response.write(b"data: " + encode(jsonrpc.envelope(request_id, reply)) + b"\n\n")

    with suppress(ConnectionError):  # The subscriber has left, and the job goes on.
        await response.prepare(request)
        await write(first)
        async for reply in later:
            await write(reply)
    return response


def _listen(host: str, port: int) -> socket.socket:
    if ":" not in host:
        return socket.create_server((host, port))
    takes_both = ip_address(host).is_unspecified and socket.has_dualstack_ipv6()
    return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=takes_both)


async def _addresses_facing(gateway_url: str, listening: socket.AddressFamily) -> list[str]:
    """Connecting a datagram socket sends nothing. It only has the system choose a route."""
    gateway = urlsplit(gateway_url)
    family = socket.AF_INET if listening == socket.AF_INET else socket.AF_UNSPEC
    addresses: list[str] = []
    with suppress(OSError):
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(gateway.hostname, gateway.port or 80, family=family, type=socket.SOCK_DGRAM)
        for target_family, kind, _, _, target in found:
            with suppress(OSError), socket.socket(target_family, kind) as probe:
                probe.connect(target)
                addresses.append(probe.getsockname()[0])
    return addresses
