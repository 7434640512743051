"""vector-storm: workers that branch and query in parallel, on a database that somebody else uses too.

Each worker has required branches and as many speculative ones. A branch goes through a few rounds, in each of which it
calls a model and then sends a burst of queries. Without a gate the queries time out, and their retries add to the load.
"""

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

WORKERS = 30
BRANCHES_OF_EACH_KIND = 3  # required and speculative
ROUNDS_PER_BRANCH = 3
QUERIES_PER_ROUND = 20
TOKENS_PER_ROUND = 1500
# Without a gateway, a branch whose queries time out starts again from its first round.
ROUND_TIMEOUT_SECONDS = 2.0
ATTEMPTS_PER_BRANCH = 5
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
    """What the workers of one run share: the database, the random numbers, and the totals that the run reports."""

    def __init__(self, seed: int) -> None:
        self.database = Database(slots=8, seconds=0.015)
        self.rng = random.Random(seed)
        self.tokens_used = 0
        self.branches_pruned = 0
        self._required_done_at: list[float] = []

    async def call_model(self) -> None:
        self.tokens_used += TOKENS_PER_ROUND
        await asyncio.sleep(self.rng.uniform(1, 2))

    def note_branch_done(self, *, required: bool) -> None:
        if required:
            self._required_done_at.append(virtual_time.now())

    async def measure(self, worker: Callable[[int], Awaitable[object]], workers: int) -> Figures:
        """Runs the workers to their end, beside another user who queries the database directly ten times a second."""
        other_user_waits: list[float] = []

        def note_answer(sent_at: float, _query: object) -> None:
            other_user_waits.append(virtual_time.now() - sent_at)

        async def query_as_other_user() -> None:
            while True:
                await asyncio.sleep(0.1)
                self.database.query().add_done_callback(partial(note_answer, virtual_time.now()))

        other_user = asyncio.create_task(query_as_other_user())
        await asyncio.gather(*map(worker, range(workers)))
        other_user.cancel()
        # The database answers in order, so after this query the other user's slowest ones have been counted too.
        await self.database.query()
        return {
            "peak_queue": self.database.peak_queue,
            "other_p99_seconds": percentile(other_user_waits, 0.99),
            "required_done": len(self._required_done_at),
            "required_seconds": max(self._required_done_at, default=0),
            "pruned": self.branches_pruned,
            "tokens": self.tokens_used,
        }


async def ungated(seed: int, *, backs_off: bool) -> Figures:
    """A run without a gateway, in which a branch that times out tries again, at once or after a backoff."""
    storm = _Storm(seed)
    database = storm.database

    async def branch(*, required: bool) -> None:
        for attempt in range(ATTEMPTS_PER_BRANCH):
            with suppress(TimeoutError):
                for _ in range(ROUNDS_PER_BRANCH):
                    await storm.call_model()
                    async with asyncio.timeout(ROUND_TIMEOUT_SECONDS):
                        await asyncio.gather(*(database.query() for _ in range(QUERIES_PER_ROUND)))
                storm.note_branch_done(required=required)
                return
            if backs_off:
                await back_off(attempt, None, storm.rng)

    def worker(_number: int) -> Awaitable[object]:
        required = [branch(required=True) for _ in range(BRANCHES_OF_EACH_KIND)]
        speculative = [branch(required=False) for _ in range(BRANCHES_OF_EACH_KIND)]
        return asyncio.gather(*required, *speculative)

    return await storm.measure(worker, WORKERS)


async def gated(seed: int, *, prunes: bool = True, workers: int = WORKERS) -> Figures:
    """A run in which the workers use the real library, embedded. Without `prunes`, no branch may be dropped."""
    storm = _Storm(seed)

    @guard("vectors")
    async def query() -> None:
        await storm.database.query()

    async def branch(*, required: bool) -> None:
        for _ in range(ROUNDS_PER_BRANCH):
            async with lease("sim/big", input_tokens=TOKENS_PER_ROUND):
                await storm.call_model()
            await asyncio.gather(*(query() for _ in range(QUERIES_PER_ROUND)))
        storm.note_branch_done(required=required)

    async def worker(number: int) -> None:
        required = [partial(branch, required=True)] * BRANCHES_OF_EACH_KIND
        speculative = [partial(branch, required=False)] * BRANCHES_OF_EACH_KIND
        with task(f"worker-{number}", agent=f"worker-{number}"):
            if prunes:
                outcome = await fan_out(required, speculative)
            else:
                outcome = await fan_out(required + speculative)
        storm.branches_pruned += len(outcome.pruned)

    async with cluster(SETTINGS, seed) as (node,):
        # `swarmgate.embed` would run the gates in real time, so the library is linked to this loop's node by hand.
        previous_link = current.link
        current.link = Link(EmbeddedGates(node), asyncio.get_running_loop())
        try:
            return await storm.measure(worker, workers)
        finally:
            current.link = previous_link


def bench(seeds: int) -> Results:
    results = Results("vector-storm", COLUMNS, seeds)
    results.measure("Retry at once", partial(ungated, backs_off=False))
    results.measure("Retry with backoff", partial(ungated, backs_off=True))
    results.measure("Swarmgate, gate only", partial(gated, prunes=False))
    results.measure("Swarmgate, gate and pruning", gated)
    for workers in (1, 15, 60, 120):
        results.measure(f"The same, one seed, workers: {workers}", partial(gated, workers=workers), seeds=1)
    return results
