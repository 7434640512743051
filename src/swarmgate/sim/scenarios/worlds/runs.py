"""A world's three runs: through Swarmgate with no config, with backoff, and with its critical calls alone."""

import asyncio
import bisect
from collections.abc import Callable
from dataclasses import dataclass

from swarmgate.assembly import Node
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.worlds.callers import Callers, Send, Tally
from swarmgate.sim.scenarios.worlds.routes import Network, ThroughGateway
from swarmgate.sim.scenarios.worlds.world import World, draw_world

SETTLED_SECONDS = 120.0


@dataclass
class Run:
    """What the callers got in one run, and when the provider accepted and refused their attempts."""

    tally: Tally
    accepted_at: list[float]
    refused_at: list[float]

    @property
    def answers(self) -> int:
        return len(self.tally.answered_at)

    @property
    def settled_refused_share(self) -> float:
        accepted = count_between(self.accepted_at, SETTLED_SECONDS, float("inf"))
        refused = count_between(self.refused_at, SETTLED_SECONDS, float("inf"))
        return refused / max(1, accepted + refused)


@dataclass(frozen=True)
class Comparison:
    """Swarmgate's figures in one world. The first four are multiples of a baseline's."""

    world: World
    answers: float
    critical_beside_backoff: float
    critical_beside_alone: float
    refusals: float
    settled_refused_share: float
    failures: int  # Beyond those of backoff.


def compare_seed(seed: int, nodes: int = 1) -> Comparison:
    return compare(draw_world(seed), nodes)


def compare(world: World, nodes: int = 1) -> Comparison:
    alone = virtual_time.run(ungated(world, only_critical=True))
    return comparison_of(world, virtual_time.run(gated(world, nodes)), virtual_time.run(ungated(world)), alone)


def comparison_of(world: World, ours: Run, backoff: Run, alone: Run) -> Comparison:
    return Comparison(
        world,
        answers=_ratio(ours.answers, backoff.answers),
        critical_beside_backoff=_ratio(ours.tally.critical_p95, backoff.tally.critical_p95),
        critical_beside_alone=_ratio(ours.tally.critical_p95, alone.tally.critical_p95),
        refusals=_ratio(len(ours.refused_at), len(backoff.refused_at)),
        settled_refused_share=ours.settled_refused_share,
        failures=max(0, ours.tally.failures - backoff.tally.failures),
    )


async def ungated(world: World, *, only_critical: bool = False) -> Run:
    network = Network(world)
    return await _run(world, network, network.send_directly, only_critical=only_critical)


async def gated(world: World, nodes: int = 1, watch: Callable[[Node], None] | None = None) -> Run:
    """`watch` is shown the first node before any call is made."""
    async with cluster({}, world.seed, nodes) as running:
        network = Network(world)
        if watch:
            watch(running[0])
        return await _run(world, network, ThroughGateway(running, [network], world.seed).send, only_critical=False)


def count_between(times: list[float], start: float, end: float) -> int:
    return bisect.bisect_left(times, end) - bisect.bisect_left(times, start)


async def _run(world: World, network: Network, send: Send, *, only_critical: bool) -> Run:
    neighbour = asyncio.create_task(network.be_neighbour())
    tally = await Callers(world, send).run(only_critical=only_critical)
    neighbour.cancel()
    return Run(tally, network.accepted_at, network.refused_at)


def _ratio(ours: float, theirs: float) -> float:
    """Where the baseline has none, ours is compared with one."""
    return 1.0 if ours == theirs else ours / (theirs or 1)
