"""The HTTP server: it checks where a request comes from, finds its route, and turns errors into replies."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Self, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from swarmgate.assembly import Node
from swarmgate.background import keep_running
from swarmgate.config import Config, ConfigError, schema
from swarmgate.config.checks import RESERVED_NAMES
from swarmgate.config.values import suggestion
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import too_deep_error
from swarmgate.mesh.agents.agent_client import AgentClient
from swarmgate.mesh.service import MeshService
from swarmgate.runtime.fleet import Fleet
from swarmgate.runtime.keys.registry import KeyRegistry
from swarmgate.runtime.keys.withdrawal import withdraw_removed_keys
from swarmgate.runtime.open_calls import OpenRequest
from swarmgate.runtime.price_warnings import warnings_about_prices
from swarmgate.server.api.agents import AgentRoutes
from swarmgate.server.api.gates import GateRoutes
from swarmgate.server.api.keys import KeyRoutes
from swarmgate.server.api.leases import LeaseRoutes
from swarmgate.server.api.node import NodeRoutes
from swarmgate.server.api.openapi import OpenApiRoutes
from swarmgate.server.api.outcomes import OutcomeRoutes
from swarmgate.server.api.pressure import PressureRoutes
from swarmgate.server.api.tasks import TaskRoutes
from swarmgate.server.api.usage import UsageRoutes
from swarmgate.server.dashboard.history import HistoryRoutes
from swarmgate.server.dashboard.page import DashboardRoutes
from swarmgate.server.dashboard.view import DashboardView
from swarmgate.server.http.acceptor import Acceptor
from swarmgate.server.http.body import BodyReader
from swarmgate.server.http.clients import Clients
from swarmgate.server.http.connection import ALL_HEADERS_BYTES_MAX, CallerConnection
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.mcp_cancellations import McpCancellations
from swarmgate.server.http.outbound import error_response, refusal_response
from swarmgate.server.http.redirects import Redirects
from swarmgate.server.http.trust import AccessControl, KeyMayBeNew, checked_path
from swarmgate.server.mesh.a2a import A2aRoutes
from swarmgate.server.mesh.mcp import MeshMcpRoutes
from swarmgate.server.models.credentials import SiteSender
from swarmgate.server.models.fleet import FleetPoller
from swarmgate.server.models.route import ModelRoutes
from swarmgate.server.routes import ROUTES, Router
from swarmgate.server.tools.prometheus import PrometheusPoller
from swarmgate.server.tools.route import ToolRoutes
from swarmgate.telemetry.modes import NOTHING_IS_ENFORCED
from swarmgate.transport.addresses import is_loopback
from swarmgate.transport.connections import Connections
from swarmgate.transport.descriptors import budget_of_this_process
from swarmgate.transport.downloads import Downloads

BACKLOG = 4096
HEADER_BYTES_MAX = 32_768  # For one header, or the URL. A token that lists a user's groups can pass aiohttp's 8,190.
STALLED_CALLER_SECONDS = 300  # A caller that reads nothing for this long is dropped, since it may hold a slot.
# This is longer than load balancers keep an idle connection, so we never close one just as they reuse it.
IDLE_CONNECTION_SECONDS = 3630
# A Vertex provider's base URL may end in this. google-genai forgets a project that it has read from the environment,
# and then sends no path at all, unless its base URL ends as Google's own do.
VERTEX_URL_SUFFIX = "/aiplatform.googleapis.com"
_RESTART_ONLY_SETTINGS = ("store", "data_dir", "embedder", "ledger.url")
_API_BY_HEADER = {"anthropic-version": "anthropic", "x-goog-api-key": "gemini", "amz-sdk-request": "bedrock"}

log = logging.getLogger(__name__)


def _is_safe_to_log(entry: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request along with its bytes, which may hold a key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_safe_to_log)


def _require_no_restart(old: Config, new: Config) -> None:
    if changed := [name for name in _RESTART_ONLY_SETTINGS if attrgetter(name)(new) != attrgetter(name)(old)]:
        raise ConfigError([f"{name}: changes only with a restart" for name in changed], new)


def _headers_too_large() -> web.Response:
    cause = f"The headers and the URL come to more than {ALL_HEADERS_BYTES_MAX // 1024} KiB. Send less."
    response = error_response("openai", BadCall(cause, 431))
    response.force_close()
    return response


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CALLER_SECONDS * 1000)
    return listener


class Gateway:
    """Serves a node on a listening socket, for as long as its `async with` lasts.

    It builds each family of routes once, with the parts of the node that the family needs, and it owns the
    connections and the background work.
    """

    def __init__(
        self,
        node: Node,
        listener: socket.socket,
        read_config: Callable[[], Config] | None = None,
        *,
        task_of_run: str = "",
    ) -> None:
        """`task_of_run` is for a gateway that serves one program. It is the task of a known client that sends no id."""
        self.after_reload: Callable[[], None] = lambda: None  # It is called after a reload through the API.
        self.host, self.port = listener.getsockname()[:2]
        self._node = node
        self._scheduler = node.scheduler
        self._read_config = read_config or self._config
        self._reloading = asyncio.Lock()  # An earlier reading of the file must not be applied after a later one.
        self._listener = listener
        self.keys = KeyRegistry(node.config, node.store, node.clock, keeps_ledger=node.ledger is not None)
        self._access = AccessControl(node.config, self.keys.keyring, on_loopback=is_loopback(self.host))
        self._clients = Clients(node.config.clients, task_of_run)
        self._body_reader = BodyReader(self._config)
        self.descriptors = budget_of_this_process()
        self._scheduler.open_calls.set_bound(self.descriptors.calls)

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    async def __aenter__(self) -> Self:
        node = self._node
        self._connections = Connections()
        self._connections.before_send = self._scheduler.open_calls.admit_ungated
        self._downloads = Downloads(self._config, self.port)
        self._mesh_service = MeshService(node.mesh, AgentClient(self._config, self.port), node.tracing)
        self._dispatcher = self._mesh_service.dispatcher
        self._dashboard = DashboardView(node)
        self._build_routes()
        self._prepare_providers()

        await self._mesh_service.start()
        await self.keys.start()
        fleet = Fleet(self._scheduler, node.models.catalog)
        self._background_tasks = [
            keep_running("Removing the agents of ended keys", self._remove_agents_of_ended_keys),
            keep_running("Sampling for the dashboard", self._dashboard.keep_sampling),
            keep_running("Answering the roll call", node.roll_call.run),
            keep_running("Polling Prometheus gauges", PrometheusPoller(self._scheduler, self._connections).run),
            keep_running("Polling self-hosted servers", FleetPoller(fleet, self._connections).run),
        ]

        self._acceptor = Acceptor(
            self._handle,
            self.descriptors,
            access_log=None,
            logger=log,
            keepalive_timeout=IDLE_CONNECTION_SECONDS,
            max_line_size=HEADER_BYTES_MAX,
            max_field_size=HEADER_BYTES_MAX,
        )
        self._runner = web.ServerRunner(self._acceptor, shutdown_timeout=0.25)
        await self._runner.setup()
        self._background_tasks.append(keep_running("Closing slow connections", self._acceptor.keep_sweeping))
        self._accepting = keep_running("Accepting connections", partial(self._acceptor.accept_from, self._listener))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._background_tasks:
            task.cancel()
        self._accepting.cancel()
        await asyncio.wait([self._accepting])  # The loop must have stopped watching the listener before it is closed.
        self._listener.close()
        await self._runner.cleanup()
        await self.keys.stop()
        await self._history_routes.close()
        await self._mesh_service.close()
        await self._downloads.close()
        await self._connections.close()

    async def reload(self) -> None:
        """Read the config again without dropping any call. Raises ConfigError, and the old config then stays."""
        async with self._reloading:
            old = self._config()
            try:
                new = await asyncio.to_thread(self._read_config)
                _require_no_restart(old, new)
                self.keys.require_keys_in(new)
            except ConfigError as error:
                raise ConfigError([*error.mistakes, *withdraw_removed_keys(self.keys.keyring, error)]) from None
            self._node.configure(new)
            self.keys.configure(new)
            self._access = AccessControl(new, self.keys.keyring, on_loopback=is_loopback(self.host))
            self._clients.configure(new.clients)
            self._prepare_providers()
            if old.keys and not new.keys:
                log.warning("The config no longer lists any key, so ANYONE who reaches this gateway may use it.")
            if new.mode != old.mode:
                log.warning("Gates and budgets are enforced from now on." if new.enforces else NOTHING_IS_ENFORCED)

    async def drain(self) -> None:
        """Refuse waiting and new calls, and give running calls `drain_seconds` to finish."""
        scheduler = self._scheduler
        scheduler.drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._config().drain_seconds):
                while not all(gate.is_idle for gate in scheduler.gates.values()):
                    await asyncio.sleep(0.05)

    def _config(self) -> Config:
        """A reload replaces the config, so whoever needs it is handed this method."""
        return self._scheduler.config

    async def _remove_agents_of_ended_keys(self) -> None:
        """They would go on being sent other teams' tasks."""
        while True:
            await asyncio.sleep(1)
            if self.keys.keyring.asks_for_keys:
                self._node.mesh.registry.remove_those_of(self.keys.keyring.has_ended)

    def _prepare_providers(self) -> None:
        self._node.cloud_credentials.warm_up(self._config())
        for warning in warnings_about_prices(self._config()):
            log.warning("%s", warning)

    async def _reload_from_api(self) -> None:
        try:
            await self.reload()
        finally:
            self.after_reload()  # Even a refused reload may withdraw keys, and must do so in every worker.

    def _build_routes(self) -> None:
        node = self._node
        scheduler = self._scheduler
        mesh = node.mesh
        cancellations = McpCancellations(scheduler.store)
        redirects = Redirects(self._config, self._connections, self._downloads)
        sender = SiteSender(self._connections, redirects, node.cloud_credentials)
        self._model_routes = ModelRoutes(self._config, node.models, sender, node.clock, node.tracing)
        self._tool_routes = ToolRoutes(scheduler, self._connections, redirects, cancellations, node.tracing)
        self._history_routes = HistoryRoutes(node)
        self._router = Router(
            NodeRoutes(node, self._reload_from_api),
            OpenApiRoutes(ROUTES),
            LeaseRoutes(node.leases, node.tracing),
            GateRoutes(scheduler, node.models.catalog),
            PressureRoutes(scheduler, node.models.catalog),
            TaskRoutes(scheduler.task_tracker),
            OutcomeRoutes(node.scoring),
            AgentRoutes(mesh, self._mesh_service.registrar, node.clock),
            A2aRoutes(self._config, mesh.registry, self._dispatcher, scheduler.open_calls),
            MeshMcpRoutes(mesh, self._dispatcher, cancellations),
            KeyRoutes(self.keys),
            UsageRoutes(node),
            self._history_routes,
            DashboardRoutes(self._dashboard),
        )

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(CallerConnection, request.protocol)
        if not connection.begin_request(request):
            return _headers_too_large()
        try:
            with OpenRequest(self._scheduler.open_calls) as open_request:
                response = await self._respond(request)
        finally:
            connection.end_request()
        connection.last_reply = response
        # A stream's headers have gone, so its caller cannot be told, and might send its next call just as we close.
        if (open_request.was_refused or self._acceptor.is_crowded) and not response.prepared:
            response.force_close()
        return response

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        inbound = Inbound(request, self._access, self._body_reader, self._clients)
        try:
            try:
                response = await self._route(inbound)
            except KeyMayBeNew:  # The key is checked before anything else is done, so the request can begin again.
                response = await self._route_after_reading_keys(inbound)
        except BadCall as error:
            response = error_response(inbound.errors_like, error)
        except Refusal as refusal:
            response = refusal_response(inbound, refusal)
        except RecursionError:
            # JSON that was only just shallow enough to decode may be too deep to encode further down the stack.
            response = error_response(inbound.errors_like, too_deep_error())
        except ConnectionError:
            response = web.Response(status=499)  # The caller has left, so nobody will read this.
        if self._scheduler.draining:
            response.force_close()  # The caller's next try then opens a new connection, which reaches another node.
        return response

    async def _route_after_reading_keys(self, inbound: Inbound) -> web.StreamResponse:
        """Only the ledger can show that a key is wrong. SDKs give up after a 401, and try again after a 503."""
        has_caught_up = await self.keys.catch_up()
        try:
            return await self._route(inbound)
        except KeyMayBeNew:
            if has_caught_up:
                raise
            raise BadCall("This node cannot read its ledger just now, and so cannot check this key.", 503) from None

    async def _route(self, inbound: Inbound) -> web.StreamResponse:
        """A path is an optional priority, then a provider's name, `tools`, or one of the gateway's own routes."""
        request = inbound.request
        raw_path = request.rel_url.raw_path
        first, _, rest = raw_path[1:].partition("/")
        if first in BY_LABEL:
            inbound.url_priority = BY_LABEL[first]
            raw_path = f"/{rest}"
            first, _, rest = rest.partition("/")
        self._access.check_source(request, is_page=not first)
        provider = self._scheduler.config.providers.get(first)
        if provider and provider.api == "vertex":
            rest = rest.removeprefix(f"{VERTEX_URL_SUFFIX[1:]}/")
        inbound.raw_path = rest
        inbound.path = checked_path(f"/{rest}")[1:]

        if "upgrade" in request.headers and (provider or first == "tools"):
            self._refuse_websocket(inbound, provider)
        if provider:
            return await self._model_routes.serve(inbound, first)
        if first == "tools":
            return await self._tool_routes.serve(inbound)
        found = self._router.find(request.method, f"/{first}/{inbound.path}" if rest else f"/{first}")
        if found is None:
            raise self._not_found(inbound, first, raw_path)
        if found.scope:
            inbound.key = self._access.admit(request, found.scope)
        return await found.handler(inbound, *found.path_names)

    def _refuse_websocket(self, inbound: Inbound, provider: schema.Provider | None) -> None:
        """Codex tries a WebSocket first, and only a 426 makes it turn to HTTP at once. Other upgrades are ignored."""
        if "websocket" not in inbound.request.headers["upgrade"].lower():
            return
        if provider:
            inbound.errors_like = APIS[provider.api].errors_like
        self._access.admit(inbound.request, "call")
        raise BadCall("WebSockets are not relayed, because a gate cannot see the calls inside one. Use HTTP.", 426)

    def _not_found(self, inbound: Inbound, first: str, raw_path: str) -> BadCall:
        request = inbound.request
        # The path does not tell which SDK is calling, but its headers may, and it can only read its own errors.
        apis = (api for header, api in _API_BY_HEADER.items() if header in request.headers)
        inbound.errors_like = next(apis, "openai")
        self._access.admit(request, "call")  # The message below names providers, so it needs a key.
        if first in RESERVED_NAMES:
            return BadCall(f"There is no route {raw_path[:200]}.", 404)
        hint = suggestion(first[:100], self._config().providers)
        return BadCall(f"A base URL here begins with a provider's name, and none is named {first[:100]!r}; {hint}", 404)
