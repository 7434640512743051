"""Fixtures for the tests of the mesh, and of the routes in front of it."""

import pytest

from tests.support.agents import register


@pytest.fixture
def mesh(start, stack):
    """Starts a gateway with these agents on its mesh."""

    async def mesh(*agents, concurrency=1, **settings):
        gateway = await start(**settings)
        for agent in agents:
            await agent.start(stack)
            assert (await register(gateway, agent.name, url=agent.url, concurrency=concurrency)).status == 200
        return gateway

    return mesh


@pytest.fixture
async def scripted_mesh(start, provider):
    """A gateway whose one agent is the fake provider, registered without a card."""
    gateway = await start()
    await register(gateway, "scripted", url=provider.url, skills=[{"id": "echo"}], concurrency=1)
    return gateway
