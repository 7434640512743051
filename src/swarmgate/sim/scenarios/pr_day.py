"""pr-day: a burst of pull requests, each reviewed by one critical, two standard and two trivial agents."""

import asyncio
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import Price
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Job, Model, Provider
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, Served, SimulatedCall

MODELS = {
    "big": Model(600_000, 0.5, 100, Price(2, 10, 0.2, 2)),
    "small": Model(4_000_000, 0.3, 200, Price(0.1, 0.5, 0.01, 0.1)),
}
ASKED = Knobs("big", "high", max_tokens=4000)
TEAM = (Priority.CRITICAL, Priority.STANDARD, Priority.STANDARD, Priority.TRIVIAL, Priority.TRIVIAL)
CALLS_PER_AGENT = 4
ANSWER_TOKENS = 300
THINKING_TOKENS = {"high": 1200, "medium": 600, "low": 200}
STEPS = {
    "standard": [
        {"when": {"pressure": 0.5}, "effort": "medium"},
        {"when": {"pressure": 0.7}, "model": "small", "effort": "medium"},
    ],
    "trivial": [
        {"when": {"pressure": 0.3}, "model": "small", "effort": "medium"},
        {"when": {"pressure": 0.7}, "model": "small", "effort": "low"},
    ],
}
SMALL = {
    Priority.STANDARD: Knobs("small", "medium", max_tokens=4000),
    Priority.TRIVIAL: Knobs("small", "low", max_tokens=4000),
}
TUNED_SLOTS = {Priority.STANDARD: 8, Priority.TRIVIAL: 2}
COLUMNS = {
    "critical_p95_seconds": ("Critical p95", "{:.0f} s"),
    "mean_review_seconds": ("Mean review", "{:.0f} s"),
    "all_done_seconds": ("All done", "{:.0f} s"),
    "dollars": ("Dollars", "{:.2f}"),
    "provider_429s": ("429s", "{:,.0f}"),
    "unchanged": ("Unchanged", "{:.0%}"),
    "answers_cut": ("Cut", "{:.0f}"),
}


@dataclass(frozen=True)
class Load:
    requests: int = 30
    over_seconds: float = 60
    first_tokens: int = 3000
    signed: bool = False
    only_critical: bool = False


LOADS = {
    "30 requests": Load(),
    "8 requests": Load(requests=8),
    "60 requests": Load(requests=60),
    "15 long requests": Load(requests=15, first_tokens=15_000),
}


def settings(*, steps: bool, speed: float = 1, base_url: str = "http://127.0.0.1:9/v1") -> dict[str, object]:
    """The gateway's config. `speed` is for a provider whose clock runs that many times faster."""
    models: dict[str, dict[str, object]] = {
        name: {
            "limits": {"tpm": round(model.tokens_per_minute * speed), "burst_seconds": 60 / speed},
            "price": {
                "input": model.price.input,
                "cached_input": model.price.cached_input,
                "output": model.price.output,
            },
            "efforts": ["low", "medium", "high"],
        }
        for name, model in MODELS.items()
    }
    if steps:
        models["big"]["steps"] = STEPS
    provider = {"api": "compatible", "accounting": {"output": "cap"}, "base_url": base_url, "models": models}
    return {"providers": {PROVIDER: provider}}


def job_of(conversation: str, turn: int, input_tokens: int, factor: float) -> Job:
    def thinking(effort: str | None) -> int:
        return round(THINKING_TOKENS[effort or "high"] * factor)

    return Job(conversation, turn, input_tokens, round(ANSWER_TOKENS * factor), thinking)


@dataclass
class AlwaysSmall:
    direct: Route

    async def call(self, asked: SimulatedCall) -> Served:
        knobs = SMALL[asked.priority] if asked.priority is Priority.TRIVIAL else asked.knobs
        return await self.direct.call(replace(asked, knobs=knobs))


class TunedSlots:
    """A fixed number of calls of each priority on the big model, and the rest on the small one."""

    def __init__(self, direct: Route) -> None:
        self._direct = direct
        self._free = dict(TUNED_SLOTS)

    async def call(self, asked: SimulatedCall) -> Served:
        if asked.priority is Priority.CRITICAL:
            return await self._direct.call(asked)
        if not self._free[asked.priority]:
            return await self._direct.call(replace(asked, knobs=SMALL[asked.priority]))
        self._free[asked.priority] -= 1
        try:
            return await self._direct.call(asked)
        finally:
            self._free[asked.priority] += 1


@dataclass
class _Review:
    priority: Priority
    seconds: float
    served: list[Served]


async def play(load: Load, route: Route, seed: int, speed: float = 1) -> Figures:
    """Runs in virtual or real time. Times are given as at `speed` 1."""
    rng, now = random.Random(seed), virtual_time.now
    began_at = now()

    async def review(name: str, priority: Priority, arrival: float, factors: list[float]) -> _Review:
        await asyncio.sleep(arrival / speed)
        served: list[Served] = []
        for turn, factor in enumerate(factors):
            job = job_of(name, turn, load.first_tokens + 1000 * turn, factor)
            while (answer := await route.call(SimulatedCall(job, ASKED, priority, name, load.signed))).cut:
                pass  # an agent asks again
            served.append(answer)
        return _Review(priority, (now() - began_at) * speed - arrival, served)

    requests = []
    for number in range(load.requests):
        arrival = rng.uniform(0, load.over_seconds)
        factors = [[min(2.5, rng.lognormvariate(0, 0.4)) for _ in range(CALLS_PER_AGENT)] for _ in TEAM]
        seats = range(1 if load.only_critical else len(TEAM))
        reviews = (review(f"pr{number}-{seat}", TEAM[seat], arrival, factors[seat]) for seat in seats)
        requests.append(asyncio.gather(*reviews))
    return _figures(await asyncio.gather(*requests), (now() - began_at) * speed)


def _figures(requests: list[list[_Review]], all_done_seconds: float) -> Figures:
    reviews = [review for request in requests for review in request]
    critical = [review for review in reviews if review.priority is Priority.CRITICAL]
    paths = [[knobs for knobs, _ in groupby(served.knobs for served in review.served)] for review in reviews]
    return {
        "critical_p95_seconds": percentile([review.seconds for review in critical], 0.95),
        "mean_review_seconds": statistics.mean(max(review.seconds for review in request) for request in requests),
        "all_done_seconds": all_done_seconds,
        "unchanged": statistics.mean(served.knobs == ASKED for review in reviews for served in review.served),
        "critical_changed": sum(served.knobs != ASKED for review in critical for served in review.served),
        "returns_to_a_step": sum(len(path) != len(set(path)) for path in paths),
        "model_moves": sum(len({knobs.model for knobs in path}) > 1 for path in paths),
    }


def provider_figures(provider: Provider) -> Figures:
    return {
        "dollars": provider.dollars,
        "provider_429s": provider.throttled,
        "answers_cut": provider.cut,
        "calls": provider.answered,
    }


async def ungated(load: Load, wrap: Callable[[Route], Route], seed: int) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    return await play(load, wrap(Direct(provider, random.Random(seed))), seed) | provider_figures(provider)


async def gated(load: Load, seed: int, *, steps: bool = True, nodes: int = 1) -> Figures:
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(settings(steps=steps), seed, nodes) as running:
        route = Gated(running, provider, random.Random(seed))
        return await play(load, route, seed) | provider_figures(provider) | {"refused": route.failures}


async def alone(load: Load, seed: int) -> Figures:
    return await ungated(replace(load, only_critical=True), _as_it_is, seed)


def _as_it_is(route: Route) -> Route:
    return route


def bench(seeds: int) -> Results:
    load, results = Load(), Results("pr-day", COLUMNS, seeds)
    results.measure("Alone", partial(alone, load))
    results.measure("Backoff", partial(ungated, load, _as_it_is))
    results.measure("Backoff, trivial on small", partial(ungated, load, AlwaysSmall))
    results.measure("Tuned slots", partial(ungated, load, TunedSlots))
    results.measure("Swarmgate, no steps", partial(gated, load, steps=False))
    results.measure("Swarmgate, steps", partial(gated, load))
    results.measure("Swarmgate, steps, signed", partial(gated, replace(load, signed=True)))
    results.measure("Swarmgate, steps, over two hours", partial(gated, replace(load, over_seconds=7200)))
    results.measure("Swarmgate, steps, three nodes", partial(gated, load, nodes=3))
    return results


def bench_loads(seeds: int) -> Results:
    """The same config at other loads, beside the baseline that was tuned for the first."""
    results = Results("pr-day-loads", COLUMNS, seeds)
    for name, load in LOADS.items():
        results.measure(f"{name}: alone", partial(alone, load))
        results.measure(f"{name}: tuned slots", partial(ungated, load, TunedSlots))
        results.measure(f"{name}: Swarmgate", partial(gated, load))
    return results
