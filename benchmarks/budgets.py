"""What the budgets of 1,000 teams cost a call, beside one budget for them all in the same run.

Every gateway has the same teams, each with one key. Calls take the keys in turn, so all the pots are in use.
"""

import argparse
from contextlib import ExitStack

import uvloop

from benchmarks.common import session, show
from benchmarks.overhead import Contender, peer
from benchmarks.teams import cpu_seconds_a_call, longest_stall, settings
from swarmgate.config.key_values import new_secret
from tests.support.processes import served
from tests.support.valkey import valkey

BASELINE = "One for all"
MONTHLY = {"usd": 100_000, "per": "month", "warn_at": 0.8}


async def compare(gateways, secrets, options):
    async with session() as client:
        costs = await cpu_seconds_a_call(client, gateways, dict.fromkeys(gateways, secrets), options)
        rows = {
            name: {
                "CPU a call": f"{costs[name] * 1e6:,.0f} µs",
                "Times one budget": f"{costs[name] / costs[BASELINE]:.2f}",
                "Status (/healthz)": await longest_stall(client, gateway, "GET", "/api/status"),
                "Metrics (/healthz)": await longest_stall(client, gateway, "GET", "/metrics"),
            }
            for name, gateway in gateways.items()
        }
    show("Budgets", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teams", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--calls", type=int, default=1_000, help="of each round")
    parser.add_argument("--store", action="store_true", help="give each gateway a Valkey")
    options = parser.parse_args()
    secrets = [new_secret() for _ in range(options.teams)]
    budgets = {
        BASELINE: [MONTHLY | {"team": "*"}],
        "One with `each`": [MONTHLY | {"team": "*", "each": True}],
        "An entry for each team": [MONTHLY | {"team": f"team-{number}"} for number in range(options.teams)],
    }
    with ExitStack() as stack:
        upstream = stack.enter_context(peer("upstream"))
        gateways = {}
        for name, entries in budgets.items():
            store = {"store": stack.enter_context(valkey()).url} if options.store else {}
            config = settings(upstream, options.teams, secrets) | {"budgets": entries} | store
            process = stack.enter_context(served(config))
            gateways[name] = Contender(f"{process.url}/openai/v1", process.pid)
        uvloop.run(compare(gateways, secrets, options))


if __name__ == "__main__":
    main()
