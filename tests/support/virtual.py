"""The real runtime in virtual time, in front of a model that a test describes."""

import asyncio
import functools
import itertools
import random
from contextlib import asynccontextmanager

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import StatedPrice
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Model, Provider, Workload
from swarmgate.sim.kit.routes import SimulatedCall, SimulatedUpstream, request_of

now = virtual_time.now
CRITICAL, STANDARD, TRIVIAL = Priority


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        return virtual_time.run(test(*arguments, **named))

    return run


class Bench:
    """Calls take a second. The provider charges input and cap."""

    def __init__(self, nodes, model, sends_headers):
        self.nodes, self.node, self.records = nodes, nodes[0], []
        self.provider = Provider({"big": model, "small": Model(float("inf"), 1.0, 1e9, StatedPrice(0, 0, 0, 0))}, now)
        self._sends_headers, self._rng, self._names = sends_headers, random.Random(0), itertools.count()

    @property
    def gate(self):
        return self.node.models.catalog.entry("sim", "big", "").gate

    async def call(
        self,
        priority=STANDARD,
        *,
        tokens=900,
        cap=100,
        conversation=None,
        turn=0,
        node=0,
        effort=None,
        signed=False,
        model="big",
        **caller,
    ):
        workload = Workload(conversation or f"talk-{next(self._names)}", turn, tokens, 10)
        request = request_of(SimulatedCall(workload, Knobs(model, effort, max_tokens=cap), priority, "", signed))
        record = CallRecord(
            "model",
            Caller(priority=priority, priority_source="header", **caller),
            f"sim/{model}",
            self.node.clock.wall(),
        )
        upstream = SimulatedUpstream(self.provider, workload, self._rng, self._sends_headers)
        try:
            await ModelCall(self.nodes[node].models, record, request, "sim", "").run(upstream)
        except Refusal as refusal:
            record.trace = refusal
        self.records.append(record)
        return record

    def later(self, *arguments, **named):
        return asyncio.ensure_future(self.call(*arguments, **named))

    async def loop(self, seconds, callers, *arguments, **named):
        """Callers that each send one call after another. Returns the records of those that ended in time."""
        ended = []

        async def caller():
            while True:
                ended.append(await self.call(*arguments, **named))
                await asyncio.sleep(0.001)

        tasks = [asyncio.ensure_future(caller()) for _ in range(callers)]
        await asyncio.sleep(seconds)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return ended


@asynccontextmanager
async def bench(
    big=None, *, provider_tpm=float("inf"), provider_burst=60, sends_headers=False, nodes=1, small=None, **settings
):
    models = {"big": big or {}, "small": small or {}}
    providers = {"sim": {"api": "external", "accounting": {"output": "cap"}, "models": models}}
    async with cluster({"providers": providers, **settings}, 0, nodes) as running:
        yield Bench(
            running, Model(provider_tpm, 1.0, 1e9, StatedPrice(0, 0, 0, 0), burst_seconds=provider_burst), sends_headers
        )
