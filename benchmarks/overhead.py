"""What the gateway costs a call, beside a bare aiohttp relay in the same run."""

import argparse
import asyncio
import itertools
import json
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import psutil
import uvloop

from benchmarks.common import closed_loop, quantile, session, show, status_of, timed
from tests.support.outside import free_port, listens, started
from tests.support.processes import served
from tests.support.valkey import valkey

CALLERS = 16
ROUNDS = 5
TURNS = 20
HEADERS = {"content-type": "application/json", "authorization": "Bearer sk-benchmark", "x-swarmgate-agent": "bench"}
TEXT = 'def check(line):\n    return "ok" if line.strip() else None  # a line of an agent\'s context\n'
_numbers = itertools.count()


def conversations(size_bytes, messages, stream=False):
    """Endless bodies of about this size. Each conversation is new, and grows for some turns as an agent's does."""
    filler = (TEXT * 5000)[: int(size_bytes / messages * 0.85)]
    history = "".join(
        json.dumps({"role": ("assistant", "user")[n % 2], "content": filler}) + "," for n in range(messages)
    )
    head = '{"model":"m","max_completion_tokens":1000,' + ('"stream":true,' if stream else "") + '"messages":['
    while True:
        body = f'{head}{{"role":"user","content":"task {next(_numbers)}"}},{history[:-1]}'.encode()
        for turn in range(TURNS if size_bytes > 10_000 else 4):
            yield body + b"]}"
            body += b',{"role":"assistant","content":"Done."},{"role":"user","content":"Step %d."}' % turn


KINDS = {
    "2 KB": lambda: conversations(2_000, 2),
    "400 KB": lambda: conversations(400_000, 100),
    "stream of 500": lambda: conversations(2_000, 2, stream=True),
}


@dataclass
class Contender:
    url: str
    pid: int
    start_seconds: float

    def __post_init__(self):
        self.idle_megabytes = sum(process.memory_info().rss for process in self._processes()) / 1e6

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def _processes(self):
        return [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]


def peer(stack, role, *arguments):
    port, began_at = free_port(), time.perf_counter()
    process = stack.enter_context(
        started([sys.executable, "-m", "benchmarks.peers", role, port, *arguments], listens(port))
    )
    return Contender(f"http://127.0.0.1:{port}/v1/chat/completions", process.pid, time.perf_counter() - began_at)


def swarmgate(stack, upstream, **settings):
    model = {"limits": {"rpm": 10**9, "tpm": 10**11, "concurrency": 1000}, "price": {"input": 2, "output": 10}}
    provider = {
        "base_url": upstream.url.removesuffix("/chat/completions"),
        "api_key": "sk-stored",
        "models": {"m": model},
    }
    began_at = time.perf_counter()
    process = stack.enter_context(served({"providers": {"openai": provider}, **settings}))
    return Contender(f"{process.url}/openai/v1/chat/completions", process.pid, time.perf_counter() - began_at)


async def watch(client, url):
    """As an open dashboard does."""
    while "/openai/" in url:
        await status_of(client.get(f"{url.partition('/openai/')[0]}/api/dashboard"))
        await asyncio.sleep(1)


async def cpu_seconds_a_call(client, contender, kind, seconds):
    bodies = [KINDS[kind]() for _ in range(CALLERS)]
    before, watching = contender.cpu_seconds(), asyncio.create_task(watch(client, contender.url))
    statuses = await closed_loop(
        seconds, CALLERS, lambda n: status_of(client.post(contender.url, data=next(bodies[n]), headers=HEADERS))
    )
    watching.cancel()
    await asyncio.sleep(0.6)  # the ledger's last batch belongs to these calls
    assert set(statuses) == {200}, statuses
    return (contender.cpu_seconds() - before) / statuses[200]


async def latencies(client, url, kind, seconds):
    """One call at a time."""
    bodies, taken, ends_at = KINDS[kind](), [], time.perf_counter() + seconds
    while time.perf_counter() < ends_at or len(taken) < 10:
        taken.append(await timed(status_of(client.post(url, data=next(bodies), headers=HEADERS))))
    return taken


async def compare(contenders, upstream, seconds):
    async with session() as client:
        for kind in KINDS:
            costs = {name: [] for name in contenders}
            # Turn and turn about, so that a slow spell of the machine falls on all alike. The first round warms up.
            for _, name in itertools.product(range(ROUNDS + 1), contenders):
                costs[name].append(await cpu_seconds_a_call(client, contenders[name], kind, seconds))
            direct, rows = await latencies(client, upstream.url, kind, seconds), {}
            for name, contender in contenders.items():
                cost, taken = statistics.median(costs[name][1:]), await latencies(client, contender.url, kind, seconds)
                ratios = (a / b for a, b in zip(costs[name][1:], costs["Bare relay"][1:], strict=True))
                rows[name] = {
                    "CPU a call": f"{cost * 1e6:,.0f} µs",
                    "Times the relay": f"{statistics.median(ratios):.2f}",
                    "Calls a second on one core": f"{1 / cost:,.0f}",
                    **{f"Added p{p}": f"{(quantile(taken, p) - quantile(direct, p)) * 1000:.1f} ms" for p in (50, 99)},
                }
            show(kind, rows)


async def stalls(gateway):
    """The longest that /healthz takes while 5 MB prompts come in."""
    async with session() as client:
        url, huge, taken = gateway.url.partition("/openai")[0], conversations(5_000_000, 50), []
        bodies = [next(huge) for _ in range(3)]
        load = asyncio.create_task(
            closed_loop(
                3, 1, lambda _: status_of(client.post(gateway.url, data=bodies[len(taken) % 3], headers=HEADERS))
            )
        )
        while not load.done():
            taken.append(await timed(status_of(client.get(f"{url}/healthz"))))
    print(f"Beside {load.result()[200]} prompts of 5 MB, /healthz took at most {max(taken) * 1000:.0f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round")
    parser.add_argument("--store", action="store_true", help="also with a real Valkey")
    options = parser.parse_args()
    with ExitStack() as stack:
        upstream = peer(stack, "upstream")
        contenders = {"Bare relay": peer(stack, "relay", upstream.url), "Swarmgate": swarmgate(stack, upstream)}
        if options.store:
            store = stack.enter_context(valkey())
            contenders["Swarmgate with Valkey"] = swarmgate(stack, upstream, store=store.url)
        show(
            "At rest",
            {
                name: {"Time to ready": f"{c.start_seconds:.2f} s", "Memory": f"{c.idle_megabytes:.0f} MB"}
                for name, c in contenders.items()
            },
        )
        uvloop.run(compare(contenders, upstream, options.seconds))
        uvloop.run(stalls(contenders["Swarmgate"]))


if __name__ == "__main__":
    main()
