"""quarter-end: 50 critical auditors with heavy calls share a quota with 450 trivial scrapers.

The auditors should finish almost as soon as they would alone, and the scrapers should still get all their answers.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import StatedPrice
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Model, Provider, Workload
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, Served, SimulatedCall

AUDITORS = 50
CALLS_PER_AUDITOR = 10
SCRAPERS = 450
SCRAPING_SECONDS = 600
MEAN_SECONDS_BETWEEN_SCRAPES = 60
SLOTS = 50
TOKENS_PER_MINUTE = 1_000_000
MODELS = {
    "big": Model(
        TOKENS_PER_MINUTE, first_token_seconds=0.5, tokens_per_second=100, price=StatedPrice(2, 10, 0.2, 2), slots=SLOTS
    )
}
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
    """A baseline in which every agent earns an equal share of the quota, and saves up for each of its calls."""

    direct: Route
    tokens_spent: Counter[str] = field(default_factory=Counter)  # by agent

    async def call(self, call: SimulatedCall) -> Served:
        self.tokens_spent[call.agent] += call.workload.input_tokens + (call.knobs.max_tokens or 0)
        share_per_minute = TOKENS_PER_MINUTE / (AUDITORS + SCRAPERS)
        seconds_to_earn = self.tokens_spent[call.agent] / share_per_minute * 60
        affordable_at = seconds_to_earn - 60  # Each agent starts with a minute's worth.
        await asyncio.sleep(max(0.0, affordable_at - virtual_time.now()))
        return await self.direct.call(call)


async def _audit(route: Route, agent: str) -> float:
    """Makes one auditor's calls, one after another, and gives the time at which it finished."""
    for number in range(CALLS_PER_AUDITOR):
        workload = Workload(f"{agent}-{number}", turn=0, input_tokens=6000, answer_tokens=2000)
        await route.call(SimulatedCall(workload, Knobs("big", max_tokens=4000), Priority.CRITICAL, agent))
    return virtual_time.now()


async def _scrape(route: Route, agent: str, starts_at: float) -> float:
    """Makes one small call, and gives the seconds that it took."""
    await asyncio.sleep(starts_at)
    workload = Workload(f"{agent}-{starts_at}", turn=0, input_tokens=300, answer_tokens=100)
    await route.call(SimulatedCall(workload, Knobs("big", max_tokens=200), Priority.TRIVIAL, agent))
    return virtual_time.now() - starts_at


def _scrape_times(rng: random.Random) -> Iterator[float]:
    """When one scraper calls. It calls at random, without waiting for its earlier answers."""
    at = 0.0
    while True:
        at += rng.expovariate(1 / MEAN_SECONDS_BETWEEN_SCRAPES)
        if at >= SCRAPING_SECONDS:
            return
        yield at


async def _run_agents(route: Route, provider: Provider, seed: int, scrapers: int) -> Figures:
    rng = random.Random(seed)
    scrapes = [
        asyncio.create_task(_scrape(route, f"scraper-{number}", starts_at))
        for number in range(scrapers)
        for starts_at in _scrape_times(rng)
    ]
    audits_done_at = await asyncio.gather(*(_audit(route, f"auditor-{number}") for number in range(AUDITORS)))
    scrape_seconds = await asyncio.gather(*scrapes)
    return {
        "auditors_done_seconds": max(audits_done_at),
        "scraper_p95_seconds": percentile(scrape_seconds or [0], 0.95),
        "scraper_calls": len(scrape_seconds),
        "provider_429s": provider.throttled,
    }


async def ungated(seed: int, *, scrapers: int = SCRAPERS, fixed_shares: bool = False) -> Figures:
    """A run without a gateway, in which agents back off and retry."""
    provider = Provider(MODELS, virtual_time.now)
    direct = Direct(provider, random.Random(seed))
    route: Route = FixedShares(direct) if fixed_shares else direct
    return await _run_agents(route, provider, seed, scrapers)


async def gated(seed: int) -> Figures:
    """A run through Swarmgate."""
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(SETTINGS, seed) as nodes:
        route = Gated(nodes, provider, random.Random(seed))
        figures = await _run_agents(route, provider, seed, SCRAPERS)
        return figures | {"refused": route.failures}


def bench(seeds: int) -> Results:
    results = Results("quarter-end", COLUMNS, seeds)
    results.measure("Alone", partial(ungated, scrapers=0))
    results.measure("Backoff", ungated)
    results.measure("Fixed shares", partial(ungated, fixed_shares=True))
    results.measure("Swarmgate", gated)
    return results
