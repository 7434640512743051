"""The gateway's CPU for a stream of 500 chunks from Bedrock, beside the same stream as server-sent events."""

import argparse
import asyncio
import itertools
import os
import statistics
import time
from collections import Counter

import uvloop

from benchmarks.common import session, show, status_of
from benchmarks.overhead import CALLERS, ROUNDS, Contender, peer
from tests.support.identity import NO_CREDENTIALS
from tests.support.processes import served

MESSAGES = {"max_tokens": 1000, "messages": [{"role": "user", "content": "Go on."}]}
INVOKE = MESSAGES | {"anthropic_version": "bedrock-2023-05-31"}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Go on."}]}]}
BASELINE = "Server-sent events"
# A model with several deployments has each stream searched for signatures, which tie its conversation to one.
CALLS = {
    BASELINE: ("anthropic/v1/messages", MESSAGES | {"model": "claude", "stream": True}),
    "Converse": ("aws/model/claude/converse-stream", CONVERSE),
    "`invoke`": ("aws/model/claude/invoke-with-response-stream", INVOKE),
    "`invoke`, two regions": ("aws/model/claude-pooled/invoke-with-response-stream", INVOKE),
    "An Anthropic SDK served by Bedrock": ("anthropic/v1/messages", MESSAGES | {"model": "on-aws", "stream": True}),
}


def settings(url):
    aws = {"api": "bedrock", "base_url": url, "region": "us-east-1", "auth": "cloud", "price_list": "none"}
    on_aws = {"deployments": ["aws/claude", "west/claude"]}
    anthropic = {"base_url": url, "api_key": "sk-stored", "models": {"on-aws": on_aws}}
    return {"providers": {"anthropic": anthropic, "aws": aws | {"models": {"claude-pooled": on_aws}}, "west": aws}}


async def cpu_seconds_a_call(client, gateway, name, seconds):
    path, body = CALLS[name]
    before = gateway.cpu_seconds()
    statuses = Counter()
    ends_at = time.perf_counter() + seconds

    async def caller():
        while time.perf_counter() < ends_at:
            statuses[await status_of(client.post(f"{gateway.base_url}/{path}", json=body))] += 1

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    assert set(statuses) == {200}, statuses
    return (gateway.cpu_seconds() - before) / statuses[200]


async def compare(gateway, seconds):
    costs = {name: [] for name in CALLS}
    async with session() as client:
        # Turn and turn about, so that a slow spell of the machine falls on all alike. The first round warms up.
        for _, name in itertools.product(range(ROUNDS + 1), CALLS):
            costs[name].append(await cpu_seconds_a_call(client, gateway, name, seconds))
    rows = {}
    for name, taken in costs.items():
        ratio = statistics.median(a / b for a, b in zip(taken[1:], costs[BASELINE][1:], strict=True))
        rows[name] = {"CPU a call": f"{statistics.median(taken[1:]) * 1e6:,.0f} µs", "Times the first": f"{ratio:.2f}"}
    show("A stream of 500", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round")
    seconds = parser.parse_args().seconds
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= NO_CREDENTIALS | {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
    with peer("upstream") as upstream, served(settings(upstream.base_url.removesuffix("/v1")), env=environment) as node:
        uvloop.run(compare(Contender(node.url, node.pid), seconds))


if __name__ == "__main__":
    main()
