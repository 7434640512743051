"""The real runtime in virtual time, before a model whose deployments a test describes."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import StatedPrice
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Model, Provider, Workload
from swarmgate.sim.kit.routes import SimulatedCall, SimulatedReply, SimulatedUpstream, request_of
from tests.support.virtual import STANDARD, now

UNLIMITED = Model(float("inf"), 0.0, 10.0, StatedPrice(0, 0, 0, 0))


class Deployments:
    """Each deployment is `name/m`, with a cache of its own. `troubles` gives the ending of all calls to one."""

    def __init__(self, nodes, names):
        self.nodes = nodes
        self.providers = {name: Provider({"m": UNLIMITED, "small": UNLIMITED}, now) for name in names}
        self.troubles = {}
        self.failure_seconds = 0.02
        self.attempts = []
        self.records = []
        self._rng = random.Random(0)
        self._names = itertools.count()

    def give_quota(self, name, **figures):
        """One that the gateway is not told of."""
        self.providers[name].models["m"] = replace(UNLIMITED, **figures)

    def sent(self, since=0.0):
        return Counter(name for at, name in self.attempts if at >= since)

    async def call(self, priority=STANDARD, *, seconds=1.0, tokens=900, talk=None, turn=0, signed=False, **caller):
        workload = Workload(talk or f"talk-{next(self._names)}", turn, tokens, round(10 * seconds))
        request = request_of(SimulatedCall(workload, Knobs("m", max_tokens=round(10 * seconds)), priority, "", signed))
        node = self._rng.choice(self.nodes)
        record = CallRecord("model", Caller(priority=priority, **caller), "front/m", node.clock.wall())
        try:
            await ModelCall(node.models, record, request, "front", "").run(_Upstream(self, workload))
        except Refusal as refusal:
            record.trace = refusal
        self.records.append(record)
        return record

    def later(self, *arguments, **named):
        return asyncio.ensure_future(self.call(*arguments, **named))

    @asynccontextmanager
    async def flood(self, callers, *arguments, **named):
        """Callers that each make one call after another, for as long as the block lasts."""

        async def loop():
            while True:
                await self.call(*arguments, **named)
                await asyncio.sleep(0.001)

        tasks = [asyncio.ensure_future(loop()) for _ in range(callers)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


class _Upstream:
    def __init__(self, pool, workload):
        self._pool = pool
        self._workload = workload

    async def send(self, dispatch):
        pool = self._pool
        name = dispatch.deployment.site.provider
        pool.attempts.append((now(), name))
        ending = pool.troubles.get(name)
        if ending is None:
            upstream = SimulatedUpstream(pool.providers[name], self._workload, pool._rng, sends_headers=False)
            return await upstream.send(dispatch)
        await asyncio.sleep(600 if ending is Ending.LOST else pool.failure_seconds)
        reply = SimulatedReply(dispatch.knobs, None)
        reply.ending = ending
        reply.status = 429 if ending is Ending.THROTTLED else 503
        return reply


@asynccontextmanager
async def pool_of(sections, *, front=None, nodes=1, **settings):
    """`sections` has each deployment's config by its name, and may give it an `order`. `front` is the pool's own."""
    hosted = {"api": "openai", "base_url": "http://127.0.0.1:9", "api_key": "unused"}
    listed = [{"model": f"{name}/m", "order": section.get("order", 1)} for name, section in sections.items()]
    providers = {"front": hosted | {"models": {"m": {"deployments": listed, **(front or {})}}}}
    for name, section in sections.items():
        providers[name] = hosted | {"models": {"m": {key: value for key, value in section.items() if key != "order"}}}
    async with cluster({"providers": providers, **settings}, 0, nodes) as running:
        yield Deployments(running, providers)


def slots(count, **more):
    return {"limits": {"concurrency": count}, **more}
