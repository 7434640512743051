"""What the gateway costs a call, beside a bare aiohttp relay and the LiteLLM proxy in the same run."""

import argparse
import asyncio
import compileall
import itertools
import json
import os
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import uvloop

from benchmarks import litellm_proxy
from benchmarks.common import closed_loop, quantile, session, show, status_of, timed
from tests.support.outside import ROOT, free_port, listens, started
from tests.support.processes import served
from tests.support.valkey import valkey

CALLERS = 16
ROUNDS = 5
TURNS = 20
STARTS = 3
HEADERS = {
    "content-type": "application/json",
    "authorization": f"Bearer {litellm_proxy.KEY}",
    "x-swarmgate-agent": "bench",
}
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
LATENCY_CALLS = {"2 KB": 1000, "400 KB": 500, "stream of 500": 200}


@dataclass
class Contender:
    base_url: str
    pid: int
    dashboard_url: str | None = None

    @property
    def url(self):
        return f"{self.base_url}/chat/completions"

    def megabytes(self):
        return sum(process.memory_info().rss for process in self._processes()) / 1e6

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def _processes(self):
        return [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]


@contextmanager
def peer(role, *arguments):
    port = free_port()
    with started([sys.executable, "-m", "benchmarks.peers", role, port, *arguments], listens(port)) as process:
        yield Contender(f"http://127.0.0.1:{port}/v1", process.pid)


@contextmanager
def swarmgate(upstream, checkout=ROOT, accounts=1, **settings):
    model = {"limits": {"rpm": 10**9, "tpm": 10**11, "concurrency": 1000}, "price": {"input": 2, "output": 10}}
    api_key = "sk-stored" if accounts == 1 else [f"sk-stored-{number}" for number in range(accounts)]
    provider = {"base_url": upstream.base_url, "api_key": api_key, "models": {"m": model}}
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    with served({"providers": {"openai": provider}, **settings}, env=environment) as process:
        yield Contender(f"{process.url}/openai/v1", process.pid, f"{process.url}/_dashboard")


def company(upstream, **settings):
    """The callers' key belongs to a team that has a weight and a list of models, and the model has three accounts."""
    teams = {"search": {"weight": 3, "models": ["openai/m*"]}, "docs": {}}
    key = {"name": "bench", "key": litellm_proxy.KEY, "team": "search", "scopes": ["call", "read"]}
    return swarmgate(upstream, accounts=3, teams=teams, keys=[key], **settings)


@contextmanager
def litellm(upstream):
    prices = {"input_cost_per_token": 2e-6, "output_cost_per_token": 1e-5}
    with litellm_proxy.litellm_proxy([litellm_proxy.group("m", "m", upstream.base_url, **prices)]) as process:
        yield Contender(f"{process.url}/v1", process.pid)


def at_rest(starters):
    """Each starts several times, turn and turn about. The first round only fills the disk's cache."""
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installer does; an editable install leaves it undone
    samples = {name: [] for name in starters}
    for _, (name, start) in itertools.product(range(STARTS + 1), starters.items()):
        began_at = time.perf_counter()
        with start() as contender:
            seconds = time.perf_counter() - began_at
            time.sleep(2)  # whatever it loads in the background counts too
            samples[name].append((seconds, contender.megabytes()))
    medians = {name: list(map(statistics.median, zip(*taken[1:], strict=True))) for name, taken in samples.items()}
    show(
        "At rest",
        {name: {"Time to ready": f"{s:.2f} s", "Memory": f"{mb:.0f} MB"} for name, (s, mb) in medians.items()},
    )


def post(client, contender, body):
    return status_of(client.post(contender.url, data=body, headers=HEADERS))


async def watch(client, contender):
    """As an open dashboard does."""
    while contender.dashboard_url:
        assert await status_of(client.get(contender.dashboard_url, headers=HEADERS)) == 200
        await asyncio.sleep(1)


async def cpu_seconds_a_call(client, contender, kind, seconds):
    """Every call that begins also ends, so that a slow contender is not charged for calls that are not counted."""
    statuses, ends_at = Counter(), time.perf_counter() + seconds

    async def caller(bodies):
        while time.perf_counter() < ends_at:
            statuses[await post(client, contender, next(bodies))] += 1

    before, watching = contender.cpu_seconds(), asyncio.create_task(watch(client, contender))
    await asyncio.gather(*(caller(KINDS[kind]()) for _ in range(CALLERS)))
    watching.cancel()
    await asyncio.sleep(0.6)  # the ledger's last batch belongs to these calls
    assert set(statuses) == {200}, statuses
    return (contender.cpu_seconds() - before) / statuses[200]


async def latencies(client, contenders, kind):
    """One call at a time, in short turns. The pause keeps one contender's after-work out of the next one's turn."""
    bodies, taken = {name: KINDS[kind]() for name in contenders}, {name: [] for name in contenders}
    for _, (name, contender) in itertools.product(range(LATENCY_CALLS[kind] // 50), contenders.items()):
        await asyncio.sleep(0.1)
        taken[name] += [await timed(post(client, contender, next(bodies[name]))) for _ in range(50)]
    return taken


async def compare(contenders, upstream, kind, seconds):
    costs, rows = {name: [] for name in contenders}, {}
    async with session() as client:
        # Turn and turn about, so that a slow spell of the machine falls on all alike. The first round warms up.
        for _, name in itertools.product(range(ROUNDS + 1), contenders):
            costs[name].append(await cpu_seconds_a_call(client, contenders[name], kind, seconds))
        taken = await latencies(client, {"direct": upstream, **contenders}, kind)
    for name in contenders:
        cost = statistics.median(costs[name][1:])
        ratios = (a / b for a, b in zip(costs[name][1:], costs["Bare relay"][1:], strict=True))
        added = {p: quantile(taken[name], p) - quantile(taken["direct"], p) for p in (50, 99)}
        rows[name] = {
            "CPU a call": f"{cost * 1e6:,.0f} µs",
            "Times the relay": f"{statistics.median(ratios):.2f}",
            "Calls a second on one core": f"{1 / cost:,.0f}",
            **{f"Added p{p}": f"{seconds * 1000:.1f} ms" for p, seconds in added.items()},
        }
    show(kind, rows)


async def stalls(gateway):
    """The longest that /healthz takes while 5 MB prompts come in."""
    async with session() as client:
        url, huge, taken = gateway.url.partition("/openai")[0], conversations(5_000_000, 50), []
        bodies = [next(huge) for _ in range(3)]
        load = asyncio.create_task(closed_loop(3, 1, lambda _: post(client, gateway, bodies[len(taken) % 3])))
        while not load.done():
            taken.append(await timed(status_of(client.get(f"{url}/healthz"))))
    print(f"Beside {load.result()[200]} prompts of 5 MB, /healthz took at most {max(taken) * 1000:.0f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round")
    parser.add_argument("--store", action="store_true", help="also with a real Valkey")
    parser.add_argument("--litellm", action="store_true", help="also the LiteLLM proxy, which it installs")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also the Swarmgate of another checkout")
    options = parser.parse_args()
    with ExitStack() as stack:
        upstream = stack.enter_context(peer("upstream"))
        starters = {"Bare relay": partial(peer, "relay", upstream.url), "Swarmgate": partial(swarmgate, upstream)}
        starters["With a team and three deployments"] = partial(company, upstream)
        if options.store:
            starters["The same with Valkey"] = partial(company, upstream, store=stack.enter_context(valkey()).url)
        if options.beside:
            compileall.compile_dir(options.beside / "src", quiet=1)
            starters[f"Swarmgate of {options.beside.name}"] = partial(swarmgate, upstream, options.beside.resolve())
        if options.litellm:
            litellm_proxy.install()
            starters[f"LiteLLM {litellm_proxy.VERSION}"] = partial(litellm, upstream)
        at_rest(starters)
        contenders = {name: stack.enter_context(start()) for name, start in starters.items()}
        for kind in KINDS:
            uvloop.run(compare(contenders, upstream, kind, options.seconds))
        uvloop.run(stalls(contenders["Swarmgate"]))


if __name__ == "__main__":
    main()
