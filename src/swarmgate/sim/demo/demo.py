"""Runs a swarm over real HTTP, first through a real gateway and then without it.

The models and the database are simulated. This module starts the servers and orders the runs; `swarm` has the agents.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from tempfile import TemporaryDirectory

import aiohttp

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.client import setup
from swarmgate.server.gateway import Gateway, listen
from swarmgate.sim.demo.http_provider import provider_app, serving, sped_up
from swarmgate.sim.demo.swarm import READ_SKILL, READERS, Measurements, Readers, Searchers, review_pull_requests
from swarmgate.sim.scenarios import pr_day

SPEED = 8  # The provider's clock runs this many times faster than ours, so that the demo fits in a minute.
PHASE_SECONDS = 25
DEAD_URL = "http://127.0.0.1:9/"


async def run(port: int, announce: Callable[[str], None]) -> tuple[Measurements, Measurements]:
    """Gives the figures without the gateway, and those with it. `announce` gets the gateway's URL once it is up."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        session = await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        searchers = Searchers(session)
        readers = Readers(session)
        # The two runs of the reviews overlap, so each has a provider, and thus a quota, of its own.
        ungated_provider = sped_up(pr_day.MODELS, SPEED)
        gated_provider = sped_up(pr_day.MODELS, SPEED)
        ungated_provider_url = await enter(serving(provider_app(ungated_provider)))
        gated_provider_url = await enter(serving(provider_app(gated_provider)))
        database_url = await enter(serving(searchers.database_app()))
        data_dir = stack.enter_context(TemporaryDirectory())  # The dashboard's history needs a ledger.
        node = await enter(Node(_gateway_config(gated_provider_url, database_url, data_dir), traces=False))
        gateway = await enter(Gateway(node, listen("127.0.0.1", port)))
        await enter(_readers_on_mesh(readers, session, gateway.url))
        announce(gateway.url)
        await asyncio.sleep(1)

        # The reviews without a gateway are the slowest part, so they run through both phases.
        ungated_reviews = asyncio.ensure_future(
            review_pull_requests(session, ungated_provider_url, ungated_provider, SPEED)
        )
        stack.callback(ungated_reviews.cancel)
        gated = await asyncio.gather(
            review_pull_requests(session, f"{gateway.url}/sim", gated_provider, SPEED),
            searchers.measure(f"{gateway.url}/tools/vectors", PHASE_SECONDS),
            readers.measure([f"{gateway.url}/mesh"], PHASE_SECONDS),
        )
        ungated = await asyncio.gather(
            ungated_reviews,
            searchers.measure(database_url, PHASE_SECONDS),
            readers.measure(_agent_urls(node), PHASE_SECONDS),
        )
    return _merged(ungated), _merged(gated)


def _gateway_config(provider_url: str, database_url: str, data_dir: str) -> config.Config:
    settings = pr_day.settings(steps=True, speed=SPEED, base_url=f"{provider_url}/v1")
    settings["data_dir"] = data_dir
    settings["tools"] = {"vectors": {"url": database_url}}
    settings["budgets"] = [{"usd": 10, "per": "day"}]
    return config.from_mapping(settings)


@asynccontextmanager
async def _readers_on_mesh(readers: Readers, session: aiohttp.ClientSession, gateway_url: str) -> AsyncIterator[None]:
    """Puts the workers on the mesh, with one more that is registered but has died."""
    setup.connect(gateway_url, key="")
    workers = [asyncio.ensure_future(readers.serve(number)) for number in range(READERS)]
    try:
        dead_worker = {"url": DEAD_URL, "skills": [{"id": READ_SKILL}], "ttl_seconds": 120}
        response = await session.put(f"{gateway_url}/api/agents/dead-on-purpose", json=dead_worker)
        response.close()
        yield
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
        setup.disconnect()


def _agent_urls(node: Node) -> list[str]:
    """The fixed list of addresses that a swarm would use if it had no mesh. It includes the dead worker's."""
    registry = node.mesh.registry
    return [agent.listing.url for agent in registry.agents.values()]


def _merged(parts: Iterable[Measurements]) -> Measurements:
    return {label: figure for part in parts for label, figure in part.items()}
