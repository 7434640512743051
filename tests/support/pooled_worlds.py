"""Three drawn providers as the accounts of one model, beside callers that pick an account at random."""

import asyncio
import random
from contextlib import ExitStack
from dataclasses import replace

from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.worlds.callers import Callers
from swarmgate.sim.scenarios.worlds.routes import PROVIDER, Network, ThroughGateway
from swarmgate.sim.scenarios.worlds.world import draw_world

ACCOUNTS = 3


def drawn(seed):
    """The accounts have nothing in common but the time that an answer takes. Returns them, and the callers' world."""
    accounts = [draw_world(ACCOUNTS * seed + number) for number in range(ACCOUNTS)]
    total = sum(account.calls_per_second for account in accounts)
    callers = replace(accounts[0], calls_per_second=total, seconds=300)
    return accounts, callers


async def _run(seed, send_for):
    accounts, callers = drawn(seed)
    networks = [Network(account) for account in accounts]
    with ExitStack() as stack:
        for network in networks:
            stack.callback(asyncio.create_task(network.be_neighbour()).cancel)
        tally = await Callers(callers, send_for(networks)).run()
    return tally, sum(len(network.refused_at) for network in networks)


async def _at_random(seed):
    rng = random.Random(seed)
    return await _run(seed, lambda networks: lambda request: rng.choice(networks).attempt(request.job))


async def _through_gateway(seed):
    keys = [f"key-{number}" for number in range(ACCOUNTS)]
    async with cluster({"providers": {PROVIDER: {"api_key": keys}}}, seed) as nodes:
        return await _run(seed, lambda networks: ThroughGateway(nodes, networks, seed).send)


def compare(seed):
    """Swarmgate's answers, critical p95 and refusals as multiples of the baseline's, and its failures beyond those."""
    ours, our_refusals = virtual_time.run(_through_gateway(seed))
    theirs, their_refusals = virtual_time.run(_at_random(seed))
    return {
        "answers": len(ours.answered_at) / len(theirs.answered_at),
        "critical": ours.critical_p95 / theirs.critical_p95,
        "refusals": our_refusals / max(1, their_refusals),
        "failures": ours.failures - theirs.failures,
    }
