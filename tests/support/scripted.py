"""The real runtime in virtual time, before a provider that is a plain function, with callers that act as SDKs do."""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.worlds.callers import Request
from swarmgate.sim.scenarios.worlds.provider import Job, Verdict, WorldProvider
from swarmgate.sim.scenarios.worlds.routes import MODEL, PROVIDER, ThroughGateway
from swarmgate.sim.scenarios.worlds.world import World, WorldLimit
from tests.support.virtual import STANDARD, now

OK = Verdict(200, {})
REFUSAL_SECONDS = 0.05


def limited(shape, calls_per_second, holds_calls, *, counts_tokens=False, **manners):
    """A provider with one limit, as in a world."""
    limit = WorldLimit(shape, counts_tokens, calls_per_second, holds_calls)
    return WorldProvider(replace(World(0, (limit,), calls_per_second, 1, 1), **manners))


class Plain:
    """A provider whose verdict is `decide(job)`."""

    def __init__(self, decide):
        self.begin = lambda job, now: decide(job)

    def end(self):
        pass


class Scene:
    """`attempts` has the time and the status of all that reached the provider."""

    def __init__(self, nodes, provider, refusal_seconds):
        self.nodes = nodes
        self.attempts = []
        self.endings = Counter()
        self._provider = provider
        self._refusal_seconds = refusal_seconds
        self._gateway = ThroughGateway(nodes, [self], 0)
        self._names = itertools.count()

    @property
    def gate(self):
        return self.nodes[0].models.catalog.entry(PROVIDER, MODEL, "").gate

    def count(self, status, since=0.0, until=float("inf")):
        return sum(each == status and since <= at < until for at, each in self.attempts)

    async def attempt(self, job):
        await asyncio.sleep(self._refusal_seconds / 2)
        verdict = self._provider.begin(job, now())
        self.attempts.append((now(), verdict.status))
        try:
            await asyncio.sleep(job.answer_seconds if verdict.status == 200 else self._refusal_seconds / 2)
        finally:
            if verdict.status == 200:
                self._provider.end()
        return verdict

    async def call(self, priority=STANDARD, *, agent="", seconds=1.0, tokens=500, is_broken=False, retries=0):
        """Returns the last status, and the seconds that the call took beyond its answer's."""
        job = Job(f"job-{next(self._names)}", tokens, seconds, is_broken)
        began_at = now()
        for retry in range(retries + 1):
            status, headers = await self._gateway.send(Request(job, agent, priority, retry))
            if status == 200 or retry == retries or headers.get("x-should-retry") == "false":
                break
            await asyncio.sleep(min(8, 0.5 * 2**retry))
        self.endings[status] += 1
        return status, now() - began_at - seconds

    @asynccontextmanager
    async def flood(self, callers, *arguments, **named):
        """Callers that each make one call after another, for as long as the block lasts."""

        async def loop():
            while True:
                await self.call(*arguments, **named)

        tasks = [asyncio.ensure_future(loop()) for _ in range(callers)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def scene(provider, *, nodes=1, refusal_seconds=REFUSAL_SECONDS, **model):
    """`model` is the model's config, and is usually empty."""
    async with cluster({"providers": {PROVIDER: {"models": {MODEL: model}}}}, 0, nodes) as running:
        yield Scene(running, provider if hasattr(provider, "begin") else Plain(provider), refusal_seconds)
