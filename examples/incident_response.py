"""An incident-response swarm: 30 workers search the logs at once, and the log store stays on its feet.

It needs no server and no key: the gates run in this process, and the log store is simulated.
"""

import asyncio
from functools import partial

import swarmgate

swarmgate.embed({"tools": {"logs": {"pressure": {"max_latency_ms": 500}}}})


class LogStore:
    """Serves 8 searches at a time, and queues the rest without complaint."""

    def __init__(self):
        self.slots, self.inside, self.peak = asyncio.Semaphore(8), 0, 0

    @swarmgate.guard("logs")
    async def search(self, query):
        self.inside += 1
        self.peak = max(self.peak, self.inside)
        try:
            async with self.slots:
                await asyncio.sleep(0.015)
        finally:
            self.inside -= 1
        return f"lines that match {query}"


async def look_into(logs, service, theory):
    return await asyncio.gather(*(logs.search(f"{service} {theory} shard:{shard}") for shard in range(10)))


async def investigate(logs, service, priority):
    with swarmgate.task(service, priority=priority, deadline_seconds=120):
        return await swarmgate.fan_out(
            required={theory: partial(look_into, logs, service, theory) for theory in ("errors", "deploys")},
            speculative={theory: partial(look_into, logs, service, theory) for theory in ("dns", "clock", "kernel")},
        )


async def main():
    logs = LogStore()
    workers = [investigate(logs, f"service-{number}", "standard") for number in range(29)]
    outcomes = await asyncio.gather(*workers, investigate(logs, "checkout", "critical"))
    print(
        "Required branches done:", sum("errors" in each.results and "deploys" in each.results for each in outcomes) * 2
    )
    print("Speculative branches pruned:", sum(len(each.pruned) for each in outcomes))
    print("Most searches inside the log store:", logs.peak)


asyncio.run(main())
