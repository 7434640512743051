"""coding-agents: recorded conversations with long, mostly cached prompts, under Anthropic's accounting."""

import asyncio
import gzip
import random
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct, field

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import Price
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Job, Model, Provider
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, SimulatedCall
from swarmgate.sim.scenarios.pr_day import TEAM

CONVERSATIONS, CALLS_MAX, THINK_SECONDS_MAX, STARTS_OVER_SECONDS, BLOCK_TOKENS = 200, 30, 10.0, 120.0, 64
MODELS = {"big": Model(2_000_000, 1.0, 80, Price(4, 20, 0.4, 5), charges_cap=False)}
SETTINGS = {
    "providers": {
        PROVIDER: {
            "api": "compatible",
            "accounting": {"cache_reads_free": True},
            "base_url": "http://127.0.0.1:9",
            "models": {"big": {"limits": {"input_tpm": 2_000_000}}},
        }
    }
}
COLUMNS = {
    "critical_p95_seconds": ("Critical p95", "{:,.0f} s"),
    "all_done_seconds": ("All done", "{:,.0f} s"),
    "dollars": ("Dollars", "{:,.0f}"),
    "provider_429s": ("429s", "{:,.0f}"),
    "calls": ("Calls", "{:,.0f}"),
}


class TracedCall(Struct):
    input_tokens: int | None = field(default=None, name="in")  # a sub-agent's entry has none
    out: int = 0
    think_time: float | None = None
    prefix_blocks: int = 0


class _Line(Struct):
    requests: list[TracedCall]


Trace = list[list[TracedCall]]


def read_trace(path: Path) -> Trace:
    """JSON lines, gzipped if the name ends in .gz. Raises OSError or ValueError."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        wanted = islice(filter(str.strip, lines), CONVERSATIONS)
        conversations = [msgspec.json.decode(line, type=_Line) for line in wanted]
    if not conversations:
        raise ValueError("it holds no conversation")
    return [[call for call in line.requests if call.input_tokens is not None][:CALLS_MAX] for line in conversations]


async def _converse(route: Route, name: str, priority: Priority, start: float, calls: list[TracedCall]) -> float:
    await asyncio.sleep(start)
    for turn, call in enumerate(calls):
        await asyncio.sleep(min(THINK_SECONDS_MAX, call.think_time or 0))
        job = Job(name, turn, call.input_tokens or 0, call.out, shared_tokens=call.prefix_blocks * BLOCK_TOKENS)
        await route.call(SimulatedCall(job, Knobs("big", max_tokens=64_000), priority, name))
    return virtual_time.now() - start


async def _play(trace: Trace, route: Route, provider: Provider, seed: int, *, only_critical: bool = False) -> Figures:
    rng = random.Random(seed)
    starts = [rng.uniform(0, STARTS_OVER_SECONDS) for _ in trace]
    cast = [(f"agent-{n}", TEAM[n % len(TEAM)], starts[n], calls) for n, calls in enumerate(trace)]
    cast = [member for member in cast if member[1] is Priority.CRITICAL or not only_critical]
    seconds = await asyncio.gather(*(_converse(route, *member) for member in cast))
    critical = [took for took, member in zip(seconds, cast, strict=True) if member[1] is Priority.CRITICAL]
    return {
        "critical_p95_seconds": percentile(critical, 0.95),
        "all_done_seconds": virtual_time.now(),
        "dollars": provider.dollars,
        "provider_429s": provider.throttled,
        "calls": provider.answered,
    }


async def ungated(trace: Trace, seed: int, *, only_critical: bool = False) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    return await _play(trace, Direct(provider, random.Random(seed)), provider, seed, only_critical=only_critical)


async def gated(trace: Trace, seed: int) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(SETTINGS, seed) as nodes:
        route = Gated(nodes, provider, random.Random(seed))
        return await _play(trace, route, provider, seed) | {"refused": route.failures}


def bench(seeds: int, trace: Trace) -> Results:
    results = Results("coding-agents", COLUMNS, seeds)
    results.measure("Alone", partial(ungated, trace, only_critical=True))
    results.measure("Backoff", partial(ungated, trace))
    results.measure("Swarmgate", partial(gated, trace))
    return results
