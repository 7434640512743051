"""The gateway's own routes, each with the scope that it needs."""

from typing import TYPE_CHECKING

from aiohttp import web

from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Registration
from swarmgate.mesh.router import Feedback, Query
from swarmgate.server.api import agents as agent_routes
from swarmgate.server.api import leases as lease_routes
from swarmgate.server.api import node as node_routes
from swarmgate.server.api import tasks as task_routes
from swarmgate.server.api.agents import Agents, Ranking
from swarmgate.server.api.openapi import describe
from swarmgate.server.api.pressure import GatePressure, ToolReport, follow_pressure, read_pressure, report_pressure
from swarmgate.server.api.status import AgentStatus, Status
from swarmgate.server.api.tasks import Cancellation, OpenTasks
from swarmgate.server.dashboard import page as dashboard
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route
from swarmgate.server.mesh import a2a as mesh_route
from swarmgate.server.mesh import mcp as mesh_mcp

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway


async def openapi(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """This description."""
    return json_response(describe(ROUTES))


_GATE = {"gate": "A gate's name. It may be repeated."}
_OWNER = {"owner": "The name of the key that made the task. Another key's needs the admin scope."}
ROUTES = [
    Route("GET", "/healthz", None, node_routes.healthz),
    Route("GET", "/metrics", "read", node_routes.metrics),
    Route("GET", "/api/status", "read", node_routes.status, reply=Status),
    Route("POST", "/api/reload", "admin", node_routes.reload),
    Route("GET", "/api/openapi.json", "read", openapi),
    Route("POST", "/api/leases", "call", lease_routes.take, LeaseRequest, Grant),
    Route("POST", "/api/leases/{id}/renew", "call", lease_routes.renew),
    Route("POST", "/api/leases/{id}/settle", "call", lease_routes.settle, Settlement),
    Route("GET", "/api/pressure", "call", read_pressure, reply=TaskPressure, query=_GATE),
    Route("GET", "/api/pressure/events", "call", follow_pressure, reply=GatePressure, query=_GATE, streams=True),
    Route("POST", "/api/pressure/{tool}", "register", report_pressure, ToolReport, GatePressure),
    Route("GET", "/api/tasks", "call", task_routes.list_open, reply=OpenTasks),
    Route("DELETE", "/api/tasks/{task}", "call", task_routes.cancel, reply=Cancellation, query=_OWNER),
    Route("GET", "/api/agents", "read", agent_routes.list_all, reply=Agents),
    Route("PUT", "/api/agents/{name}", "register", agent_routes.register, Registration, AgentStatus),
    Route("DELETE", "/api/agents/{name}", "register", agent_routes.leave),
    Route("POST", "/api/route", "call", agent_routes.route, Query, Ranking),
    Route("POST", "/api/route/feedback", "register", agent_routes.feedback, Feedback),
    Route("POST", "/mesh", "call", mesh_route.rpc),
    Route("GET", "/mesh/.well-known/agent-card.json", "call", mesh_route.card),
    Route("POST", "/mesh/mcp", "call", mesh_mcp.serve),
    Route("GET", "/", None, dashboard.page),
    Route("GET", "/_static/{file}", None, dashboard.page),
    Route("GET", "/_dashboard", "read", dashboard.data),  # no part of the API: its shape follows the page
]


def find_route(method: str, path: str) -> tuple[Route, str] | None:
    """The route and the name in its path. Raises BadCall for a known path with another method."""
    matches = [(route, match) for route in ROUTES if (match := route.pattern.fullmatch(path))]
    for route, match in matches:
        if route.method == method or (route.method, method) == ("GET", "HEAD"):
            return route, match[1] if match.lastindex else ""
    if matches:
        raise BadCall(f"{path[:200]} takes {' or '.join(route.method for route, _ in matches)}.", 405)
    return None
