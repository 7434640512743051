"""A crowded gateway: 5,000 calls waiting at 200 gates, and the cost of one decision as a queue grows."""

import asyncio
import time
from contextlib import AsyncExitStack

import psutil

from benchmarks.common import show, timed
from swarmgate.core.cost import ONE_CALL
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.ticket import Flow, Ticket
from swarmgate.core.limits.limit import slots
from swarmgate.core.priority import PRIORITIES
from swarmgate.server import process
from tests.support.browser import browser_page
from tests.support.processes import served
from tests.support.provider import FakeProvider
from tests.support.running import Caller, until

GATES, WAITING, DECISIONS = 200, 5000, 20_000


def decision_seconds(waiting):
    gate, store = Gate("g", GatePolicy((slots(1),))), SharedLevels()
    flows = [Flow(f"agent-{n}") for n in range(500)]
    tickets = iter([Ticket(PRIORITIES[n % 3], ONE_CALL, flows[n % 500]) for n in range(waiting + DECISIONS)])
    for _ in range(waiting):
        gate.submit(next(tickets), 0)
    began_at = time.process_time()
    for ticket in tickets:
        gate.submit(ticket, 0)
        request = gate.build_request(0)
        (granted,) = gate.apply_reply(request, store.exchange("", request, 0), 0)
        gate.close(granted, granted.cost)
    return (time.process_time() - began_at) / DECISIONS


async def crowded():
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(FakeProvider())
        provider.hold()
        models = {"*": {"limits": {"concurrency": 1}}}
        gateway = stack.enter_context(served({"providers": {"openai": {"base_url": provider.url, "models": models}}}))
        caller, memory = Caller(stack, gateway.url), psutil.Process(gateway.pid).memory_info
        before, calls = memory().rss, []
        for number in range(GATES + WAITING):
            calls.append(
                caller.later(caller.chat({"model": f"m{number % GATES}", "user": "x" * 2000}, priority="trivial"))
            )
            await asyncio.sleep(0.001)

        async def all_wait(count):
            return sum(gate["waiting"] for gate in (await caller.status())["gates"]) >= count

        await until(lambda: all_wait(WAITING))
        print(f"{WAITING:,} waiting calls took {(memory().rss - before) / 1e6:.0f} MB")
        async with browser_page() as page:
            await page.goto(gateway.url)
            await page.wait_for_selector(".gate")
            stalls = [await timed(caller.get("/healthz")) for _ in range(300) if not await asyncio.sleep(0.01)]
            await page.fill("[type=search]", "m137")
            seconds = await timed(page.wait_for_function("() => document.querySelectorAll('.gate').length === 1"))
        print(
            f"With the dashboard open, /healthz took at most {max(stalls) * 1000:.0f} ms, "
            f"and a filter {seconds * 1000:.0f} ms"
        )
        caller.later(caller.chat({"model": "m0", "user": "critical"}, priority="critical"))
        await until(lambda: all_wait(WAITING + 1))
        calls[0].cancel()
        await until(lambda: len(provider.seen) > GATES)
        print(f"The next slot went to: {provider.seen[GATES].json['user'][:8]}")


if __name__ == "__main__":
    show(
        "Waiting",
        {f"{count:,}": {"One decision": f"{decision_seconds(count) * 1e6:.0f} µs"} for count in (1_000, 100_000)},
    )
    process.run(crowded())
