"""Gates in front of simulated servers that have other callers too, in virtual time."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.limits.server_watch import Gauges, ServerLoad
from swarmgate.core.record import Caller
from swarmgate.runtime.fleet import Fleet
from swarmgate.sim.kit.cluster import cluster, config_of
from tests.support.pools import pool_of
from tests.support.virtual import CRITICAL, STANDARD, in_virtual_time

URLS = ["http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"]


class Server:
    """It serves in order of arrival."""

    def __init__(self, slots):
        self.slots = slots
        self.open = 0
        self._free = asyncio.Semaphore(slots)

    def gauges(self):
        return Gauges(min(self.open, self.slots), max(0, self.open - self.slots))

    async def serve(self, seconds):
        self.open += 1
        try:
            async with self._free:
                await asyncio.sleep(seconds)
        finally:
            self.open -= 1


class World:
    """Leases stand for the gateway's calls, so nothing is sent."""

    def __init__(self, nodes, servers):
        self.nodes = nodes
        self.servers = servers
        self.answered = Counter()  # By gate.
        self.most_outside = 0
        self.tasks = []
        self.rng = random.Random(1)

    def start(self, work):
        self.tasks.append(asyncio.ensure_future(work))
        return self.tasks[-1]

    def gate(self, replica=0):
        return self.nodes[0].models.catalog.entry("local", "m", "").pool.gates[replica]

    @property
    def running(self):
        return sum(self.gate().snapshot().running)

    async def call(self, priority=STANDARD, seconds=1.0, node=0, model="local/m"):
        leases = self.nodes[node].leases
        request = LeaseRequest(model=model, input_tokens=10, max_tokens=1, ttl_seconds=3600)
        lease = leases.open(Caller(priority=priority, priority_source="header"), request, "")
        grant = await lease.wait_for_grant()
        await self.servers[lease.record.gate.endswith(":2")].serve(seconds)
        await leases.settle("", grant.id, Settlement("ok"))
        await lease.running
        self.answered[lease.record.gate] += 1
        return lease.record

    def callers(self, count, seconds=1.0, pause=0.0, models=("local/m",)):
        async def caller():
            for _ in range(100_000):
                node = self.rng.randrange(len(self.nodes))
                await self.call(STANDARD, seconds * self.rng.uniform(0.5, 1.5), node, self.rng.choice(models))
                await asyncio.sleep(pause * self.rng.expovariate(1))

        return [self.start(caller()) for _ in range(count)]

    def outsiders(self, count, replica=0):
        async def outsider():
            for _ in range(100_000):
                await self.servers[replica].serve(self.rng.uniform(0.5, 1.5))

        return [self.start(outsider()) for _ in range(count)]

    async def poll(self, node, states_slots):
        """A reading is 0.3 s old when it arrives."""
        fleet = Fleet(node.scheduler, node.models.catalog)
        for _ in range(10_000):
            readings = [server.gauges() for server in self.servers]
            await asyncio.sleep(0.3)
            for replica, server, gauges in zip(fleet.replicas(), self.servers, readings, strict=False):
                await fleet.note_gauges(replica, gauges, server.slots if states_slots else None)
            self.most_outside = max(self.most_outside, self.gate().core.learner.server.load.outside)
            await asyncio.sleep(0.7)


def provider(replicas=1, server="llama.cpp", **model):
    return {"api": "compatible", "base_url": URLS[:replicas], "server": server, "models": {"m": model}}


@asynccontextmanager
async def fleet(replicas=1, slots=4, nodes=1, states_slots=True, others=None, **settings):
    providers = {"local": provider(replicas, **settings), **(others or {})}
    async with cluster({"providers": providers}, 0, nodes) as running:
        world = World(running, [Server(slots) for _ in range(replicas)])
        for node in running:
            world.start(world.poll(node, states_slots))
        await asyncio.sleep(1)
        try:
            yield world
        finally:
            for task in world.tasks:
                task.cancel()
            ends = await asyncio.gather(*world.tasks, return_exceptions=True)
        assert not [end for end in ends if isinstance(end, Exception)]


@pytest.mark.parametrize(
    ("model", "slots"), [({}, 6), ({"limits": {"rpm": 6000}}, 6), ({"limits": {"concurrency": 3}}, 3)]
)
@in_virtual_time
async def test_the_servers_slots_are_the_gates_unless_the_config_states_some(model, slots):
    async with fleet(slots=6, **model) as world:
        world.callers(20)
        await asyncio.sleep(5)
        assert world.running == slots
        world.gate().reset()
        await asyncio.sleep(5)
        assert world.running == slots


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize(("callers", "seconds", "pause"), [(40, 1, 0), (40, 0.05, 0), (12, 0.3, 0.3), (8, 5, 2)])
@in_virtual_time
async def test_our_own_calls_are_not_taken_for_outside_ones(nodes, callers, seconds, pause):
    other_name = {"api": "compatible", "base_url": URLS[0], "api_key": "k"}
    async with fleet(slots=8, nodes=nodes, others={"alias": other_name}) as world:
        world.callers(callers, seconds, pause, models=("local/m", "local/other", "alias/m"))
        await asyncio.sleep(max(15, 40 * seconds))
        assert len(world.answered) == 3
        # Where no call waits, nodes hear of each other only once a second, and can miss a call twice in a row.
        assert world.most_outside <= (1 if nodes > 1 and pause else 0)


@in_virtual_time
async def test_other_nodes_calls_are_not_taken_for_outside_ones_while_the_store_is_away():
    async with fleet(slots=9, nodes=3) as world:
        world.callers(30)
        await asyncio.sleep(5)
        world.nodes[0].store.server.go_down(20)
        await asyncio.sleep(40)
        assert world.most_outside == 0


@pytest.mark.parametrize("nodes", [1, 3])
@in_virtual_time
async def test_outside_calls_take_slots_steadily_and_give_them_back(nodes):
    async with fleet(slots=8, nodes=nodes) as world:
        world.callers(30)
        outsiders = world.outsiders(3)
        await asyncio.sleep(10)
        open_calls = []
        for _ in range(300):
            await asyncio.sleep(0.1)
            open_calls.append(world.servers[0].open)
        # News of other nodes' calls lags, and the doubt goes in favour of our own calls.
        assert 7.5 < sum(open_calls) / len(open_calls) < (8.5 if nodes == 1 else 9.5)

        for outsider in outsiders:
            outsider.cancel()
        await asyncio.sleep(3)
        before = world.answered.total()
        await asyncio.sleep(30)
        assert world.answered.total() - before > 0.95 * 8 * 30


@pytest.mark.parametrize(("slots", "kept"), [(1, 1), (2, 1), (5, 3), (8, 4)])
@in_virtual_time
async def test_a_flood_from_outside_leaves_the_gateway_half_its_slots(slots, kept):
    async with fleet(slots=slots) as world:
        world.outsiders(4 * slots + 5)
        await asyncio.sleep(3)
        world.callers(20)
        await asyncio.sleep(60)
        assert world.running == kept
        assert world.answered.total() > 0
        assert world.gate().pressure() == 1


@in_virtual_time
async def test_a_critical_call_is_not_held_for_outside_calls():
    async with fleet() as world:
        world.outsiders(20)
        await asyncio.sleep(3)
        world.callers(10)
        await asyncio.sleep(10)
        records = await asyncio.gather(world.call(CRITICAL), world.call(CRITICAL))
        assert [record.queued_seconds for record in records] == [0, 0]


@in_virtual_time
async def test_a_conversation_leaves_a_replica_that_has_a_long_queue_of_outside_calls():
    async with pool_of({name: {"limits": {"concurrency": 4}} for name in "ab"}) as pool:
        assert (await pool.call(talk="t", tokens=20_000)).deployment == "a/m"
        gate = pool.nodes[0].models.catalog.entry("a", "m", "").gate
        for turn, (outside, home) in enumerate([(5, "a/m"), (400, "b/m")], start=1):
            gate.note_server_load(ServerLoad(Gauges(4, outside - 4), 1.0, outside, outside - 4))
            assert (await pool.call(talk="t", turn=turn, tokens=20_000 + turn)).deployment == home


@pytest.mark.parametrize("states_slots", [True, False])
@pytest.mark.parametrize("priority", [CRITICAL, STANDARD])
@in_virtual_time
async def test_calls_avoid_the_replica_that_others_flood(states_slots, priority):
    async with fleet(replicas=2, states_slots=states_slots) as world:
        world.outsiders(8, replica=0)
        await asyncio.sleep(3)
        for _ in range(50):
            await asyncio.gather(*[world.call(priority) for _ in range(3)])
        assert world.answered == {"local/m@127.0.0.1:2": 150}


@in_virtual_time
async def test_outside_calls_at_a_server_with_room_do_not_hold_down_slots_that_are_found_from_latency():
    async with fleet(slots=256, server="vllm", states_slots=False) as world:
        world.outsiders(100)
        world.callers(50)
        await asyncio.sleep(60)
        assert world.most_outside == 100
        assert world.running == 50
        assert world.gate().pressure() < 0.5


@in_virtual_time
async def test_a_reload_without_the_server_gives_the_gate_back_its_own_limits():
    async with fleet(limits={"concurrency": 4}) as world:
        world.outsiders(20)
        await asyncio.sleep(3)
        world.callers(10)
        await asyncio.sleep(10)
        assert world.running == 2
        unwatched = provider(server=None, limits={"concurrency": 4}) | {"one_account": True}
        del unwatched["server"]
        world.nodes[0].configure(config_of({"providers": {"local": unwatched}}))
        await asyncio.sleep(2)
        assert world.running == 4
        assert world.gate().explain() == []


@in_virtual_time
async def test_calls_that_run_through_a_reload_are_still_our_own():
    async with fleet() as world:
        calls = [world.start(world.call(seconds=30, model="local/unlisted")) for _ in range(3)]
        await asyncio.sleep(2)
        world.nodes[0].configure(world.nodes[0].config)
        await asyncio.gather(*calls)
        assert world.most_outside == 0
