"""Slots that are learned from latency, at the gates of a running node."""

import asyncio
import random
import statistics

import pytest

from swarmgate.core.cost import Usage
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.record import Caller, CallRecord
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Completion
from swarmgate.sim.kit.routes import SimulatedReply, SizedPrompt
from tests.support.virtual import in_virtual_time, now


async def repeat_for(seconds, calls):
    """Makes each of the calls again and again."""

    async def repeat(call):
        while True:
            await call()

    async with asyncio.TaskGroup() as group:
        callers = [group.create_task(repeat(call)) for call in calls]
        await asyncio.sleep(seconds)
        for caller in callers:
            caller.cancel()


@in_virtual_time
async def test_a_slow_method_beside_a_fast_one_does_not_hold_the_limit_down():
    waits = []
    rng = random.Random(0)

    async def call(path, seconds):
        record = CallRecord("tool", Caller(), "kit", node.clock.wall())
        async with ToolCall(node.scheduler, record, path=path).admitted() as attempt:
            await asyncio.sleep(seconds * rng.uniform(0.9, 1.1))
            attempt.end(Ending.ANSWERED)
        if now() > 45:
            waits.append(record.queued_seconds)

    async def slow():
        await call("tools/call crawl", 20)

    async def fast():
        await asyncio.sleep(1 - now() % 1)  # They come in bursts, which need a slot each.
        await call("tools/call lookup", 0.005)

    async with cluster({"tools": {"kit": {}}}, 0) as (node,):
        await repeat_for(200, [slow] * 4 + [fast] * 20)
    assert len(waits) > 3000
    assert max(waits) < 0.02


class RoomyServer:
    """A self-hosted model that writes 50 tokens a second for each caller, however many there are."""

    def __init__(self, draw_tokens):
        self.running = 0
        self.most_running = 0
        self._draw_tokens = draw_tokens

    async def send(self, dispatch):
        tokens = round(self._draw_tokens())
        seconds = 0.2 + tokens / 50
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(seconds)
        self.running -= 1
        return SimulatedReply(
            dispatch.plan.knobs, Completion(Usage(100, tokens), seconds, cut=False, remaining_tokens=0)
        )


async def most_at_once_after_35_seconds(draw_tokens):
    server = RoomyServer(draw_tokens)

    async def call():
        record = CallRecord("model", Caller(), "local/m", node.clock.wall())
        request = ModelRequest(b"", Knobs("m"), SizedPrompt("", 0, 400, signed=False))
        await ModelCall(node.models, record, request, "local", "").run(server)

    async with cluster({"providers": {"local": {"api": "compatible", "base_url": "http://127.0.0.1:9"}}}, 0) as (node,):
        await repeat_for(35, [call] * 60)
    return server.most_running


def test_long_answers_do_not_slow_the_start():
    assert virtual_time.run(most_at_once_after_35_seconds(lambda: 490)) >= 30


@pytest.mark.parametrize(
    "draw_tokens",
    [lambda rng: rng.uniform(10, 970), lambda rng: 490 * rng.lognormvariate(-0.5, 1)],
    ids=["uniform", "heavy-tailed"],
)
def test_answers_of_unequal_length_do_not_slow_the_start(draw_tokens):
    rng = random.Random(0)
    most = [virtual_time.run(most_at_once_after_35_seconds(lambda: draw_tokens(rng))) for _ in range(15)]
    assert statistics.median(most) >= 30
