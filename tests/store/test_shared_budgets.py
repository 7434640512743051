"""Budgets on a store that fails and loses data, and the twin of its script that virtual time uses."""

import asyncio
import random
from importlib.resources import files

import msgspec
import pytest
import redis

from swarmgate.core.budgets import Claim, NoRoom, Pot
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.store_link import StoreLink
from swarmgate.sim.scenarios.faults.store_server import REPLICA_LAG_SECONDS, FailingServer, StoredPots
from swarmgate.store.shared_budgets import RESTORING_SECONDS
from swarmgate.store.valkey import ValkeyStore
from tests.support.running import until
from tests.support.valkey import valkey

POT = Pot("pot", "the pot", "tokens", 1000, 4e9)
OUTAGE_SECONDS = 2


async def spend_around_an_outage(seed, loss):
    """One node spends 300 just before it, and the other 200 during it. The seed decides which of them is back first."""
    clock = virtual_time.clock()
    server = FailingServer(clock, nodes=2)
    rng = random.Random(seed)
    first, second = links = [StoreLink(server, name, clock, rng) for name in "ab"]
    for link in links:
        await link.start()
    server.fail(OUTAGE_SECONDS, loss, is_silent=False)
    first.settle("", [(POT, 300)])
    await asyncio.sleep(REPLICA_LAG_SECONDS + 0.1)
    second.settle("", [(POT, 200)])
    await asyncio.sleep(OUTAGE_SECONDS + 0.5)
    return links


@pytest.mark.parametrize("loss", ["nothing", "all", "the last writes"])
@pytest.mark.parametrize("seed", range(6))
def test_what_one_node_restores_does_not_hide_what_another_has_spent_meanwhile(seed, loss):
    async def scene():
        links = await spend_around_an_outage(seed, loss)
        await asyncio.sleep(RESTORING_SECONDS + 3)
        return [link.balances.spent(POT) for link in links]

    assert virtual_time.run(scene()) == [500, 500]


def test_spend_that_is_kept_back_binds_the_other_nodes_all_the_same():
    async def scene():
        first, _ = await spend_around_an_outage(0, "all")
        with pytest.raises(NoRoom):
            await first.reserve("too much", [Claim(POT, 501, 501)])
        await first.reserve("the rest", [Claim(POT, 500, 500)])

    virtual_time.run(scene())


async def test_a_node_that_stops_just_after_an_outage_leaves_its_spend_in_the_store(stack):
    server = stack.enter_context(valkey())
    leaving = ValkeyStore(server.url)
    await leaving.start()
    with redis.Redis(host="127.0.0.1", port=server.port) as client:
        client.script_flush()  # As after a restart, the next batch fails.
    leaving.settle("", [(POT, 200)])
    await until(lambda: leaving._pipeline.outages and leaving.healthy)
    await leaving.stop()

    staying = ValkeyStore(server.url)
    await staying.start()
    stack.push_async_callback(staying.stop)
    await staying.read_balances([POT])
    assert staying.balances.spent(POT) == 200


def random_request(rng, pots):
    reports = [
        [rng.randint(0, 300), *sorted(rng.choices(range(100), k=2)), rng.randint(0, 200), 4e9, rng.choice([0, 50])]
        for _ in pots
    ]
    reservations = []
    for _ in range(rng.randint(0, 3)):
        numbers = rng.sample(range(1, len(pots) + 1), rng.randint(1, len(pots)))
        reservations.append([[number, 800, *sorted(rng.choices(range(300), k=2))] for number in numbers])
    return msgspec.msgpack.encode((rng.choice("abc"), reports, reservations))


def test_the_twin_of_the_budgets_script_answers_as_the_script_does():
    rng = random.Random(0)
    source = files("swarmgate.store").joinpath("lua", "budgets.lua").read_text("utf-8")
    # The store's own clock is replaced, so that a node's reservations expire at the same moment on both sides.
    source_with_clock = source.replace("redis.call('TIME')", "{ tonumber(ARGV[2]), 0 }")
    assert source_with_clock != source
    twin = StoredPots()
    with valkey() as server, redis.Redis(host="127.0.0.1", port=server.port) as client:
        run = client.register_script(source_with_clock)
        for now in range(400):
            pots = rng.sample([f"{name}-{now // 40}" for name in "xyz"], rng.randint(1, 3))
            request = random_request(rng, pots) if rng.random() < 0.8 else None
            reply = run(pots, [request, now] if request else [])
            assert msgspec.msgpack.decode(twin.run(pots, request, now)) == msgspec.msgpack.decode(reply)
