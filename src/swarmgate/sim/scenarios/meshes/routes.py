"""The two ways from a caller to an agent: through the mesh, and by a router that is told which agents are well."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

from multidict import CIMultiDict

from swarmgate.assembly import Node
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents import state_log
from swarmgate.mesh.agents.refresher import RegistryRefresher
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.routing.router import Query
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.meshes.agent import SimulatedAgent
from swarmgate.sim.scenarios.meshes.network import DELAY_SECONDS, SKILL, Network, profile_of
from swarmgate.sim.scenarios.meshes.world import RUN_SECONDS, Fault, World

# It takes the caller's name and the task's text, which is unique. It returns whether the task was completed.
# A caller that gives up cancels it.
Send = Callable[[str, str], Awaitable[bool]]

_TTL_SECONDS = 15.0


@asynccontextmanager
async def least_loaded(world: World, agents: Sequence[SimulatedAgent]) -> AsyncIterator[Send]:
    """One queue stands before the agents that are well at each moment. No real router could know which those are."""
    waiting: list[tuple[str, asyncio.Future[SimulatedAgent]]] = []

    def hand_out() -> None:
        while waiting and (free := [each for each in agents if not each.fault and len(each.open) < each.slots]):
            text, chosen = waiting.pop(0)
            if not chosen.done():
                agent = min(free, key=lambda each: len(each.open) / each.slots)
                agent.begin(text)
                chosen.set_result(agent)

    async def send(name: str, text: str) -> bool:
        await asyncio.sleep(DELAY_SECONDS)
        chosen: asyncio.Future[SimulatedAgent] = asyncio.get_running_loop().create_future()
        waiting.append((text, chosen))
        hand_out()
        work = (await chosen).latest_by_text[text]
        try:
            await work.stopped.wait()
        finally:
            if world.cancels:
                work.stop("canceled")
        return work.state == "completed"

    for agent in agents:
        agent.on_change.append(hand_out)
    yield send


@asynccontextmanager
async def through_the_mesh(world: World, agents: Sequence[SimulatedAgent]) -> AsyncIterator[Send]:
    """The real dispatcher, registry and checks of each node. Each task goes to a node at random."""
    network = Network(agents)
    rng = random.Random(world.seed)
    async with cluster({"providers": {"none": {"api": "external"}}}, world.seed, world.nodes) as nodes:
        dispatchers = {node: Dispatcher(node.mesh, network, None) for node in nodes}
        background = [asyncio.create_task(_refresh(node, network)) for node in nodes]
        background += [asyncio.create_task(_keep_listed(world, nodes[0], agent)) for agent in agents]
        await asyncio.sleep(DELAY_SECONDS)

        async def send(name: str, text: str) -> bool:
            node = rng.choice(nodes)
            caller = Caller(agent=name, task=f"task-{rng.getrandbits(48)}")
            try:
                return await _delegate(dispatchers[node], caller, text, streams=world.streams)
            except asyncio.CancelledError:
                if world.cancels:
                    node.scheduler.task_tracker.cancel(caller.key, caller.task)
                raise

        state_log.log.disabled = True  # The agents' troubles are made up, and no news for an operator.
        try:
            yield send
        finally:
            state_log.log.disabled = False
            for task in background:
                task.cancel()
            for dispatcher in dispatchers.values():
                await dispatcher.close()


async def _delegate(dispatcher: Dispatcher, caller: Caller, text: str, *, streams: bool) -> bool:
    method = a2a.STREAM if streams else a2a.SEND
    params = {"message": a2a.new_message(text)}
    request = MeshRequest(caller, "1.0", method, params, Query(capability=SKILL), CIMultiDict())
    state = None
    with suppress(Refusal, RpcError):
        async with aclosing(dispatcher.dispatch(request)) as replies:
            async for reply in replies:
                state = a2a.progress_of(reply["result"]).state if "result" in reply else None
    return state == "completed"


async def _refresh(node: Node, network: Network) -> None:
    await RegistryRefresher(node.mesh.registry, network, lambda: node.config, node.clock).run()


async def _keep_listed(world: World, node: Node, agent: SimulatedAgent) -> None:
    """An agent that renews does so however badly its work goes, for as long as its process runs."""
    ttl_seconds = _TTL_SECONDS if world.renews else 2 * RUN_SECONDS
    listed_url = None
    while True:
        is_running = agent.fault not in (Fault.DEAD, Fault.FROZEN)
        if listed_url != agent.url or (world.renews and is_running):
            listed_url = agent.url
            profile = profile_of(agent, has_card=not world.renews)
            node.mesh.registry.put(Listing(agent.name, "", agent.url, profile, agent.slots, ttl_seconds=ttl_seconds))
        await asyncio.sleep(_TTL_SECONDS / 3)
