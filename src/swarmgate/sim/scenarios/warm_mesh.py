"""warm-mesh: agents that are fast on the documents that they remember, and callers that name a skill and a document."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from swarmgate.core.endings import Ending
from swarmgate.core.record import Caller, CallRecord
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.mesh.routing.agent_call import AgentCall
from swarmgate.mesh.routing.router import Query
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.results import Figures, Results

SKILLS = 4
AGENTS_PER_SKILL = 3
SLOTS = 2  # Of each agent.
REMEMBERED = 5  # The documents that an agent keeps warm.
DOCUMENTS = 12  # For each skill.
CALLERS = 48
TASKS = 2000
WARM_SECONDS = 2.0
COLD_SECONDS = 5.0
COLUMNS = {"tasks_per_second": ("Tasks a second", "{:.1f}"), "warm": ("Warm", "{:.0%}"), "failed": ("Failed", "{:.0f}")}


@dataclass
class _Agent:
    """A simulated agent, which remembers its last few documents and tells nobody."""

    name: str
    skill: str
    rng: random.Random
    remembered: int = REMEMBERED
    tasks: int = 0
    documents: list[str] = field(default_factory=list)
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLOTS))
    stopped: asyncio.Event = field(default_factory=asyncio.Event)

    async def work(self, document: str) -> bool | None:
        """Whether the task was warm; None if the agent stopped under it."""
        self.tasks += 1
        async with self.slots:
            warm = document in self.documents or self.remembered > DOCUMENTS
            self.documents = [*(other for other in self.documents if other != document), document][-self.remembered :]
            try:
                async with asyncio.timeout((WARM_SECONDS if warm else COLD_SECONDS) * self.rng.lognormvariate(0, 0.2)):
                    await self.stopped.wait()
                return None
            except TimeoutError:
                return warm
            finally:
                self.tasks -= 1


def _agents(seed: int, remembered: int = REMEMBERED) -> list[_Agent]:
    rng = random.Random(seed)
    places = product(range(SKILLS), range(AGENTS_PER_SKILL))
    return [_Agent(f"agent-{skill}-{number}", f"skill-{skill}", rng, remembered) for skill, number in places]


async def _run_callers(send: Callable[[str, str], Awaitable[bool | None]], seed: int, hot_share: float) -> Figures:
    """`hot_share` of the tasks name the first document of their skill."""
    rng = random.Random(-seed - 1)
    results: list[bool | None] = []

    def new_task() -> tuple[str, int]:
        return f"skill-{rng.randrange(SKILLS)}", 0 if rng.random() < hot_share else rng.randrange(DOCUMENTS)

    async def caller() -> None:
        for skill, document in tasks:
            results.append(await send(skill, f"{skill}/document-{document}"))

    tasks = (new_task() for _ in range(TASKS))
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return {
        "tasks_per_second": TASKS / virtual_time.now(),
        "warm": results.count(True) / TASKS,
        "failed": results.count(None),
    }


async def least_loaded(seed: int, *, hot_share: float = 0, remembered: int = REMEMBERED) -> Figures:
    agents = _agents(seed, remembered)

    async def send(skill: str, document: str) -> bool | None:
        able = [agent for agent in agents if agent.skill == skill]
        return await min(able, key=lambda agent: agent.tasks).work(document)

    return await _run_callers(send, seed, hot_share)


async def gated(seed: int, *, hot_share: float = 0, stops_at: float | None = None) -> Figures:
    """The agents report nothing: the mesh knows only what it sent them."""
    agents = {agent.name: agent for agent in _agents(seed)}
    async with cluster({"providers": {"none": {"api": "external"}}}, seed) as (node,):
        for agent in agents.values():
            profile = Profile("", skills=[Skill(agent.skill)])
            node.mesh.registry.put(Listing(agent.name, None, agent.name, profile, SLOTS))
        if stops_at:
            asyncio.get_running_loop().call_later(stops_at, agents["agent-0-0"].stopped.set)

        async def send(skill: str, document: str) -> bool | None:
            record = CallRecord("agent", Caller(), skill, node.clock.wall())
            with AgentCall(node.mesh, record, Query(capability=skill, context=[document])) as call:
                await call.prepare()
                while True:
                    async with call.admitted() as attempt:
                        agent = agents[attempt.agent.name]
                        if agent.stopped.is_set():
                            attempt.end(Ending.UNREACHED)
                            continue
                        warm = await agent.work(document)
                        attempt.end(Ending.BROKEN if warm is None else Ending.ANSWERED)
                        return warm

        return await _run_callers(send, seed, hot_share)


def bench(seeds: int) -> Results:
    results = Results("warm-mesh", COLUMNS, seeds)
    results.measure("Least loaded", least_loaded)
    results.measure("Swarmgate", gated)
    results.measure("Limit: always warm", partial(least_loaded, remembered=10**6))
    results.measure("Swarmgate, one agent stops", partial(gated, stops_at=60))
    results.measure("One hot document: least loaded", partial(least_loaded, hot_share=0.8))
    results.measure("One hot document: Swarmgate", partial(gated, hot_share=0.8))
    return results
