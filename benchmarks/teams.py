"""What 10,000 keys in 1,000 teams cost a call, beside one key in one team in the same run.

Every gateway lists its teams and gives each a monthly budget. Calls take the keys in turn, so all of them are in use.
Each call begins a conversation: one cannot go on under another key, and all the gateways must have the same work.
"""

import argparse
import asyncio
import itertools
from collections import Counter
from contextlib import ExitStack

import uvloop

from benchmarks.common import session, show, status_of, timed
from benchmarks.overhead import CALLERS, HEADERS, KINDS, Contender, peer
from swarmgate.config.key_values import new_secret, sha256_of
from tests.support.processes import served

ADMIN = new_secret()
AS_ADMIN = {"x-swarmgate-key": ADMIN}
BASELINE = "One key"


def settings(upstream, teams, secrets):
    model = {"limits": {"rpm": 10**9, "tpm": 10**11, "concurrency": 1000}, "price": {"input": 2, "output": 10}}
    keys = [
        {"name": f"key-{number}", "key_sha256": sha256_of(secret), "team": f"team-{number % teams}"}
        for number, secret in enumerate(secrets)
    ]
    return {
        "providers": {"openai": {"base_url": upstream.base_url, "api_key": "sk-stored", "models": {"m": model}}},
        "teams": {f"team-{number}": {"weight": 1 + number % 3, "models": ["openai/*"]} for number in range(teams)},
        "keys": [*keys, {"name": "admin", "key": ADMIN, "scopes": ["admin"]}],
        "budgets": [{"team": "*", "each": True, "usd": 1_000_000, "per": "month"}],
    }


def root_of(gateway):
    return gateway.base_url.removesuffix("/openai/v1")


async def make_keys(client, gateway, count, teams):
    secrets, numbers = [], iter(range(count))

    async def admin():
        for number in numbers:
            order = {"name": f"key-{number}", "team": f"team-{number % teams}"}
            async with client.post(f"{root_of(gateway)}/api/keys", json=order, headers=AS_ADMIN) as response:
                secrets.append((await response.json())["key"])

    seconds = await timed(asyncio.gather(*(admin() for _ in range(CALLERS))))
    print(f"Making {count:,} keys took {seconds:.0f} s.")
    return secrets


async def make_calls(client, gateway, secrets, calls):
    statuses, numbers = Counter(), iter(range(calls))

    async def caller():
        for _ in numbers:
            headers = HEADERS | {"authorization": f"Bearer {next(secrets)}"}
            body = next(KINDS["2 KB"]())
            statuses[await status_of(client.post(gateway.url, data=body, headers=headers))] += 1

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    assert set(statuses) == {200}, statuses


async def longest_stall(client, gateway, method, path):
    """Gives how long the request took, and the longest that /healthz took meanwhile."""
    request = status_of(client.request(method, root_of(gateway) + path, headers=AS_ADMIN))
    work, taken = asyncio.create_task(timed(request)), []
    while not work.done():
        taken.append(await timed(status_of(client.get(f"{root_of(gateway)}/healthz"))))
    return f"{work.result() * 1000:,.0f} ms ({max(taken) * 1000:,.0f} ms)"


async def cpu_seconds_a_call(client, gateways, secrets, options):
    """`gateways`, `secrets` and the result all go by the gateway's name."""
    turns = {name: itertools.cycle(secrets[name]) for name in gateways}
    for name, gateway in gateways.items():  # Each key's first call is not measured.
        await make_calls(client, gateway, turns[name], max(map(len, secrets.values())))
    # Turn and turn about, so that a slow spell of the machine falls on all alike. CPU is counted over the whole
    # time, and so includes what a gateway does between its turns, such as writing its keys' last uses.
    before = {name: gateway.cpu_seconds() for name, gateway in gateways.items()}
    for _, name in itertools.product(range(options.rounds), gateways):
        await make_calls(client, gateways[name], turns[name], options.calls)
    await asyncio.sleep(1)
    calls = options.rounds * options.calls
    return {name: (gateway.cpu_seconds() - before[name]) / calls for name, gateway in gateways.items()}


async def compare(gateways, secrets, options):
    async with session() as client:
        for name, gateway in gateways.items():
            secrets[name] = secrets[name] or await make_keys(client, gateway, options.keys, options.teams)
        costs = await cpu_seconds_a_call(client, gateways, secrets, options)
        rows = {
            name: {
                "CPU a call": f"{costs[name] * 1e6:,.0f} µs",
                "Times one key": f"{costs[name] / costs[BASELINE]:.2f}",
                "Memory": f"{gateway.megabytes():.0f} MB",
                "Reload (/healthz)": await longest_stall(client, gateway, "POST", "/api/reload"),
                "List (/healthz)": await longest_stall(client, gateway, "GET", "/api/keys"),
            }
            for name, gateway in gateways.items()
        }
    show("Keys", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--teams", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--calls", type=int, default=1_000, help="of each round")
    options = parser.parse_args()
    many = [new_secret() for _ in range(options.keys)]
    secrets = {BASELINE: many[:1], "In the config": many, "Made at run time": []}
    with ExitStack() as stack:
        upstream = stack.enter_context(peer("upstream"))
        gateways = {}
        for name, listed in secrets.items():
            process = stack.enter_context(served(settings(upstream, 1 if name == BASELINE else options.teams, listed)))
            gateways[name] = Contender(f"{process.url}/openai/v1", process.pid)
        uvloop.run(compare(gateways, secrets, options))


if __name__ == "__main__":
    main()
