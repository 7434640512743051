"""A critical call's time to first token while 40 trivial streams flood a real llama.cpp server."""

import asyncio
import statistics
import time
from collections import Counter

import openai

from benchmarks.common import show
from tests.support.llama import llama_server
from tests.support.processes import served

SLOTS, FLOOD, TOKENS, RUNS = 4, 40, 32, 1
LIMITS = {"concurrency": SLOTS}
CONFIGS = {
    "Swarmgate, concurrency: 4": {"limits": LIMITS},
    "The same, and reserve: {critical: 0.25}": {"limits": LIMITS, "reserve": {"critical": 0.25}},
    "Swarmgate, nothing configured": {},
}


async def tell(client, model, priority, number):
    """The seconds to the first token, and the reply's headers."""
    began_at, first_token_seconds = time.perf_counter(), None
    stream = await client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": f"Tell story number {number}."}],
        max_tokens=TOKENS,
        stream=True,
        extra_headers={"x-swarmgate-priority": priority},
        extra_body={"ignore_eos": True},
    )
    async for chunk in stream:
        if first_token_seconds is None and chunk.choices and chunk.choices[0].delta.content:
            first_token_seconds = time.perf_counter() - began_at
    return first_token_seconds, stream.response.headers


async def flood(base_url, model, size=FLOOD):
    async with openai.AsyncOpenAI(base_url=base_url, api_key="unused") as client:
        began_at = time.perf_counter()
        trivial = asyncio.gather(*(tell(client, model, "trivial", number) for number in range(size)))
        await asyncio.sleep(1)
        first_token_seconds, headers = await tell(client, model, "critical", size)
        who = Counter(each.get("x-swarmgate-served-by") for _, each in await trivial)
        return first_token_seconds, headers.get("x-swarmgate-queued-ms"), who, time.perf_counter() - began_at


def figures(base_url, model, size=FLOOD, runs=RUNS):
    first, queued_ms, who, done = zip(*(asyncio.run(flood(base_url, model, size)) for _ in range(runs)), strict=True)
    return {
        "Critical: first token": f"{statistics.median(first):.2f} s",
        "Of that, waiting for a slot": f"{int(queued_ms[-1]) / 1000:.2f} s" if queued_ms[-1] else "",
        "All done": f"{statistics.median(done):.1f} s" if size else "",
        "The flood was answered by": ", ".join(f"{name}: {count}" for name, count in who[-1].items() if name),
    }


def local(url, name, **model):
    return {"api": "compatible", "base_url": url, "models": {name: model}}


def overtaking():
    with llama_server("135M", SLOTS, threads=1) as small:
        rows = {"Alone": figures(small, "smol-135M", size=0), "No gateway": figures(small, "smol-135M")}
        for name, model in CONFIGS.items():
            with served({"providers": {"small": local(small, "smol-135M", **model)}}) as gateway:
                rows[name] = figures(f"{gateway.url}/small/v1", "smol-135M")
        show("SmolLM2 135M", rows)


def stepping_down():
    with llama_server("135M", SLOTS, threads=1) as small, llama_server("360M", SLOTS, threads=1) as big:
        rows = {}
        for name, steps in (
            ("No steps", []),
            ("Trivial steps to 135M", [{"when": {"pressure": 0.5}, "model": "small/smol-135M"}]),
        ):
            providers = {
                "big": local(big, "smol-360M", limits=LIMITS, steps={"trivial": steps}),
                "small": local(small, "smol-135M", limits=LIMITS),
            }
            with served({"providers": providers}) as gateway:
                rows[name] = figures(f"{gateway.url}/big/v1", "smol-360M", size=12)
        show("SmolLM2 360M", rows)


if __name__ == "__main__":
    overtaking()
    stepping_down()
