"""64 callers on one quota: how much of it is used, and how often the provider says 429. The provider is simulated."""

import asyncio
import time

import uvloop

from benchmarks.common import closed_loop, session, show, status_of
from swarmgate.core.prices import StatedPrice
from swarmgate.sim.demo.http_provider import provider_app, serving
from swarmgate.sim.kit.provider import Model, Provider
from tests.support.processes import served

TPM, BURST_SECONDS, SETTLE_SECONDS, SECONDS = 3_000_000, 2, 6, 20
BODY = {"model": "m", "max_completion_tokens": 200, "messages": [{"role": "user", "content": "word " * 500}]}
CONFIGURED = {"limits": {"tpm": TPM, "burst_seconds": BURST_SECONDS}}


def new_provider():
    return Provider({"m": Model(TPM, 0.1, 1000, StatedPrice(0, 0, 0, 0), burst_seconds=BURST_SECONDS)}, time.monotonic)


def settings(url, model, **more):
    return {"providers": {"openai": {"base_url": f"{url}/v1", "api_key": "k", "models": {"m": model}}}, **more}


def caller(client, url, priority="standard"):
    return lambda _: status_of(client.post(f"{url}/{priority}/openai/v1/chat/completions", json=BODY))


async def watch(provider, seconds):
    """The provider's own count over the next seconds."""
    before = provider.tokens_charged, provider.throttled, provider.answered
    await asyncio.sleep(seconds)
    charged, throttled, answered = (
        a - b for a, b in zip((provider.tokens_charged, provider.throttled, provider.answered), before, strict=True)
    )
    return {
        "Quota used": f"{charged / (TPM / 60 * seconds):.1%}",
        "Provider 429s": f"{throttled / max(1, throttled + answered):.2%}",
    }


def failed(*results):
    return sum(count for statuses in results for status, count in statuses.items() if status != 200)


async def one_node(model, sends_headers=True, crowds=(("standard", 64),)):
    provider = new_provider()
    async with serving(provider_app(provider, sends_headers=sends_headers)) as url, session() as client:
        with served(settings(url, model)) as gateway:
            load = asyncio.gather(
                *(
                    closed_loop(SETTLE_SECONDS + SECONDS, count, caller(client, gateway.url, priority))
                    for priority, count in crowds
                )
            )
            await asyncio.sleep(SETTLE_SECONDS)
            figures, results = await watch(provider, SECONDS), await load
    answered_each = [result[200] for result in results]
    share = {"Trivial share": f"{answered_each[1] / sum(answered_each):.1%}"} if len(results) > 1 else {}
    return figures | {"Failed calls": failed(*results)} | share


async def main():
    rows = {
        "Limits configured": await one_node(CONFIGURED),
        "Limits configured, no headers": await one_node(CONFIGURED, sends_headers=False),
        "Learned from headers": await one_node({}),
        "Learned from bare 429s": await one_node({}, sends_headers=False),
        "64 critical callers and 8 trivial": await one_node(CONFIGURED, crowds=(("critical", 64), ("trivial", 8))),
    }
    show(f"{SECONDS} s, after the first {SETTLE_SECONDS}", rows)


if __name__ == "__main__":
    uvloop.run(main())
