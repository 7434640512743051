"""Four real a2a-sdk servers that each remember 5 of 16 documents and report nothing, and 12 callers."""

import asyncio
import random
from contextlib import AsyncExitStack

from benchmarks.common import closed_loop, show
from tests.support.agents import RealAgent, register
from tests.support.processes import served
from tests.support.running import Caller

SECONDS, WARM_SECONDS, COLD_SECONDS = 20, 0.1, 0.25


class Reader(RealAgent):
    def __init__(self, name):
        super().__init__(name)
        self.documents, self.warm = [], []

    async def work(self, text, headers):
        self.warm.append(text in self.documents)
        self.documents = [*(other for other in self.documents if other != text), text][-5:]
        await asyncio.sleep(WARM_SECONDS if self.warm[-1] else COLD_SECONDS)


async def measure(**registration):
    async with AsyncExitStack() as stack:
        gateway, rng = Caller(stack, stack.enter_context(served({})).url), random.Random(0)
        agents = [await Reader(f"reader-{number}").start(stack) for number in range(4)]
        for agent in agents:
            await register(gateway, agent.name, url=agent.url, **registration)

        async def call(_):
            document = f"document-{rng.randrange(16)}"
            message = {"messageId": str(rng.random()), "role": "ROLE_USER", "parts": [{"text": document}]}
            reply = await gateway.post(
                "/mesh", {"method": "SendMessage", "params": {"message": message}}, capability="echo", context=document
            )
            return "result" in reply.json

        ended = await closed_loop(SECONDS, 12, call)
    tasks = sum(len(agent.warm) for agent in agents)
    return {
        "Tasks": tasks,
        "Failed": ended[False],
        "Warm": f"{sum(sum(agent.warm) for agent in agents) / tasks:.0%}",
        "Least share of one agent": f"{min(len(agent.warm) for agent in agents) / tasks:.0%}",
    }


if __name__ == "__main__":
    show("Slots", {"2 each": asyncio.run(measure(concurrency=2)), "Learned": asyncio.run(measure())})
