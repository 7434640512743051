"""One mesh's callers, once through Swarmgate and once with least-loaded routing over the well agents.

A task is *lost to* an agent if it met that agent's trouble and its caller got no answer. The tasks that the agent *was
running* are those that had reached it when it first let a caller down. Until then nobody outside could have known.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field

from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.meshes.agent import SPOILED, SimulatedAgent
from swarmgate.sim.scenarios.meshes.routes import Send, least_loaded, through_the_mesh
from swarmgate.sim.scenarios.meshes.world import RUN_SECONDS, World, draw_world

LOST_TARGET = 5
THROUGHPUT_TARGET = 0.9
_PAUSE_AFTER_FAILURE_SECONDS = 0.05

Route = Callable[[World, Sequence[SimulatedAgent]], AbstractAsyncContextManager[Send]]


@dataclass(frozen=True)
class MeshFigures:
    """The outcome of one seed. Where several agents break, the figures of lost tasks are those of the worst."""

    throughput: float  # As a share of that of least-loaded routing over the well agents.
    lost: int  # Beyond those that the agent was running.
    lost_since_break: int  # The same, if only those count as running that were there at the moment of the break.
    refused: int  # Tasks that failed without reaching any agent.


@dataclass
class _Run:
    agents: list[SimulatedAgent]
    done: int = 0
    failed_at: dict[str, float] = field(default_factory=dict)  # By the task's text.

    def lost_to(self, agent: SimulatedAgent) -> tuple[int, int]:
        works = agent.latest_by_text
        lost = [works[text] for text in self.failed_at if text in works and works[text].fault]
        if not (lost and agent.trouble):
            return 0, 0
        first_sign_at = min(self.failed_at[work.text] for work in lost)
        since_first_sign = sum(work.arrived_at > first_sign_at for work in lost)
        return since_first_sign, sum(work.arrived_at >= agent.trouble.begins_at for work in lost)

    def refused(self) -> int:
        return sum(not any(text in agent.latest_by_text for agent in self.agents) for text in self.failed_at)


def shares_on_target(meshes: Sequence[MeshFigures]) -> dict[str, float]:
    """The share of the meshes that meets each target."""
    targets: dict[str, Callable[[MeshFigures], bool]] = {
        "At least 90% of the throughput": lambda each: each.throughput >= THROUGHPUT_TARGET,
        "At most 5 lost beyond those running": lambda each: each.lost <= LOST_TARGET,
        "At most 5 lost since the break": lambda each: each.lost_since_break <= LOST_TARGET,
    }
    return {name: sum(map(is_met, meshes)) / len(meshes) for name, is_met in targets.items()}


def run_mesh(seed: int, nodes: int = 1) -> MeshFigures:
    world = draw_world(seed, nodes)
    baseline = virtual_time.run(_run(world, least_loaded))
    gated = virtual_time.run(_run(world, through_the_mesh))
    lost, lost_since_break = map(max, zip(*map(gated.lost_to, gated.agents), strict=True))
    return MeshFigures(gated.done / baseline.done, lost, lost_since_break, gated.refused())


async def _run(world: World, route: Route) -> _Run:
    run = _Run([SimulatedAgent(world, number) for number in range(len(world.slots))])
    numbers = itertools.count()

    async def work(send: Send, name: str) -> None:
        while True:
            text = f"task {next(numbers)}"
            if await _send_with_patience(world, send, name, text):
                run.done += 1
            else:
                run.failed_at[text] = virtual_time.now()
                await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)

    async def spoil(send: Send, pause_seconds: float) -> None:
        while True:
            await _send_with_patience(world, send, "spoiler", SPOILED)
            await asyncio.sleep(pause_seconds)

    async with route(world, run.agents) as send:
        names = [f"caller-{number % world.names}" if world.names else "" for number in range(world.callers)]
        with suppress(TimeoutError):
            async with asyncio.timeout(RUN_SECONDS), asyncio.TaskGroup() as group:
                for agent in run.agents:
                    group.create_task(agent.live())
                for name in names:
                    group.create_task(work(send, name))
                if world.spoils_every:
                    group.create_task(spoil(send, world.spoils_every))
        for agent in run.agents:
            agent.stop()
    return run


async def _send_with_patience(world: World, send: Send, name: str, text: str) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(world.patience_seconds):
            return await send(name, text)
    return False
