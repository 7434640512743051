"""Describes `/api` in OpenAPI 3.1, from the table of routes and the types of their bodies and replies."""

import re
from collections.abc import Iterable
from typing import TypedDict

import msgspec
from aiohttp import web

from swarmgate.dialects.bodies import Json
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route
from swarmgate.server.http.trust import KEY_HEADER

_ABOUT = "The x-swarmgate- headers of a call apply here too. A gateway that lists no keys asks for none."
_TEXT = {"type": "string"}


class Cause(TypedDict):
    """If the gateway refused the call, `code` is the reason."""

    message: str
    type: str
    param: None
    code: str | None


class Failure(TypedDict):
    error: Cause


class OpenApiRoutes:
    """Serves the description of the routes that it is given."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = routes

    async def description(self, inbound: Inbound) -> web.Response:
        """Get this description."""
        return json_response(describe(self._routes))


def describe(routes: Iterable[Route]) -> Json:
    routes = [route for route in routes if route.path.startswith("/api/")]
    shapes = [Failure, *(shape for route in routes for shape in (route.body, route.reply) if shape)]
    references, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas: dict[type | None, Json] = {None: {"type": "object"}, **dict(zip(shapes, references, strict=True))}
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    key = {"type": "apiKey", "in": "header", "name": KEY_HEADER}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Swarmgate", "version": "1", "description": _ABOUT},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": key}},
    }


def _operation(route: Route, schemas: dict[type | None, Json]) -> Json:
    def content(shape: type | None, media_type: str = "application/json") -> Json:
        return {"content": {media_type: {"schema": schemas[shape]}}}

    names = re.findall(r"\{(\w+)\}", route.path)
    in_path = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names]
    in_query = [{"name": name, "in": "query", "description": why, "schema": _TEXT} for name, why in route.query.items()]
    reply = content(route.reply, "text/event-stream") if route.streams else content(route.reply)
    return {
        "summary": route.handler.__doc__,
        "security": [{"key": [] if route.scope == "any" else [route.scope]}],
        "parameters": in_path + in_query,
        **({"requestBody": content(route.body)} if route.body else {}),
        "responses": {
            "200": {"description": "Done", **reply},
            "default": {"description": "Refused, or a mistake in the call", **content(Failure)},
        },
    }
