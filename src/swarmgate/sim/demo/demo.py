"""A swarm over real HTTP, with and without a real gateway. The models and the database are simulated."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.client import setup
from swarmgate.client.workers import Job, worker
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.server.gateway import Gateway, listen
from swarmgate.sim.demo.http_provider import chat_body, provider_app, served_in, serving, sped_up
from swarmgate.sim.kit.database import Database
from swarmgate.sim.kit.results import percentile
from swarmgate.sim.kit.routes import Served, SimulatedCall, back_off
from swarmgate.sim.scenarios import pr_day

SPEED = 8
PHASE_SECONDS = 25
DEAD_URL = "http://127.0.0.1:9/"
Lines = dict[str, str]


@dataclass
class _Reviewers:
    session: aiohttp.ClientSession
    url: str
    rng: random.Random

    async def call(self, asked: SimulatedCall) -> Served:
        headers = {"x-swarmgate-priority": str(asked.priority), "x-swarmgate-agent": asked.agent}
        body, attempt = chat_body(asked), 0
        while True:
            async with self.session.post(f"{self.url}/v1/chat/completions", json=body, headers=headers) as response:
                if response.ok:
                    return served_in(await response.json(), asked)
            await back_off(attempt := attempt + 1, None, self.rng, SPEED)


async def _for_a_while(callers: int, call: Callable[[int], Awaitable[object]]) -> None:
    async def caller(number: int) -> None:
        while time.monotonic() < ends_at:
            await call(number)

    ends_at = time.monotonic() + PHASE_SECONDS
    await asyncio.gather(*map(caller, range(callers)))


class _Demo:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.providers = {gated: sped_up(pr_day.MODELS, SPEED) for gated in (False, True)}
        self.database = Database(8, 0.1)
        self.warm: list[bool] = []
        self.memories: list[list[str]] = [[], [], []]

    def database_app(self) -> web.Application:
        async def query(_: web.Request) -> web.Response:
            await self.database.query()
            return web.Response()

        app = web.Application()
        app.router.add_get("/", query)
        return app

    def reader(self, number: int) -> Awaitable[None]:
        @worker("Answers questions about documents", skill="read", concurrency=2, name=f"reader-{number + 1}")
        async def read(job: Job) -> str:
            memory = self.memories[number]
            self.warm.append(warm := job.text in memory)
            memory[:] = [*(other for other in memory if other != job.text), job.text][-4:]
            read.report_context(used=len(memory), max=6, warm=memory)
            await asyncio.sleep(0.2 if warm else 0.5)
            return "Read."

        return read.serve()

    async def reviews(self, url: str, *, gated: bool) -> Lines:
        figures = await pr_day.play(pr_day.Load(), _Reviewers(self.session, url, random.Random(0)), 0, SPEED)
        provider = self.providers[gated]
        return {
            "Scheduler: a critical review takes (p95)": f"{figures['critical_p95_seconds'] / SPEED:.0f} s",
            "Scheduler: 429s from the provider": f"{provider.throttled:,}",
            "Pool: a whole review takes": f"{figures['mean_review_seconds'] / SPEED:.0f} s",
            "Pool: dollars": f"{provider.dollars:.2f}",
        }

    async def searches(self, url: str) -> Lines:
        async def search(number: int) -> None:
            team = number % 4
            headers = {"x-swarmgate-agent": f"searcher-{team}", "x-swarmgate-task": f"incident/theory-{team}"}
            async with self.session.get(url, headers=headers) as response:
                await asyncio.sleep(0 if response.ok else 1)

        async def other_user(_: int) -> None:
            asked_at = time.monotonic()
            await self.database.query()
            waits.append(time.monotonic() - asked_at)
            await asyncio.sleep(0.2)

        waits: list[float] = []
        self.database.peak_queue = 0
        await asyncio.gather(_for_a_while(120, search), _for_a_while(1, other_user))
        return {
            "Backpressure: longest queue in the database": str(self.database.peak_queue),
            "Backpressure: another user's query takes (p99)": f"{percentile(waits, 0.99):.2f} s",
        }

    async def readings(self, urls: list[str]) -> Lines:
        async def ask(_: int) -> None:
            document, done = f"doc-{rng.randrange(12)}", False
            body = jsonrpc.request(a2a.SEND, {"message": a2a.new_message(document)})
            headers = {"x-swarmgate-capability": "read", "x-swarmgate-context": document}
            with suppress(aiohttp.ClientError):
                async with self.session.post(rng.choice(urls), json=body, headers=headers) as response:
                    done = "result" in await response.json()
            ended.append(done)

        rng, ended, self.warm = random.Random(0), list[bool](), []
        await _for_a_while(6, ask)
        return {
            "Mesh: tasks that failed, one worker being dead": f"{ended.count(False) / len(ended):.0%}",
            "Mesh: tasks that found their document warm": f"{sum(self.warm) / max(1, len(self.warm)):.0%}",
        }


async def run(port: int, announce: Callable[[str], None]) -> tuple[Lines, Lines]:
    """The figures without the gateway, and with it."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        demo = _Demo(await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))))
        plain, behind = [await enter(serving(provider_app(demo.providers[gated]))) for gated in (False, True)]
        database = await enter(serving(demo.database_app()))
        settings = pr_day.settings(steps=True, speed=SPEED, base_url=f"{behind}/v1")
        settings |= {"tools": {"vectors": {"url": database}}, "budgets": [{"usd": 10, "per": "day"}]}
        node = await enter(Node(config.from_mapping(settings), keeps_ledger=False, traces=False))
        url = (await enter(Gateway(node, listen("127.0.0.1", port)))).url
        await enter(_readers(demo, url))
        announce(url)
        await asyncio.sleep(1)

        reviews_without = asyncio.ensure_future(demo.reviews(plain, gated=False))  # the slowest part starts first
        stack.callback(reviews_without.cancel)
        with_it = await asyncio.gather(
            demo.reviews(f"{url}/sim", gated=True),
            demo.searches(f"{url}/tools/vectors"),
            demo.readings([f"{url}/mesh"]),
        )
        fixed_urls = [agent.listing.url for agent in node.mesh.registry.agents.values()]
        without = await asyncio.gather(reviews_without, demo.searches(database), demo.readings(fixed_urls))
    return without[0] | without[1] | without[2], with_it[0] | with_it[1] | with_it[2]


@asynccontextmanager
async def _readers(demo: _Demo, url: str) -> AsyncIterator[None]:
    """Three workers on the mesh, and a fourth that has died."""
    setup.connect(url, key="")
    workers = [asyncio.ensure_future(demo.reader(number)) for number in range(3)]
    try:
        dead = {"url": DEAD_URL, "skills": [{"id": "read"}], "ttl_seconds": 120}
        (await demo.session.put(f"{url}/api/agents/reader-4", json=dead)).close()
        yield
    finally:
        for each in workers:
            each.cancel()
        await asyncio.wait(workers)
        setup.disconnect()
