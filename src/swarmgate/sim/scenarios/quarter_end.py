"""quarter-end: 50 critical auditors with heavy calls share a quota with 450 trivial scrapers."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import Price
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Job, Model, Provider
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, Served, SimulatedCall

AUDITORS, SCRAPERS, SLOTS, TOKENS_PER_MINUTE, SECONDS = 50, 450, 50, 1_000_000, 600
MODELS = {"big": Model(TOKENS_PER_MINUTE, 0.5, 100, Price(2, 10, 0.2, 2), slots=SLOTS)}
SETTINGS = {
    "providers": {
        PROVIDER: {
            "api": "compatible",
            "accounting": {"output": "cap"},
            "base_url": "http://127.0.0.1:9/v1",
            "models": {"big": {"limits": {"tpm": TOKENS_PER_MINUTE, "concurrency": SLOTS}}},
        }
    }
}
COLUMNS = {
    "auditors_done_seconds": ("Auditors done", "{:,.0f} s"),
    "scraper_p95_seconds": ("Scraper p95", "{:.1f} s"),
    "scraper_calls": ("Scraper calls answered", "{:,.0f}"),
    "provider_429s": ("429s", "{:,.0f}"),
}


@dataclass
class FixedShares:
    """Each agent earns an equal share of the quota, starts with a minute's worth, and saves up for its calls."""

    direct: Route
    spent: Counter[str] = field(default_factory=Counter)

    async def call(self, asked: SimulatedCall) -> Served:
        self.spent[asked.agent] += asked.job.input_tokens + (asked.knobs.max_tokens or 0)
        affordable_at = self.spent[asked.agent] / (TOKENS_PER_MINUTE / (AUDITORS + SCRAPERS)) * 60 - 60
        await asyncio.sleep(max(0.0, affordable_at - virtual_time.now()))
        return await self.direct.call(asked)


async def _audit(route: Route, name: str) -> float:
    for turn in range(10):
        job = Job(f"{name}-{turn}", 0, 6000, 2000)
        await route.call(SimulatedCall(job, Knobs("big", max_tokens=4000), Priority.CRITICAL, name))
    return virtual_time.now()


async def _scrape(route: Route, name: str, at: float) -> float:
    await asyncio.sleep(at)
    await route.call(
        SimulatedCall(Job(f"{name}-{at}", 0, 300, 100), Knobs("big", max_tokens=200), Priority.TRIVIAL, name)
    )
    return virtual_time.now() - at


async def _play(route: Route, provider: Provider, seed: int, scrapers: int) -> Figures:
    rng, scrapes = random.Random(seed), []
    for number in range(scrapers):
        at = 0.0
        while (at := at + rng.expovariate(1 / 60)) < SECONDS:
            scrapes.append(asyncio.create_task(_scrape(route, f"scraper-{number}", at)))
    audits = await asyncio.gather(*(_audit(route, f"auditor-{number}") for number in range(AUDITORS)))
    waits = await asyncio.gather(*scrapes)
    return {
        "auditors_done_seconds": max(audits),
        "scraper_p95_seconds": percentile(waits or [0], 0.95),
        "scraper_calls": len(waits),
        "provider_429s": provider.throttled,
    }


async def ungated(seed: int, *, scrapers: int = SCRAPERS, fixed_shares: bool = False) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    direct = Direct(provider, random.Random(seed))
    return await _play(FixedShares(direct) if fixed_shares else direct, provider, seed, scrapers)


async def gated(seed: int) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(SETTINGS, seed) as nodes:
        route = Gated(nodes, provider, random.Random(seed))
        return await _play(route, provider, seed, SCRAPERS) | {"refused": route.failures}


def bench(seeds: int) -> Results:
    results = Results("quarter-end", COLUMNS, seeds)
    results.measure("Alone", partial(ungated, scrapers=0))
    results.measure("Backoff", ungated)
    results.measure("Fixed shares", partial(ungated, fixed_shares=True))
    results.measure("Swarmgate", gated)
    return results
