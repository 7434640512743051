"""A 405 says which methods would have been taken."""

import re

import pytest

from swarmgate.server.routes import ROUTES
from tests.support.provider import error
from tests.support.running import HI

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


async def test_allow_names_exactly_the_methods_that_a_route_takes(start):
    gateway = await start()
    for path in {re.sub(r"\{\w+\}", "x", route.path) for route in ROUTES}:
        taken, allowed = set(), []
        for method in METHODS:
            # Only the headers are read, since some routes stream without end.
            async with gateway.session.request(method, gateway.url + path, headers={"connection": "close"}) as got:
                if got.status == 405:
                    allowed.append(set(got.headers["allow"].split(", ")))
                else:
                    taken.add(method)
        assert allowed, path
        assert all(methods == taken for methods in allowed), path


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/openai/v1/chat/completions"),
        ("GET", "/openai/v1/models"),
        ("POST", "/tools/plain"),
        ("POST", "/tools/kit"),
        ("GET", "/tools/kit"),
        ("DELETE", "/tools/kit"),
    ],
)
async def test_a_providers_or_tools_405_keeps_its_own_allow(start, provider, method, path):
    gateway = await start(tools={"plain": {"url": provider.url}, "kit": {"url": provider.url, "protocol": "mcp"}})
    provider.usually = error(405, {"allow": "PUT, PATCH"})
    got = await gateway.request(method, path, json={"model": "m", "messages": HI, "id": 1, "method": "tools/call"})
    assert (got.status, got.headers["allow"]) == (405, "PUT, PATCH")
