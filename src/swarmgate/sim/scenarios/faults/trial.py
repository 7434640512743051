"""The seeded fault test: random configs, traffic and failures against the real core and runtime.

First the run must be safe: the invariants hold after every event. Then the faults stop, and it must be live: every
call ends exactly once, nothing stays reserved, and a new call runs.
"""

import asyncio
import random
from collections import Counter

from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import DelayedStore, cluster, config_of
from swarmgate.sim.scenarios.faults import invariants
from swarmgate.sim.scenarios.faults.invariants import Broken, require
from swarmgate.sim.scenarios.faults.order import OrderWatcher
from swarmgate.sim.scenarios.faults.traffic import ROOT_TASKS, Traffic
from swarmgate.sim.scenarios.faults.world import (
    AGENT_SLOTS,
    CALLS_BUDGET,
    FEW_CALLS_AGENT,
    SKILL,
    TOKENS_BUDGET,
    World,
)

CALLS = 70
_RECOVERY_SECONDS = 130  # Leases expire, a bucket that is a whole minute in debt fills, and breakers are due a probe.


def complaint_about(seed: int) -> str | None:
    """What went wrong under this seed, if anything did."""
    trial = _Trial(World(random.Random(seed), is_pooled=seed % 3 == 0))
    try:
        virtual_time.run(trial.run(seed), between_events=trial.check)
    except virtual_time.Stalled:
        return "calls are waiting, and nothing will ever wake them"
    except Broken as broken:
        return str(broken)
    return None


class _Trial:
    """One seed's run: it starts the calls, disturbs them and their nodes, and checks the end."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._rng = world.rng
        self._traffic = Traffic(world)
        self._order = OrderWatcher()
        self._times_recorded: Counter[int] = Counter()  # By the id of each record.
        self._was_reloaded = False

    def check(self) -> None:
        world = self._world
        limits_have_held = not (self._was_reloaded or world.store_has_failed)
        for node in world.nodes:
            invariants.check_node(node, world.tickets_ever, limits_have_held=limits_have_held)
        self._order.check(world.nodes)

    async def run(self, seed: int) -> None:
        world = self._world
        errors: list[object] = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context.get("exception")))
        async with cluster(world.new_settings(), seed, self._rng.choice([1, 1, 2])) as world.nodes:
            for node in world.nodes:
                node.scheduler.observers.append(lambda record: self._times_recorded.update([id(record)]))
            self._register_agents()
            calls = await self._start_calls()
            world.fault_rate = 0.0
            results = await asyncio.gather(*calls, return_exceptions=True)
            await asyncio.sleep(_RECOVERY_SECONDS)
            errors += [result for result in results if isinstance(result, Exception)]
            require(not errors, f"an error escaped: {errors[:1]!r}")
            await self._check_end()

    async def _start_calls(self) -> "list[asyncio.Task[None]]":
        rng = self._rng
        self._world.fault_rate = rng.choice([0.05, 0.2, 0.6])
        # Half of the seeds leave the nodes alone, since the checks on limits are exact only then.
        disturbs_nodes = rng.random() < 0.5
        calls = []
        for _ in range(CALLS):
            await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3]))
            calls.append(asyncio.create_task(self._traffic.any_call()))
            self._disturb_call(calls[-1])
            if disturbs_nodes:
                self._disturb_nodes()
            if rng.random() < 0.1:  # An agent that could not be reached renews its registration.
                self._register_agents()
        return calls

    def _register_agents(self) -> None:
        for node in self._world.nodes:
            registry = node.mesh.registry
            for name, slots in AGENT_SLOTS.items():
                registry.put(Listing(name, None, name, Profile("", skills=[Skill(SKILL)]), slots))

    def _disturb_call(self, call: "asyncio.Task[None]") -> None:
        rng = self._rng
        loop = asyncio.get_running_loop()
        if rng.random() < 0.2:
            loop.call_later(rng.choice([0, 0.003, rng.uniform(0, 3)]), call.cancel)
        if rng.random() < 0.01:
            scheduler = rng.choice(self._world.nodes).scheduler
            loop.call_later(rng.random(), scheduler.task_tracker.cancel, "", f"task-{rng.randrange(ROOT_TASKS)}")
        if rng.random() < 0.1:
            loop.call_soon(self._cancel_on_grant, call)

    def _cancel_on_grant(self, call: "asyncio.Task[None]") -> None:
        """The narrowest window of all: between a grant and the moment when its caller resumes."""
        gates = [gate for node in self._world.nodes for gate in node.scheduler.gates.values()]
        waiting = [ticket for gate in gates for ticket in gate.core.waiting_tickets()]
        newest = max(waiting, key=lambda ticket: ticket.submitted_at, default=None)
        if newest is None or newest.wake is None:
            return
        wake = newest.wake

        def wake_and_cancel() -> None:
            wake()
            call.cancel()

        newest.wake = wake_and_cancel

    def _disturb_nodes(self) -> None:
        world = self._world
        if self._rng.random() < 0.03:
            self._was_reloaded = True
            config = config_of(world.new_settings())
            for node in world.nodes:
                node.configure(config)
        store = world.nodes[0].store
        if isinstance(store, DelayedStore) and self._rng.random() < 0.03:
            world.store_has_failed = True
            store.server.go_down(self._rng.choice([0.3, 2, 8]))

    async def _check_end(self) -> None:
        world = self._world
        ended_once = all(self._times_recorded[id(record)] == 1 for record in world.records)
        require(ended_once, "a call did not end exactly once")
        answered = sum(record.caller.agent == FEW_CALLS_AGENT and record.outcome == "ok" for record in world.records)
        require(answered <= CALLS_BUDGET, "a budget was overspent in calls")
        require(world.tokens_billed <= TOKENS_BUDGET, "a budget was overspent in tokens")
        for node in world.nodes:
            invariants.check_drained(node)
            record = await self._traffic.plain_call(node)
            require(record.outcome == "ok", f"after the faults stopped, a new call ended as {record.outcome}")
