"""The gateway's own routes, each with the scope that it needs."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from swarmgate.config import ConfigError, schema
from swarmgate.core.leases import LeaseAsk, Settlement
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.wire import Json
from swarmgate.mesh.listings import Registration
from swarmgate.mesh.router import Feedback, Query
from swarmgate.server import agent_routes, dashboard, lease_routes, mesh_mcp, mesh_route, pressure_routes, task_routes
from swarmgate.server.inbound import Inbound
from swarmgate.server.outbound import json_response
from swarmgate.server.status import status_of
from swarmgate.server.trust import KEY_HEADER

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

Handler = Callable[["Gateway", Inbound, str], Awaitable[web.StreamResponse]]


@dataclass
class Route:
    method: str
    path: str  # with at most one {name}
    scope: schema.Scope | None  # None: it needs no key
    handler: Handler
    summary: str
    body: type | None = None
    pattern: re.Pattern[str] = field(init=False)

    def __post_init__(self) -> None:
        self.pattern = re.compile(re.sub(r"\\{\w+\\}", "(.+)", re.escape(self.path)) + "/?")


async def healthz(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    draining = inbound.node.scheduler.draining
    return json_response({"status": "draining" if draining else "ok"}, 503 if draining else 200)


async def status(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    await inbound.node.scheduler.catch_up()
    return json_response(status_of(inbound.node))


async def metrics(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    node = inbound.node
    body = node.metrics.exposition(status_of(node), str(os.getpid()) if node.store.shared else "")
    return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})


async def openapi(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    return json_response(describe_api())


def describe_api() -> Json:
    """`/api` in OpenAPI 3.1, from the table of routes."""
    routes, paths = [route for route in ROUTES if route.path.startswith("/api/")], dict[str, Json]()
    bodies = [route.body for route in routes if route.body]
    references, components = msgspec.json.schema_components(bodies, ref_template="#/components/schemas/{name}")
    for route in routes:
        names = re.findall(r"\{(\w+)\}", route.path)
        operation: Json = {
            "summary": route.summary,
            "security": [{"key": [route.scope]}],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names
            ],
            "responses": {
                "200": {"description": "Done"},
                "default": {"description": "`error.message` names the cause"},
            },
        }
        if route.body:
            operation["requestBody"] = {
                "content": {"application/json": {"schema": references[bodies.index(route.body)]}}
            }
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    schemes = {"key": {"type": "apiKey", "in": "header", "name": KEY_HEADER}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Swarmgate", "version": "1"},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }


async def reload(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    try:
        gateway.reload()
    except ConfigError as error:
        raise BadCall(f"The config was refused, and the old one stays. {error}", 422) from None
    gateway.after_reload()
    return json_response({})


ROUTES = [
    Route("GET", "/healthz", None, healthz, "200 when ready, 503 while draining"),
    Route("GET", "/api/status", "read", status, "Gates, agents, budgets, and the health of the store and the ledger"),
    Route(
        "POST",
        "/api/leases",
        "call",
        lease_routes.take,
        "Wait at a gate for a call that you make yourself",
        LeaseAsk,
    ),
    Route("POST", "/api/leases/{id}/renew", "call", lease_routes.renew, "Keep a lease for another time to live"),
    Route(
        "POST",
        "/api/leases/{id}/settle",
        "call",
        lease_routes.settle,
        "End a lease, with what it used",
        Settlement,
    ),
    Route("GET", "/api/pressure", "call", pressure_routes.read, "The pressure that the caller's task is under"),
    Route(
        "GET",
        "/api/pressure/events",
        "call",
        pressure_routes.events,
        "Each change of a gate's pressure, as server-sent events",
    ),
    Route(
        "POST",
        "/api/pressure/{tool}",
        "register",
        pressure_routes.report,
        "A tool's own report",
        pressure_routes.ToolReport,
    ),
    Route("GET", "/api/tasks", "call", task_routes.list_open, "The key's tasks that have calls open"),
    Route("DELETE", "/api/tasks/{task}", "call", task_routes.cancel, "Cancel a task and all beneath it"),
    Route("GET", "/api/agents", "read", agent_routes.list_all, "The agents on the mesh"),
    Route("PUT", "/api/agents/{name}", "register", agent_routes.register, "Register or renew an agent", Registration),
    Route("DELETE", "/api/agents/{name}", "register", agent_routes.leave, "Take an agent off the mesh"),
    Route("POST", "/api/route", "call", agent_routes.route, "Rank the agents for a task, and send nothing", Query),
    Route(
        "POST",
        "/api/route/feedback",
        "register",
        agent_routes.feedback,
        "Say which agent was right for a task",
        Feedback,
    ),
    Route("POST", "/mesh", "call", mesh_route.rpc, "A2A 1.0 and 0.3, over JSON-RPC"),
    Route("GET", "/mesh/.well-known/agent-card.json", "call", mesh_route.card, "The mesh's A2A card"),
    Route("POST", "/mesh/mcp", "call", mesh_mcp.serve, "The mesh as an MCP server"),
    Route("POST", "/api/reload", "admin", reload, "Read the config file again"),
    Route("GET", "/api/openapi.json", "read", openapi, "This description"),
    Route("GET", "/api/dashboard", "read", dashboard.data, "What the dashboard shows. Its shape may change"),
    Route("GET", "/metrics", "read", metrics, "Prometheus"),
    Route("GET", "/", None, dashboard.page, "The dashboard"),
    Route("GET", "/_static/{file}", None, dashboard.page, "The dashboard's files"),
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
