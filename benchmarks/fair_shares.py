"""The share of the tokens that a team of weight 3 with one agent gets, beside one of weight 1 with thirty.

Real gateway processes, on a real Valkey where there are three, in front of a fake provider that takes 0.2 s.
"""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack

import uvloop

from benchmarks.common import closed_loop, session, show, status_of
from tests.support.processes import served
from tests.support.provider import FakeProvider, Says, answer
from tests.support.valkey import valkey

SECONDS = 20
WARM_UP_SECONDS = 3
HEAVY_CALLS_AT_ONCE = 12
LIGHT_AGENTS = 30
LIMITS = {"tpm: 1,200,000": {"tpm": 1_200_000, "burst_seconds": 1}, "concurrency: 6": {"concurrency": 6}}
# How many nodes there are, those that the heavy team calls, and those that the light team calls.
LAYOUTS = {
    "One node": (1, [0], [0]),
    "Three nodes, calls spread": (3, [0, 1, 2], [0, 1, 2]),
    "Three nodes, teams apart": (3, [0], [1, 2]),
}


def settings(provider_url, limits):
    keys = {"heavy": "heavy", "light-0": "light", "light-1": "light", "light-2": "light"}
    provider = {"base_url": f"{provider_url}/v1", "api_key": "k", "accounting": {"output": "used"}}
    return {
        "providers": {"openai": {**provider, "models": {"m": {"limits": limits}}}},
        "teams": {"heavy": {"weight": 3}, "light": {"weight": 1}},
        "keys": [{"name": key, "key": key, "team": team} for key, team in keys.items()],
    }


async def measure(limits, count, heavy_at, light_at):
    rng = random.Random(0)
    tokens = Counter()

    async def slow_answer(request, seen):
        size = len(seen.json["messages"][0]["content"]) // 4
        await asyncio.sleep(0.2)
        tokens[seen.json["user"]] += size + 50
        return await answer(Says(input=size, output=50))(request, seen)

    async def forget_warm_up():
        await asyncio.sleep(WARM_UP_SECONDS)
        tokens.clear()

    async with FakeProvider() as provider, session() as client:
        provider.usually = slow_answer
        with ExitStack() as stack:
            store = {"store": stack.enter_context(valkey()).url} if count > 1 else {}
            nodes = [stack.enter_context(served(settings(provider.url, limits) | store)) for _ in range(count)]

            def call(number):
                is_heavy = number >= LIGHT_AGENTS
                key = "heavy" if is_heavy else f"light-{number % 3}"
                node = nodes[rng.choice(heavy_at if is_heavy else light_at)]
                prompt = f"{rng.random()} " + "word " * rng.randint(200, 1200)
                body = {"model": "m", "user": key, "max_tokens": 200, "messages": [{"role": "user", "content": prompt}]}
                headers = {"x-swarmgate-key": key, "x-swarmgate-agent": "one" if is_heavy else f"agent-{number}"}
                return status_of(client.post(f"{node.url}/openai/v1/chat/completions", json=body, headers=headers))

            load = closed_loop(WARM_UP_SECONDS + SECONDS, LIGHT_AGENTS + HEAVY_CALLS_AT_ONCE, call)
            statuses, _ = await asyncio.gather(load, forget_warm_up())
            served_tokens = tokens.copy()
    shares = {key: f"{amount / served_tokens.total():.1%}" for key, amount in sorted(served_tokens.items())}
    return shares | {"Tokens a minute": f"{served_tokens.total() * 60 / SECONDS:,.0f}", "Statuses": dict(statuses)}


async def main():
    for title, limits in LIMITS.items():
        show(title, {name: await measure(limits, *layout) for name, layout in LAYOUTS.items()})


if __name__ == "__main__":
    uvloop.run(main())
