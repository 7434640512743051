"""The table of the gateway's own routes, each with the scope that it needs.

The table needs no running gateway, because its handlers are unbound methods. `Router` binds them. The routes of
providers and tools are not listed, since their paths come from the config.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.quality.outcomes import ScoreReceipt, ScoreRequest
from swarmgate.mesh.listings import Registration
from swarmgate.mesh.routing.router import Feedback, Query
from swarmgate.server.api import keys, usage
from swarmgate.server.api.agents import AgentRoutes, Agents, Ranking
from swarmgate.server.api.gates import GateRoutes, Reset
from swarmgate.server.api.leases import LeaseRoutes
from swarmgate.server.api.node import NodeRoutes
from swarmgate.server.api.openapi import OpenApiRoutes
from swarmgate.server.api.outcomes import OutcomeRoutes
from swarmgate.server.api.pressure import GatePressure, PressureRoutes, ToolReport
from swarmgate.server.api.status import AgentStatus, Status
from swarmgate.server.api.tasks import Cancellation, OpenTasks, TaskRoutes
from swarmgate.server.dashboard import history
from swarmgate.server.dashboard.page import DashboardRoutes
from swarmgate.server.http.outbound import WrongMethod
from swarmgate.server.http.route import Route
from swarmgate.server.http.trust import NeededScope
from swarmgate.server.mesh.a2a import A2aRoutes
from swarmgate.server.mesh.mcp import MeshMcpRoutes

_GATE = {"gate": "A gate's name. It may be repeated."}
_OWNER = {"owner": "The name of the key that made the task. Cancelling another key's task needs the admin scope."}
_TASK = {"task": "The task's name. It is required."}
_ROUTES_BY_FAMILY: dict[type, list[Route]] = {
    NodeRoutes: [
        Route("GET", "/healthz", None, NodeRoutes.healthz),
        Route("GET", "/metrics", "read", NodeRoutes.metrics),
        Route("GET", "/api/status", "read", NodeRoutes.status, reply=Status),
        Route("POST", "/api/reload", "admin", NodeRoutes.reload),
    ],
    OpenApiRoutes: [
        Route("GET", "/api/openapi.json", "read", OpenApiRoutes.description),
    ],
    LeaseRoutes: [
        Route("POST", "/api/leases", "call", LeaseRoutes.take, LeaseRequest, Grant),
        Route("POST", "/api/leases/{id}/renew", "call", LeaseRoutes.renew),
        Route("POST", "/api/leases/{id}/settle", "call", LeaseRoutes.settle, Settlement),
    ],
    GateRoutes: [
        Route("POST", "/api/gates/{name}/reset", "admin", GateRoutes.reset, reply=Reset),
    ],
    PressureRoutes: [
        Route("GET", "/api/pressure", "call", PressureRoutes.read, reply=TaskPressure, query=_GATE),
        Route(
            "GET", "/api/pressure/events", "call", PressureRoutes.follow, reply=GatePressure, query=_GATE, streams=True
        ),
        Route("POST", "/api/pressure/{tool}", "register", PressureRoutes.report, ToolReport, GatePressure),
    ],
    TaskRoutes: [
        Route("GET", "/api/tasks", "call", TaskRoutes.list_open, reply=OpenTasks),
        Route("DELETE", "/api/tasks", "call", TaskRoutes.cancel_by_query, reply=Cancellation, query=_TASK | _OWNER),
        Route("DELETE", "/api/tasks/{task}", "call", TaskRoutes.cancel, reply=Cancellation, query=_OWNER),
    ],
    OutcomeRoutes: [
        Route("POST", "/api/outcomes", "call", OutcomeRoutes.score, ScoreRequest, ScoreReceipt),
    ],
    AgentRoutes: [
        Route("GET", "/api/agents", "read", AgentRoutes.list_all, reply=Agents),
        Route("PUT", "/api/agents/{name}", "register", AgentRoutes.register, Registration, AgentStatus),
        Route("DELETE", "/api/agents/{name}", "register", AgentRoutes.remove),
        Route("POST", "/api/route", "call", AgentRoutes.rank, Query, Ranking),
        Route("POST", "/api/route/feedback", "register", AgentRoutes.feedback, Feedback),
    ],
    A2aRoutes: [
        Route("POST", "/mesh", "call", A2aRoutes.rpc),
        Route("GET", "/mesh/.well-known/agent-card.json", "call", A2aRoutes.card),
    ],
    MeshMcpRoutes: [
        Route("POST", "/mesh/mcp", "call", MeshMcpRoutes.serve),
    ],
    keys.KeyRoutes: keys.ROUTES,
    usage.UsageRoutes: usage.ROUTES,
    history.HistoryRoutes: history.ROUTES,
    DashboardRoutes: [
        Route("GET", "/", None, DashboardRoutes.page),
        Route("GET", "/_static/{file}", None, DashboardRoutes.file),
        # This is not part of the API. Its shape changes along with the page.
        Route("GET", "/_dashboard", "read", DashboardRoutes.data),
    ],
}
ROUTES = [route for routes in _ROUTES_BY_FAMILY.values() for route in routes]


class FoundRoute(NamedTuple):
    """The route that a request matches, with the name in its path."""

    scope: NeededScope | None
    handler: Callable[..., Awaitable[web.StreamResponse]]  # It takes the Inbound, followed by the `path_names`.
    path_names: tuple[str, ...]


class Router:
    """The table of routes, with each handler bound to the one instance of its family."""

    def __init__(self, *families: object) -> None:
        instances = {type(family): family for family in families}
        self._routes = [
            (route, partial(route.handler, instances[family]))
            for family, routes in _ROUTES_BY_FAMILY.items()
            for route in routes
        ]

    def find(self, method: str, path: str) -> FoundRoute | None:
        """None for an unknown path. Raises WrongMethod for a known path that has no route with this method."""
        other_methods: list[str] = []
        for route, handler in self._routes:
            match = route.pattern.fullmatch(path)
            if match is None:
                continue
            if method in route.methods:
                return FoundRoute(route.scope, handler, match.groups())
            other_methods += route.methods
        if other_methods:
            raise WrongMethod(path, other_methods)
        return None
