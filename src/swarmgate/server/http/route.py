"""The description of one of the gateway's own routes."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Concatenate

from aiohttp import web

from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.trust import NeededScope

# A method of a family of routes. After the Inbound it takes the name in its path, if the path has one.
Handler = Callable[Concatenate[Any, Inbound, ...], Awaitable[web.StreamResponse]]


@dataclass
class Route:
    """One row of the table of routes. The handler's docstring is its summary in the OpenAPI description."""

    method: str
    path: str  # It has at most one {name}.
    scope: NeededScope | None  # With None, the route needs no key.
    handler: Handler
    body: type | None = None
    reply: type | None = None
    query: dict[str, str] = field(default_factory=dict)  # Each query parameter, and what it means.
    streams: bool = False  # If so, the reply is a stream of events, and `reply` is the type of each event's data.

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """The methods that it answers."""
        return ("GET", "HEAD") if self.method == "GET" else (self.method,)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\{\w+\\}", "(.+)", re.escape(self.path)) + "/?")
