"""What the gateway knows of one of its own routes."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from aiohttp import web

from swarmgate.config.schema import Scope
from swarmgate.server.http.inbound import Inbound

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

Handler = Callable[["Gateway", Inbound, str], Awaitable[web.StreamResponse]]  # also gets the name in its path


@dataclass
class Route:
    """The handler's docstring is its summary in the OpenAPI description."""

    method: str
    path: str  # with at most one {name}
    scope: Scope | None  # None: it needs no key
    handler: Handler
    body: type | None = None
    reply: type | None = None
    query: dict[str, str] = field(default_factory=dict)  # each parameter, and what it means
    streams: bool = False  # its reply is a stream of events, each with a `reply` as its data

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\{\w+\\}", "(.+)", re.escape(self.path)) + "/?")
