"""Runs a world through the real runtime, in virtual time."""

import asyncio
import random
from functools import partial

from swarmgate.assembly import Node
from swarmgate.core.endings import ending_of_status
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.tool_worlds.figures import Observer, WorldFigures
from swarmgate.sim.scenarios.tool_worlds.tool import Tool
from swarmgate.sim.scenarios.tool_worlds.world import ANSWER_TIMES, World, draw_world

SETTINGS: dict[str, object] = {"tools": {"tool": {}}}


def run_world(seed: int, nodes: int = 1) -> WorldFigures:
    """The figures of the world that the seed draws, with its callers spread evenly over the nodes."""
    return virtual_time.run(measure(draw_world(seed), seed, nodes))


async def measure(world: World, seed: int = 0, nodes: int = 1) -> WorldFigures:
    """The same for any world. The loop's time must be 0."""
    rng = random.Random(seed)
    observer = Observer(world, virtual_time.now)
    tool = Tool(world, rng, asyncio.get_running_loop(), observer.note_change)

    async def keep_calling(node: Node) -> None:
        await asyncio.sleep(rng.random() * world.answer_seconds)
        while True:
            if not await _call(node, tool, *world.latency.draw(rng)):
                await asyncio.sleep(rng.uniform(0.5, 1.5) * world.answer_seconds)

    async with cluster(SETTINGS, seed, nodes) as running_nodes, asyncio.TaskGroup() as group:
        callers = [group.create_task(keep_calling(running_nodes[each % nodes])) for each in range(world.callers)]
        await asyncio.sleep(ANSWER_TIMES * world.answer_seconds)
        figures = observer.figures(refused=tool.refusals / tool.calls)
        for caller in callers:
            caller.cancel()
    return figures


async def _call(node: Node, tool: Tool, path: str, answer_times: float) -> bool:
    """Returns whether the call was answered."""
    record = CallRecord("tool", Caller(), "tool", node.scheduler.clock.wall())
    reply: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    try:
        async with ToolCall(node.scheduler, record, path=path).admitted() as attempt:
            tool.send(answer_times, partial(_deliver, reply))
            attempt.end(ending_of_status(await reply))
    except Refusal:
        return False
    return reply.result() == 200


def _deliver(reply: "asyncio.Future[int]", status: int) -> None:
    if not reply.cancelled():
        reply.set_result(status)
