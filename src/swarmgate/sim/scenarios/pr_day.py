"""pr-day: a burst of pull requests, each reviewed by one critical, two standard and two trivial agents.

Every agent asks for the big model at high effort, whose quota is far too small for all of them. The scenario shows how
long the critical reviews take, and what the others lose, through Swarmgate and through the usual alternatives to it.
"""

import asyncio
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import StatedPrice
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Model, Provider, Workload
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, Served, SimulatedCall

MODELS = {
    "big": Model(600_000, first_token_seconds=0.5, tokens_per_second=100, price=StatedPrice(2, 10, 0.2, 2)),
    "small": Model(4_000_000, first_token_seconds=0.3, tokens_per_second=200, price=StatedPrice(0.1, 0.5, 0.01, 0.1)),
}
ASKED = Knobs("big", "high", max_tokens=4000)  # what every agent asks for
REVIEWER_PRIORITIES = (Priority.CRITICAL, Priority.STANDARD, Priority.STANDARD, Priority.TRIVIAL, Priority.TRIVIAL)
CALLS_PER_AGENT = 4
TOKENS_ADDED_PER_TURN = 1000
# A typical answer. Each call scales both by a random length factor.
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
# How the baselines call the small model. These match the last of each priority's steps.
SMALL = {
    Priority.STANDARD: Knobs("small", "medium", max_tokens=4000),
    Priority.TRIVIAL: Knobs("small", "low", max_tokens=4000),
}
TUNED_SLOTS = {Priority.STANDARD: 8, Priority.TRIVIAL: 2}  # tuned for the default Traffic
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
class Traffic:
    """The traffic of one run: `requests` pull requests, which arrive at random within `over_seconds`."""

    requests: int = 30
    over_seconds: float = 60
    first_tokens: int = 3000  # the input of each agent's first call
    signed: bool = False  # Later calls carry signed thinking, so a conversation cannot move to another model.
    only_critical: bool = False


LOADS = {
    "30 requests": Traffic(),
    "8 requests": Traffic(requests=8),
    "60 requests": Traffic(requests=60),
    "15 long requests": Traffic(requests=15, first_tokens=15_000),
}


def settings(*, steps: bool, speed: float = 1, base_url: str = "http://127.0.0.1:9/v1") -> dict[str, object]:
    """The gateway's config. `speed` is for a provider whose clock runs that many times faster."""
    models = {name: _model_settings(model, speed) for name, model in MODELS.items()}
    if steps:
        models["big"]["steps"] = STEPS
    provider = {"api": "compatible", "accounting": {"output": "cap"}, "base_url": base_url, "models": models}
    return {"providers": {PROVIDER: provider}}


def _model_settings(model: Model, speed: float) -> dict[str, object]:
    price = model.price
    return {
        "limits": {"tpm": round(model.tokens_per_minute * speed), "burst_seconds": 60 / speed},
        "price": {"input": price.input, "cached_input": price.cached_input, "output": price.output},
        "efforts": ["low", "medium", "high"],
    }


def review_job(conversation: str, turn: int, input_tokens: int, length_factor: float) -> Workload:
    """One call of a review, whose answer and thinking are `length_factor` times as long as is typical."""

    def thinking_tokens(effort: str | None) -> int:
        return round(THINKING_TOKENS[effort or "high"] * length_factor)

    return Workload(conversation, turn, input_tokens, round(ANSWER_TOKENS * length_factor), thinking_tokens)


@dataclass
class TrivialOnSmall:
    """A baseline that sends every trivial call to the small model, whatever the load."""

    direct: Route

    async def call(self, call: SimulatedCall) -> Served:
        if call.priority is Priority.TRIVIAL:
            call = replace(call, knobs=SMALL[call.priority])
        return await self.direct.call(call)


class TunedSlots:
    """A baseline that gives each lower priority fixed slots on the big model, and sends the rest to the small one."""

    def __init__(self, direct: Route) -> None:
        self._direct = direct
        self._free_slots = dict(TUNED_SLOTS)

    async def call(self, call: SimulatedCall) -> Served:
        if call.priority is Priority.CRITICAL:
            return await self._direct.call(call)
        if not self._free_slots[call.priority]:
            return await self._direct.call(replace(call, knobs=SMALL[call.priority]))
        self._free_slots[call.priority] -= 1
        try:
            return await self._direct.call(call)
        finally:
            self._free_slots[call.priority] += 1


@dataclass
class _Review:
    """One agent's finished review of one pull request."""

    priority: Priority
    seconds: float
    knobs_served: list[Knobs]  # the settings with which each of its calls was answered

    def returned_to_a_step(self) -> bool:
        """Whether it came back to settings that it had left. Each such move loses the prompt cache."""
        without_repeats = [knobs for knobs, _ in groupby(self.knobs_served)]
        return len(without_repeats) != len(set(without_repeats))

    def changed_model(self) -> bool:
        return len({knobs.model for knobs in self.knobs_served}) > 1


async def play(load: Traffic, route: Route, seed: int, speed: float = 1) -> Figures:
    """Runs every review through `route`, in virtual or in real time.

    `speed` is for a provider whose clock runs that many times faster. The figures are scaled back to normal speed.
    """
    rng = random.Random(seed)
    began_at = virtual_time.now()

    def elapsed_seconds() -> float:
        return (virtual_time.now() - began_at) * speed

    async def review(agent: str, priority: Priority, arrives_at: float, length_factors: list[float]) -> _Review:
        await asyncio.sleep(arrives_at / speed)
        knobs_served = []
        for turn, length_factor in enumerate(length_factors):
            workload = review_job(agent, turn, load.first_tokens + TOKENS_ADDED_PER_TURN * turn, length_factor)
            served = await _call_until_whole(route, SimulatedCall(workload, ASKED, priority, agent, load.signed))
            knobs_served.append(served.knobs)
        return _Review(priority, elapsed_seconds() - arrives_at, knobs_served)

    pull_requests = []
    for number in range(load.requests):
        arrives_at = rng.uniform(0, load.over_seconds)
        reviews = []
        for seat, priority in enumerate(REVIEWER_PRIORITIES):
            # These are drawn even for an agent that is left out, so that the critical ones get the same work alone.
            length_factors = [min(2.5, rng.lognormvariate(0, 0.4)) for _ in range(CALLS_PER_AGENT)]
            if priority is Priority.CRITICAL or not load.only_critical:
                reviews.append(review(f"pr{number}-{seat}", priority, arrives_at, length_factors))
        pull_requests.append(asyncio.gather(*reviews))
    reviews_by_request = await asyncio.gather(*pull_requests)
    return _review_figures(reviews_by_request, elapsed_seconds())


async def _call_until_whole(route: Route, call: SimulatedCall) -> Served:
    """An agent cannot use an answer that a cap cut short, so it asks again."""
    while True:
        served = await route.call(call)
        if not served.cut:
            return served


def _review_figures(reviews_by_request: list[list[_Review]], all_done_seconds: float) -> Figures:
    reviews = [review for request in reviews_by_request for review in request]
    critical_reviews = [review for review in reviews if review.priority is Priority.CRITICAL]
    # A pull request is done when its slowest reviewer is.
    request_seconds = [max(review.seconds for review in request) for request in reviews_by_request]
    return {
        "critical_p95_seconds": percentile([review.seconds for review in critical_reviews], 0.95),
        "mean_review_seconds": statistics.mean(request_seconds),
        "all_done_seconds": all_done_seconds,
        "unchanged": statistics.mean(knobs == ASKED for review in reviews for knobs in review.knobs_served),
        "critical_changed": sum(knobs != ASKED for review in critical_reviews for knobs in review.knobs_served),
        "returns_to_a_step": sum(review.returned_to_a_step() for review in reviews),
        "model_moves": sum(review.changed_model() for review in reviews),
    }


def provider_figures(provider: Provider) -> Figures:
    """What the provider counted during a run."""
    return {
        "dollars": provider.dollars,
        "provider_429s": provider.throttled,
        "answers_cut": provider.cut,
        "calls": provider.answered,
    }


async def ungated(load: Traffic, wrap: Callable[[Route], Route], seed: int) -> Figures:
    """A run without a gateway, in which agents back off and retry. `wrap` puts a baseline's policy before that."""
    provider = Provider(MODELS, virtual_time.now)
    route = wrap(Direct(provider, random.Random(seed)))
    figures = await play(load, route, seed)
    return figures | provider_figures(provider)


async def gated(load: Traffic, seed: int, *, steps: bool = True, nodes: int = 1) -> Figures:
    """A run through Swarmgate."""
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(settings(steps=steps), seed, nodes) as running_nodes:
        route = Gated(running_nodes, provider, random.Random(seed))
        figures = await play(load, route, seed)
        return figures | provider_figures(provider) | {"refused": route.failures}


async def alone(load: Traffic, seed: int) -> Figures:
    """A run in which the critical agents have the provider to themselves. It is the mark that a gateway aims for."""
    return await ungated(replace(load, only_critical=True), _no_policy, seed)


def _no_policy(route: Route) -> Route:
    return route


def bench(seeds: int) -> Results:
    load = Traffic()
    results = Results("pr-day", COLUMNS, seeds)
    results.measure("Alone", partial(alone, load))
    results.measure("Backoff", partial(ungated, load, _no_policy))
    results.measure("Backoff, trivial on small", partial(ungated, load, TrivialOnSmall))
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
