"""deployments: the coding agents again, with their quota split unevenly over three accounts.

Each account has a prompt cache of its own. The limit to compare with is one account that has the whole quota.
"""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from xxhash import xxh3_64_intdigest

from swarmgate.core.endings import Ending
from swarmgate.core.refusal import Reason
from swarmgate.runtime.calls.upstream import Dispatch, Reply, Upstream
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Provider, Throttled
from swarmgate.sim.kit.results import Figures, Results
from swarmgate.sim.kit.routes import (
    PROVIDER,
    Gated,
    Route,
    Served,
    SimulatedCall,
    SimulatedReply,
    SimulatedUpstream,
    back_off,
    cross_network,
)
from swarmgate.sim.scenarios import coding_agents
from swarmgate.sim.scenarios.coding_agents import INPUT_TOKENS_PER_MINUTE, PAUSE_SECONDS_MAX, Trace

MODEL = "big"
SHARES = {"half": 1 / 2, "third": 1 / 3, "sixth": 1 / 6}  # Of the quota, by account.
LARGEST = "half"
COLUMNS = coding_agents.COLUMNS | {"refused": ("Waited 540 s", "{:,.0f}"), "failed": ("Failed", "{:,.0f}")}


@dataclass(frozen=True)
class Outage:
    """A time in which one account answers every call with a 503."""

    account: str = ""
    begins_at: float = math.inf
    seconds: float = 60.0

    def covers(self, account: str) -> bool:
        return account == self.account and 0 <= virtual_time.now() - self.begins_at < self.seconds


NO_OUTAGE = Outage()
LARGEST_DOWN = Outage(LARGEST, begins_at=300.0)


def new_accounts() -> dict[str, Provider]:
    model = coding_agents.MODELS[MODEL]
    return {
        name: Provider({MODEL: replace(model, tokens_per_minute=share * INPUT_TOKENS_PER_MINUTE)}, virtual_time.now)
        for name, share in SHARES.items()
    }


def settings(*, states_limits: bool) -> dict[str, object]:
    anthropic = {"api": "anthropic", "base_url": "http://127.0.0.1:9", "api_key": "unused"}
    pool = {"deployments": [f"{name}/{MODEL}" for name in SHARES]}
    providers: dict[str, object] = {PROVIDER: anthropic | {"models": {MODEL: pool}}}
    for name, share in SHARES.items():
        limits = {"input_tpm": math.floor(share * INPUT_TOKENS_PER_MINUTE)} if states_limits else {}
        providers[name] = anthropic | {"models": {MODEL: {"limits": limits}}}
    return {"providers": providers}


def at_random(call: SimulatedCall, rng: random.Random) -> str:
    return rng.choice(list(SHARES))


def by_hash(call: SimulatedCall, rng: random.Random) -> str:
    return list(SHARES)[xxh3_64_intdigest(call.workload.conversation.encode()) % len(SHARES)]


@dataclass
class _Shuffled:
    """No gateway: a rule picks the account for each attempt, and agents retry for ever."""

    accounts: dict[str, Provider]
    pick: Callable[[SimulatedCall, random.Random], str]
    rng: random.Random

    async def call(self, call: SimulatedCall) -> Served:
        attempt = 0
        while True:
            await cross_network(self.rng)
            account = self.accounts[self.pick(call, self.rng)]
            # A fixed account would refuse such a call for ever, and the run would never end.
            if account.uncached_tokens(call.workload, MODEL, None) > account.bucket_size(MODEL):
                account = self.accounts[LARGEST]
            try:
                completion = account.begin(call.workload, MODEL, None, call.knobs.max_tokens or 0)
                break
            except Throttled:
                await back_off(attempt, None, self.rng)
                attempt += 1
        await asyncio.sleep(completion.seconds)
        account.end(MODEL)
        return Served(call.knobs, completion.cut)


@dataclass
class _Pooled(Gated):
    """Through Swarmgate, with each attempt going to the account that it has chosen."""

    accounts: dict[str, Provider] = field(default_factory=dict)
    outage: Outage = NO_OUTAGE

    def upstream_for(self, call: SimulatedCall) -> Upstream[Served | None]:
        return _ToChosenAccount(self, call)


@dataclass
class _ToChosenAccount:
    """Takes the attempts of one call."""

    route: _Pooled
    call: SimulatedCall

    async def send(self, dispatch: Dispatch) -> Reply[Served | None]:
        route = self.route
        account = dispatch.deployment.site.provider
        if not route.outage.covers(account):
            return await SimulatedUpstream(route.accounts[account], self.call.workload, route.rng).send(dispatch)
        await cross_network(route.rng)
        reply = SimulatedReply(dispatch.knobs, None)
        reply.status = 503
        reply.ending = Ending.OVERLOADED
        return reply


async def _play(trace: Trace, seed: int, route: Route, accounts: Iterable[Provider], max_pause: float) -> Figures:
    return await coding_agents.run_agents(coding_agents.agents_of(trace, seed), route, list(accounts), max_pause)


async def shuffled(
    trace: Trace,
    pick: Callable[[SimulatedCall, random.Random], str],
    seed: int,
    *,
    pause_seconds_max: float = PAUSE_SECONDS_MAX,
) -> Figures:
    """A run without a gateway."""
    accounts = new_accounts()
    route = _Shuffled(accounts, pick, random.Random(seed))
    return await _play(trace, seed, route, accounts.values(), pause_seconds_max)


async def pooled(
    trace: Trace,
    seed: int,
    *,
    pause_seconds_max: float = PAUSE_SECONDS_MAX,
    states_limits: bool = True,
    outage: Outage = NO_OUTAGE,
    nodes: int = 1,
) -> Figures:
    """A run through Swarmgate. Agents retry a call that has waited as long as it may, and one that has failed."""
    accounts = new_accounts()
    async with cluster(settings(states_limits=states_limits), seed, nodes) as running:
        route = _Pooled(running, accounts[LARGEST], random.Random(seed), accounts=accounts, outage=outage)
        outcomes: Counter[str] = Counter()
        for node in running:
            node.scheduler.observers.append(lambda record: outcomes.update([record.outcome]))
        figures = await _play(trace, seed, route, accounts.values(), pause_seconds_max)
        timed_out = outcomes[Reason.WAITED_TOO_LONG.value]
        return figures | {"refused": timed_out, "failed": route.failures - timed_out}


def bench(seeds: int, trace: Trace, *, pause_seconds_max: float = PAUSE_SECONDS_MAX) -> Results:
    results = Results("deployments", COLUMNS, seeds)
    scenarios = {
        "One account, through Swarmgate": partial(coding_agents.gated, trace),
        "A random account for each call": partial(shuffled, trace, at_random),
        "A fixed account, by hash": partial(shuffled, trace, by_hash),
        "Swarmgate": partial(pooled, trace),
        "Swarmgate, no limits stated": partial(pooled, trace, states_limits=False),
        "Swarmgate, the largest down for a minute": partial(pooled, trace, outage=LARGEST_DOWN),
    }
    for row, scenario in scenarios.items():
        results.measure(row, partial(scenario, pause_seconds_max=pause_seconds_max))
    return results
