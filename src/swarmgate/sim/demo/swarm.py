"""The demo's three kinds of agent. Each is given URLs to call, and does not know whether a gateway is behind them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from swarmgate.client.workers.worker import Job, worker
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.sim.demo.http_provider import chat_body, served_in
from swarmgate.sim.kit.database import Database
from swarmgate.sim.kit.provider import Provider
from swarmgate.sim.kit.results import percentile
from swarmgate.sim.kit.routes import Served, SimulatedCall, back_off
from swarmgate.sim.scenarios import pr_day

Measurements = dict[str, str]  # what the demo prints: each figure as text, by its label

SEARCHERS = 120
SEARCH_TEAMS = 4
READERS = 3
READING_CALLERS = 6
DOCUMENTS = 12
DOCUMENTS_REMEMBERED = 4
READ_SKILL = "read"


@dataclass
class _HttpRoute:
    """Sends simulated calls over real HTTP, and backs off and retries until each is answered."""

    session: aiohttp.ClientSession
    url: str
    rng: random.Random
    speed: float

    async def call(self, call: SimulatedCall) -> Served:
        headers = {"x-swarmgate-priority": str(call.priority), "x-swarmgate-agent": call.agent}
        body = chat_body(call)
        failures = 0
        while True:
            async with self.session.post(f"{self.url}/v1/chat/completions", json=body, headers=headers) as response:
                if response.ok:
                    return served_in(await response.json(), call)
            failures += 1
            await back_off(failures, None, self.rng, self.speed)


async def review_pull_requests(
    session: aiohttp.ClientSession, url: str, provider: Provider, speed: float
) -> Measurements:
    """Runs pr-day against `url`, behind which is `provider`. Times are given as the viewer of the demo saw them."""
    route = _HttpRoute(session, url, random.Random(0), speed)
    figures = await pr_day.play(pr_day.Traffic(), route, 0, speed)
    return {
        "Scheduler: a critical review takes (p95)": f"{figures['critical_p95_seconds'] / speed:.0f} s",
        "Scheduler: 429s from the provider": f"{provider.throttled:,}",
        "Pool: a whole review takes": f"{figures['mean_review_seconds'] / speed:.0f} s",
        "Pool: dollars": f"{provider.dollars:.2f}",
    }


class Searchers:
    """A small database, and far more agents than it can serve."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._database = Database(slots=8, seconds=0.1)

    def database_app(self) -> web.Application:
        async def query(_request: web.Request) -> web.Response:
            await self._database.query()
            return web.Response()

        app = web.Application()
        app.router.add_get("/", query)
        return app

    async def measure(self, url: str, seconds: float) -> Measurements:
        """The agents query through `url`, while another user of the database queries it directly."""
        other_user_waits: list[float] = []

        async def search(number: int) -> None:
            team = number % SEARCH_TEAMS
            headers = {"x-swarmgate-agent": f"searcher-{team}", "x-swarmgate-task": f"incident/theory-{team}"}
            async with self._session.get(url, headers=headers) as response:
                await asyncio.sleep(0 if response.ok else 1)

        async def query_as_other_user(_number: int) -> None:
            sent_at = time.monotonic()
            await self._database.query()
            other_user_waits.append(time.monotonic() - sent_at)
            await asyncio.sleep(0.2)

        self._database.peak_queue = 0
        await asyncio.gather(_keep_calling(search, SEARCHERS, seconds), _keep_calling(query_as_other_user, 1, seconds))
        return {
            "Backpressure: longest queue in the database": str(self._database.peak_queue),
            "Backpressure: another user's query takes (p99)": f"{percentile(other_user_waits, 0.99):.2f} s",
        }


class Readers:
    """Workers that answer faster about a document that they have read lately, and callers that give them tasks."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._found_warm: list[bool] = []  # for each task of the current measurement

    def serve(self, number: int) -> Awaitable[None]:
        """Runs one worker on the mesh, until it is cancelled."""
        remembered: list[str] = []  # The most recent document comes last.

        @worker("Answers questions about documents", skill=READ_SKILL, concurrency=2, name=f"reader-{number + 1}")
        async def read(job: Job) -> str:
            document = job.text
            is_warm = document in remembered
            self._found_warm.append(is_warm)
            if is_warm:
                remembered.remove(document)
            remembered.append(document)
            del remembered[:-DOCUMENTS_REMEMBERED]
            read.report_context(used=len(remembered), max=6, warm=remembered)
            await asyncio.sleep(0.2 if is_warm else 0.5)
            return "Read."

        return read.serve()

    async def measure(self, urls: list[str], seconds: float) -> Measurements:
        """Sends each task, about a random document, to a random one of `urls`."""
        rng = random.Random(0)
        succeeded: list[bool] = []
        self._found_warm = []

        async def send_task(_number: int) -> None:
            document = f"doc-{rng.randrange(DOCUMENTS)}"
            succeeded.append(await self._ask_about(document, rng.choice(urls)))

        await _keep_calling(send_task, READING_CALLERS, seconds)
        failed_share = succeeded.count(False) / len(succeeded)
        warm_share = sum(self._found_warm) / max(1, len(self._found_warm))
        return {
            "Mesh: tasks that failed, one worker being dead": f"{failed_share:.0%}",
            "Mesh: tasks that found their document warm": f"{warm_share:.0%}",
        }

    async def _ask_about(self, document: str, url: str) -> bool:
        """Sends one task, and says whether it was answered."""
        body = jsonrpc.request(a2a.SEND, {"message": a2a.new_message(document)})
        headers = {"x-swarmgate-capability": READ_SKILL, "x-swarmgate-context": document}
        with suppress(aiohttp.ClientError):
            async with self._session.post(url, json=body, headers=headers) as response:
                return "result" in await response.json()
        return False


async def _keep_calling(call: Callable[[int], Awaitable[object]], callers: int, seconds: float) -> None:
    """Each of the callers awaits `call(its number)` again and again, until `seconds` have passed."""
    ends_at = time.monotonic() + seconds

    async def caller(number: int) -> None:
        while time.monotonic() < ends_at:
            await call(number)

    await asyncio.gather(*map(caller, range(callers)))
