"""vector-storm: workers that branch and query in parallel, on a database that somebody else uses too."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from swarmgate.client.branches import fan_out
from swarmgate.client.embedded import EmbeddedGates
from swarmgate.client.guards import guard, lease
from swarmgate.client.link import Link, current
from swarmgate.client.tasks import task
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.database import Database
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import back_off

WORKERS, BRANCHES, ROUNDS, QUERIES, TOKENS = 30, 3, 3, 20, 1500
ROUND_TIMEOUT_SECONDS, TRIES = 2.0, 5
SETTINGS = {"providers": {"sim": {"api": "external"}}, "tools": {"vectors": {"pressure": {"max_latency_ms": 500}}}}
COLUMNS = {
    "peak_queue": ("Peak queue", "{:,.0f}"),
    "other_p99_seconds": ("Other user's p99", "{:.2f} s"),
    "required_done": ("Required done", "{:.0f}"),
    "required_seconds": ("in", "{:.1f} s"),
    "pruned": ("Pruned", "{:.0f}"),
    "tokens": ("Tokens", "{:,.0f}"),
}


class _Storm:
    def __init__(self, seed: int) -> None:
        self.database = Database(8, 0.015)
        self.rng = random.Random(seed)
        self.tokens = self.pruned = 0
        self.required_done_at: list[float] = []

    async def think(self) -> None:
        self.tokens += TOKENS
        await asyncio.sleep(self.rng.uniform(1, 2))

    async def measured(self, worker: Callable[[int], Awaitable[object]], workers: int) -> Figures:
        waits: list[float] = []

        def answered(asked_at: float, _: object) -> None:
            waits.append(virtual_time.now() - asked_at)

        async def other_user() -> None:
            while True:
                await asyncio.sleep(0.1)
                self.database.query().add_done_callback(partial(answered, virtual_time.now()))

        other = asyncio.create_task(other_user())
        await asyncio.gather(*map(worker, range(workers)))
        other.cancel()
        await self.database.query()
        return {
            "peak_queue": self.database.peak_queue,
            "other_p99_seconds": percentile(waits, 0.99),
            "required_done": len(self.required_done_at),
            "required_seconds": max(self.required_done_at, default=0),
            "pruned": self.pruned,
            "tokens": self.tokens,
        }


async def ungated(seed: int, *, backs_off: bool) -> Figures:
    storm = _Storm(seed)

    async def branch(required: bool) -> None:
        for attempt in range(TRIES):
            with suppress(TimeoutError):
                for _ in range(ROUNDS):
                    await storm.think()
                    async with asyncio.timeout(ROUND_TIMEOUT_SECONDS):
                        await asyncio.gather(*(storm.database.query() for _ in range(QUERIES)))
                storm.required_done_at += [virtual_time.now()] * required
                return
            if backs_off:
                await back_off(attempt, None, storm.rng)

    return await storm.measured(lambda _: asyncio.gather(*(branch(n < BRANCHES) for n in range(2 * BRANCHES))), WORKERS)


async def gated(seed: int, *, prunes: bool = True, workers: int = WORKERS) -> Figures:
    """The workers use the real library, embedded."""
    storm = _Storm(seed)

    @guard("vectors")
    async def query() -> None:
        await storm.database.query()

    async def branch(required: bool) -> None:
        for _ in range(ROUNDS):
            async with lease("sim/big", input_tokens=TOKENS):
                await storm.think()
            await asyncio.gather(*(query() for _ in range(QUERIES)))
        storm.required_done_at += [virtual_time.now()] * required

    async def worker(number: int) -> None:
        needed, extra = [partial(branch, True)] * BRANCHES, [partial(branch, False)] * BRANCHES
        with task(f"worker-{number}", agent=f"worker-{number}"):
            outcome = await (fan_out(needed, extra) if prunes else fan_out(needed + extra))
        storm.pruned += len(outcome.pruned)

    async with cluster(SETTINGS, seed) as (node,):
        before, current.link = current.link, Link(EmbeddedGates(node), asyncio.get_running_loop())
        try:
            return await storm.measured(worker, workers)
        finally:
            current.link = before


def bench(seeds: int) -> Results:
    results = Results("vector-storm", COLUMNS, seeds)
    results.measure("Retry at once", partial(ungated, backs_off=False))
    results.measure("Retry with backoff", partial(ungated, backs_off=True))
    results.measure("Swarmgate, gate only", partial(gated, prunes=False))
    results.measure("Swarmgate, gate and pruning", gated)
    for workers in (1, 15, 60, 120):
        results.measure(f"The same, one seed, workers: {workers}", partial(gated, workers=workers), seeds=1)
    return results
