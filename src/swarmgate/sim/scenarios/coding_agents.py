"""coding-agents: recorded conversations with long, mostly cached prompts, under Anthropic's accounting.

Reading from the prompt cache costs no quota there. A gateway that charged whole prompts, or that kept a conversation
waiting until its cache expired, would thus be far slower than none.
"""

import asyncio
import gzip
import random
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import msgspec
from msgspec import Struct, field

from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import StatedPrice
from swarmgate.core.priority import Priority
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Model, Provider, Workload
from swarmgate.sim.kit.results import Figures, Results, percentile
from swarmgate.sim.kit.routes import PROVIDER, Direct, Gated, Route, SimulatedCall
from swarmgate.sim.scenarios.pr_day import REVIEWER_PRIORITIES

CONVERSATIONS_MAX = 200
CALLS_PER_CONVERSATION_MAX = 30
# A longer pause in the trace is cut to this by default. It keeps the quota busy, but no idle prompt cache expires.
PAUSE_SECONDS_MAX = 10.0
STARTS_OVER_SECONDS = 120.0
BLOCK_TOKENS = 64  # the unit in which the trace counts a shared prefix
INPUT_TOKENS_PER_MINUTE = 2_000_000
MODELS = {
    "big": Model(
        INPUT_TOKENS_PER_MINUTE,
        first_token_seconds=1.0,
        tokens_per_second=80,
        price=StatedPrice(4, 20, 0.4, 5),
        charges_cap=False,
    )
}
SETTINGS = {
    "providers": {
        PROVIDER: {
            "api": "compatible",
            "accounting": {"cache_reads_free": True},
            "base_url": "http://127.0.0.1:9",
            "models": {"big": {"limits": {"input_tpm": INPUT_TOKENS_PER_MINUTE}}},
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
    """One entry in a recorded conversation."""

    input_tokens: int | None = field(default=None, name="in")  # An entry that stands for a sub-agent has none.
    output_tokens: int = field(default=0, name="out")
    pause_seconds: float | None = field(default=None, name="think_time")  # since the previous answer
    prefix_blocks: int = 0  # how much of the prompt it shares with the previous call


class _TraceLine(Struct):
    """One line of a trace file, which holds one conversation."""

    requests: list[TracedCall]


Trace = list[list[TracedCall]]  # the calls of each conversation


def read_trace(path: Path, skipped: int = 0) -> Trace:
    """Reads JSON lines, gzipped if the name ends in .gz, after the first `skipped`. Raises OSError or ValueError."""
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8-sig") as file:
        lines = islice(filter(str.strip, file), skipped, skipped + CONVERSATIONS_MAX)
        conversations = [msgspec.json.decode(line, type=_TraceLine) for line in lines]
    if not conversations:
        raise ValueError("it holds no conversation" + (f" after the first {skipped:,}" if skipped else ""))
    return [_model_calls(conversation) for conversation in conversations]


def _model_calls(conversation: _TraceLine) -> list[TracedCall]:
    calls = [call for call in conversation.requests if call.input_tokens is not None]
    return calls[:CALLS_PER_CONVERSATION_MAX]


@dataclass
class Agent:
    """A simulated agent that repeats one recorded conversation."""

    name: str
    priority: Priority
    starts_at: float
    calls: list[TracedCall]

    async def converse(self, route: Route, pause_seconds_max: float) -> float:
        """Makes the calls one after another, and gives the seconds that the whole conversation took."""
        await asyncio.sleep(self.starts_at)
        for turn, call in enumerate(self.calls):
            await asyncio.sleep(min(pause_seconds_max, call.pause_seconds or 0))
            shared_tokens = call.prefix_blocks * BLOCK_TOKENS
            workload = Workload(
                self.name, turn, call.input_tokens or 0, call.output_tokens, shared_tokens=shared_tokens
            )
            await route.call(SimulatedCall(workload, Knobs("big", max_tokens=64_000), self.priority, self.name))
        return virtual_time.now() - self.starts_at


def agents_of(trace: Trace, seed: int) -> list[Agent]:
    """The trace has no priorities, so its conversations take them in turn, in the same mix as in pr-day."""
    rng = random.Random(seed)
    priorities = cycle(REVIEWER_PRIORITIES)
    return [
        Agent(f"agent-{number}", next(priorities), rng.uniform(0, STARTS_OVER_SECONDS), calls)
        for number, calls in enumerate(trace)
    ]


async def run_agents(agents: list[Agent], route: Route, accounts: list[Provider], pause_seconds_max: float) -> Figures:
    durations = await asyncio.gather(*(agent.converse(route, pause_seconds_max) for agent in agents))
    critical_durations = [
        seconds for seconds, agent in zip(durations, agents, strict=True) if agent.priority is Priority.CRITICAL
    ]
    return {
        "critical_p95_seconds": percentile(critical_durations, 0.95),
        "all_done_seconds": virtual_time.now(),
        "dollars": sum(account.dollars for account in accounts),
        "provider_429s": sum(account.throttled for account in accounts),
        "calls": sum(account.answered for account in accounts),
    }


async def ungated(
    trace: Trace, seed: int, *, only_critical: bool = False, pause_seconds_max: float = PAUSE_SECONDS_MAX
) -> Figures:
    """A run without a gateway, in which agents back off and retry."""
    provider = Provider(MODELS, virtual_time.now)
    agents = agents_of(trace, seed)
    if only_critical:
        agents = [agent for agent in agents if agent.priority is Priority.CRITICAL]
    return await run_agents(agents, Direct(provider, random.Random(seed)), [provider], pause_seconds_max)


async def gated(trace: Trace, seed: int, *, pause_seconds_max: float = PAUSE_SECONDS_MAX) -> Figures:
    """A run through Swarmgate."""
    provider = Provider(MODELS, virtual_time.now)
    async with cluster(SETTINGS, seed) as nodes:
        route = Gated(nodes, provider, random.Random(seed))
        figures = await run_agents(agents_of(trace, seed), route, [provider], pause_seconds_max)
        return figures | {"refused": route.failures}


def bench(seeds: int, trace: Trace, *, pause_seconds_max: float = PAUSE_SECONDS_MAX) -> Results:
    """`pause_seconds_max` caps each recorded pause. Near five minutes and above, idle prompt caches begin to expire."""
    results = Results("coding-agents", COLUMNS, seeds)
    results.measure("Alone", partial(ungated, trace, only_critical=True, pause_seconds_max=pause_seconds_max))
    results.measure("Backoff", partial(ungated, trace, pause_seconds_max=pause_seconds_max))
    results.measure("Swarmgate", partial(gated, trace, pause_seconds_max=pause_seconds_max))
    return results
