"""Pools over real HTTP: unequal regions in a flood, warm replicas, a deployment that dies, and the cost of sixteen."""

import argparse
import asyncio
import itertools
import random
import statistics
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, ExitStack

import openai
import uvloop
from aiohttp import web

from benchmarks import overhead
from benchmarks.common import closed_loop, quantile, session, show
from swarmgate.core.prices import StatedPrice
from swarmgate.sim.demo.http_provider import provider_app, serving
from swarmgate.sim.kit.provider import Model, Provider
from tests.support.processes import served

QUOTAS = {"east": 1_200_000, "west": 600_000, "north": 200_000}  # Tokens a minute, in buckets of ten seconds.
ANSWER_SECONDS = 0.5
SETTLING_SECONDS = 30
MEASURED_SECONDS = 60
REPLICAS = 4
REPLICA_SLOTS = 4
CONVERSATIONS = 24
TURNS = 12
SYSTEM_PROMPT = "You review code. " * 400
_numbers = itertools.count()


def client_of(gateway, provider):
    return openai.AsyncOpenAI(base_url=f"{gateway.url}/{provider}/v1", api_key="unused", max_retries=0)


def completion(prompt_tokens, cached_tokens):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Noted."}, "finish_reason": "stop"}
    details = {"cached_tokens": cached_tokens}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "prompt_tokens_details": details}
    return web.json_response({"choices": [choice], "usage": usage})


def app_of(path, handler):
    app = web.Application()
    app.router.add_post(path, handler)
    return app


async def regions_once(*, sends_headers):
    """The config states no limit. 120 trivial callers offer about seven times the quota."""
    regions = {
        name: Provider(
            {"m": Model(quota, ANSWER_SECONDS, 1e9, StatedPrice(0, 0, 0, 0), burst_seconds=10)}, time.monotonic
        )
        for name, quota in QUOTAS.items()
    }

    async def call(priority):
        messages = [{"role": "user", "content": f"{next(_numbers)} ".ljust(3240, "x")}]
        began_at = time.perf_counter()
        reply = await client.chat.completions.with_raw_response.create(
            model="m", messages=messages, max_tokens=100, extra_headers={"x-swarmgate-priority": priority}
        )
        return time.perf_counter() - began_at - ANSWER_SECONDS, int(reply.headers["x-swarmgate-queued-ms"])

    async with AsyncExitStack() as stack:
        providers = {}
        for name, region in regions.items():
            url = await stack.enter_async_context(serving(provider_app(region, sends_headers=sends_headers)))
            providers[name] = {"api": "openai", "base_url": f"{url}/v1", "api_key": "unused"}
        providers["east"]["models"] = {"m": {"deployments": [f"{name}/m" for name in regions]}}
        gateway = stack.enter_context(served({"providers": providers}))
        client = await stack.enter_async_context(client_of(gateway, "east"))
        flood = asyncio.create_task(closed_loop(SETTLING_SECONDS + MEASURED_SECONDS, 120, lambda _: call("trivial")))
        await asyncio.sleep(SETTLING_SECONDS)
        before = {name: (each.tokens_charged, each.throttled, each.answered) for name, each in regions.items()}
        critical = []
        for _ in range(2 * MEASURED_SECONDS - 2):
            critical.append(asyncio.create_task(call("critical")))
            await asyncio.sleep(0.5)
        await flood
        added_seconds, queued_ms = zip(*await asyncio.gather(*critical), strict=True)
    refused = sum(each.throttled - before[name][1] for name, each in regions.items())
    answered = sum(each.answered - before[name][2] for name, each in regions.items())
    used = {name: (each.tokens_charged - before[name][0]) * 60 / MEASURED_SECONDS for name, each in regions.items()}
    return {
        **{f"{name.title()} used": f"{used[name] / quota:.0%}" for name, quota in QUOTAS.items()},
        "429s": f"{refused / (refused + answered):.1%}",
        "Critical: longest wait": f"{max(queued_ms)} ms",
        "Added p95": f"{quantile(added_seconds, 95) * 1000:.0f} ms",
    }


async def regions():
    rows = {"Without limit headers": False, "With limit headers": True}
    show("Three regions", {name: await regions_once(sends_headers=sends) for name, sends in rows.items()})


class Replica:
    """It caches every prefix of messages that it has read, reads 5,000 tokens a second, and serves in order."""

    def __init__(self, rng):
        self.calls = 0
        self.warm_turns = 0
        self._rng = rng
        self._prefixes = set()
        self._slots = asyncio.Semaphore(REPLICA_SLOTS)

    async def chat(self, request):
        messages = [message["content"] for message in (await request.json())["messages"]]
        async with self._slots:
            known = max(length for length in range(len(messages) + 1) if self._has_read(messages[:length]))
            tokens, cached = (sum(map(len, part)) // 4 for part in (messages, messages[:known]))
            self.calls += 1
            self.warm_turns += len(messages) > 2 and known >= len(messages) - 2
            await asyncio.sleep((tokens - cached) / 5000 + self._rng.uniform(0.2, 1.0))
            self._prefixes.update(tuple(messages[:length]) for length in range(len(messages) + 1))
        return completion(tokens, cached)

    def _has_read(self, messages):
        return not messages or tuple(messages) in self._prefixes


async def replicas_once(settings, seed):
    """Without `settings` the callers take the replicas in turn themselves."""
    rng = random.Random(seed)
    fleet = [Replica(rng) for _ in range(REPLICAS)]

    async def converse(number):
        messages = [{"role": "system", "content": SYSTEM_PROMPT}]
        for turn in range(TURNS):
            await asyncio.sleep(rng.uniform(0, 0.5))
            messages.append({"role": "user", "content": f"Conversation {number}, turn {turn}. ".ljust(1600, "x")})
            await next(clients).chat.completions.create(model="m", messages=messages)
            messages.append({"role": "assistant", "content": "Noted."})

    async with AsyncExitStack() as stack:
        apps = [app_of("/v1/chat/completions", replica.chat) for replica in fleet]
        urls = [f"{await stack.enter_async_context(serving(app))}/v1" for app in apps]
        if settings is not None:
            local = {"api": "compatible", "base_url": urls, "models": {"m": settings}}
            urls = [f"{stack.enter_context(served({'providers': {'local': local}})).url}/local/v1"]
        sdks = [openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) for url in urls]
        clients = itertools.cycle([await stack.enter_async_context(each) for each in sdks])
        began_at = time.perf_counter()
        await asyncio.gather(*map(converse, range(CONVERSATIONS)))
        return {
            "Later turns warm": f"{sum(each.warm_turns for each in fleet) / (CONVERSATIONS * (TURNS - 1)):.0%}",
            "Least share of calls": f"{min(each.calls for each in fleet) / (CONVERSATIONS * TURNS):.0%}",
            "All done": f"{time.perf_counter() - began_at:.1f} s",
        }


async def replicas():
    rows = {
        "Round robin": None,
        "Swarmgate, slots learned": {},
        "Swarmgate, slots stated": {"limits": {"concurrency": REPLICA_SLOTS}},
    }
    show("Four replicas", {name: await replicas_once(settings, seed=0) for name, settings in rows.items()})


async def death():
    """One of three servers closes with calls open. Half of the 60 callers chain stored responses, and none retries."""
    astray = Counter()
    endings = defaultdict(Counter)
    last_ids = {}

    def server(name):
        async def respond(request):
            body = await request.json()
            astray[name] += name not in body.get("previous_response_id", name)
            await asyncio.sleep(random.uniform(0.1, 0.5))
            usage = {"input_tokens": 100, "output_tokens": 20}
            reply = {"id": f"resp_{name}_{next(_numbers):08}", "status": "completed", "output": [], "usage": usage}
            return web.json_response(reply)

        return serving(app_of("/v1/responses", respond))

    async def call(number):
        last_id = last_ids.pop(number, None)
        kind = "Unsigned"
        if last_id:
            kind = "Signed by the one that dies" if "doomed" in last_id else "Signed by another"
        earlier = {"previous_response_id": last_id} if last_id else {}
        try:
            reply = await client.responses.create(model="m", input=f"Task {next(_numbers)}", **earlier)
        except openai.APIStatusError:
            endings[kind]["Failed"] += 1
            return
        endings[kind]["Answered"] += 1
        if number % 2:
            last_ids[number] = reply.id

    async with AsyncExitStack() as stack, AsyncExitStack() as doomed:
        urls = {name: await stack.enter_async_context(server(name)) for name in ("east", "west")}
        urls["doomed"] = await doomed.enter_async_context(server("doomed"))
        slots = {"m": {"limits": {"concurrency": 12}}}
        hosted = {"api": "openai", "api_key": "unused"}
        providers = {name: hosted | {"base_url": f"{url}/v1", "models": slots} for name, url in urls.items()}
        providers["pool"] = providers["east"] | {"models": {"m": {"deployments": [f"{name}/m" for name in urls]}}}
        client = await stack.enter_async_context(
            client_of(stack.enter_context(served({"providers": providers})), "pool")
        )
        flood = asyncio.create_task(closed_loop(30, 60, call))
        await asyncio.sleep(10)
        await doomed.aclose()
        await flood
    show(
        "A death", {kind: {each: f"{its[each]:,}" for each in ("Answered", "Failed")} for kind, its in endings.items()}
    )
    print(f"Signed calls that reached a server which had not signed them: {astray.total()}\n")


async def cost():
    """As benchmarks.overhead measures it, with one key and with sixteen."""
    with ExitStack() as stack:
        upstream = stack.enter_context(overhead.peer("upstream"))
        one, sixteen = (stack.enter_context(overhead.swarmgate(upstream, accounts=count)) for count in (1, 16))
        rows = {}
        async with session() as client:
            for kind in overhead.KINDS:
                rounds = [
                    [await overhead.cpu_seconds_a_call(client, each, kind, 1.5) for each in (one, sixteen)]
                    for _ in range(2 * overhead.ROUNDS + 1)
                ][1:]
                rows[kind] = {
                    "One deployment": f"{statistics.median(first for first, _ in rounds) * 1e6:,.0f} µs",
                    "Sixteen": f"{statistics.median(second for _, second in rounds) * 1e6:,.0f} µs",
                    "Ratio": f"{statistics.median(second / first for first, second in rounds):.2f}",
                }
    show("CPU a call", rows)


def main():
    parts = {part.__name__: part for part in (regions, replicas, death, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        uvloop.run(parts[name]())


if __name__ == "__main__":
    main()
