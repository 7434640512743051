"""The HTTP server: it checks where a request comes from, finds its route, and turns errors into replies."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from swarmgate.assembly import Node
from swarmgate.config import Config, ConfigError
from swarmgate.config.checks import RESERVED_NAMES
from swarmgate.config.values import suggestion
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.bodies import too_deep
from swarmgate.mesh.agent_client import AgentClient
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.refresher import RegistryRefresher
from swarmgate.server.dashboard.view import DashboardView
from swarmgate.server.http.inbound import Inbound, Uploads
from swarmgate.server.http.outbound import error_response, refusal_response
from swarmgate.server.http.trust import AccessControl, checked_path
from swarmgate.server.models.route import serve_provider
from swarmgate.server.routes import find_route
from swarmgate.server.tools.mcp import Cancellable
from swarmgate.server.tools.reports import read_gauges
from swarmgate.server.tools.route import serve_tool
from swarmgate.transport.addresses import is_loopback
from swarmgate.transport.connections import Connections

BACKLOG = 4096
STALLED_CALLER_SECONDS = 300  # that a caller may go without reading, while it holds a slot
IDLE_CONNECTION_SECONDS = 3630  # longer than any load balancer keeps one, so that it is never we who close first
_TELLING_HEADERS = {"anthropic-version": "anthropic", "x-goog-api-key": "gemini"}

log = logging.getLogger(__name__)


def _is_safe_to_log(entry: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request along with its bytes, which may hold a key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_safe_to_log)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CALLER_SECONDS * 1000)
    return listener


class Gateway:
    """Serves a node on a listening socket, for as long as its `async with` lasts."""

    def __init__(self, node: Node, listener: socket.socket, read_config: Callable[[], Config] | None = None) -> None:
        self.node = node
        self.after_reload: Callable[[], None] = lambda: None
        self._read_config = read_config or (lambda: node.config)
        self.host, self.port = listener.getsockname()[:2]
        self._listener = listener
        self._guard = AccessControl(node.config, on_loopback=is_loopback(self.host))
        self._uploads = Uploads()

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    async def __aenter__(self) -> Self:
        self.connections = Connections()
        self.cancellable = Cancellable()
        self.agent_links = AgentClient(lambda: self.node.config, self.port)
        self.delegations = Dispatcher(self.node.mesh, self.agent_links, self.node.tracing)
        self.board = DashboardView(self.node)
        upkeep = RegistryRefresher(self.node.mesh.registry, self.agent_links, lambda: self.node.config, self.node.clock)
        await upkeep.refresh(0)
        chores = upkeep.run(), self.board.keep(), read_gauges(self.node.scheduler, self.connections)
        self._chores = [asyncio.create_task(chore) for chore in chores]
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            logger=log,
            keepalive_timeout=IDLE_CONNECTION_SECONDS,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.25)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=BACKLOG).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for chore in self._chores:
            chore.cancel()
        await self._runner.cleanup()
        await self.delegations.close()
        await self.agent_links.close()
        await self.connections.close()

    def reload(self) -> None:
        """No call is dropped. Raises ConfigError, and the old config then stays."""
        config, old = self._read_config(), self.node.config
        if fixed := [key for key in ("store", "data_dir", "embedder") if getattr(config, key) != getattr(old, key)]:
            raise ConfigError([f"{key}: changes only with a restart" for key in fixed])
        self.node.configure(config)
        self._guard = AccessControl(config, on_loopback=is_loopback(self.host))

    async def drain(self) -> None:
        """Refuse what waits or comes, and give running calls `drain_seconds` to finish."""
        self.node.scheduler.drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.node.config.drain_seconds):
                while not all(gate.idle for gate in self.node.scheduler.gates.values()):
                    await asyncio.sleep(0.05)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        inbound = Inbound(request, self.node, self._guard, self._uploads)
        try:
            response = await self._route(inbound)
        except BadCall as error:
            response = error_response(inbound.errors_like, error)
        except Refusal as refusal:
            response = refusal_response(inbound.errors_like, refusal)
        except RecursionError:  # JSON that could just be read may be too deep to rewrite, further down the stack
            response = error_response(inbound.errors_like, too_deep())
        except ConnectionError:
            response = web.Response(status=499)  # the caller has left, and nobody will read this
        if self.node.scheduler.draining:
            response.force_close()  # so that the caller's next try opens a connection to another node
        return response

    async def _route(self, inbound: Inbound) -> web.StreamResponse:
        request = inbound.request
        raw_path = request.rel_url.raw_path
        first, _, rest = raw_path[1:].partition("/")
        if first in BY_LABEL:
            inbound.url_priority, raw_path = BY_LABEL[first], f"/{rest}"
            first, _, rest = rest.partition("/")
        self._guard.check_source(request, is_page=not first)
        inbound.raw_path, inbound.path = rest, checked_path(f"/{rest}")[1:]

        if first in self.node.config.providers:
            return await serve_provider(inbound, self.connections, first)
        if first == "tools":
            return await serve_tool(inbound, self.connections, self.cancellable)
        if found := find_route(request.method, f"/{first}/{inbound.path}" if rest else f"/{first}"):
            route, name = found
            if route.scope:
                inbound.key = self._guard.admit(request, route.scope)
            return await route.handler(self, inbound, name)
        raise self._not_found(inbound, first, raw_path)

    def _not_found(self, inbound: Inbound, first: str, raw_path: str) -> BadCall:
        telling = (api for header, api in _TELLING_HEADERS.items() if header in inbound.request.headers)
        inbound.errors_like = next(telling, "openai")
        self._guard.admit(inbound.request, "call")  # the message names providers
        if first in RESERVED_NAMES:
            return BadCall(f"There is no route {raw_path[:200]}.", 404)
        hint = suggestion(first[:100], self.node.config.providers)
        return BadCall(f"A base URL here begins with a provider's name, and none is named {first[:100]!r}; {hint}", 404)
