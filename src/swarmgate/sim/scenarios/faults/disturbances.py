"""What is done to calls and nodes while the traffic runs."""

import asyncio
import itertools

from swarmgate.core.quality.outcomes import Group, ScoreRequest, Work
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.settings import BIG, KEYS, SMALL
from swarmgate.sim.scenarios.faults.store_server import LOSSES
from swarmgate.sim.scenarios.faults.traffic import ROOT_TASKS
from swarmgate.sim.scenarios.faults.world import AGENT_SLOTS, SKILL, World

_EARLIER_SCORES = 25  # With the step and without it. That is enough to state a loss.


class Disturbances:
    """Call `after_start_of` with each new call."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._rng = world.rng

    def after_start_of(self, call: "asyncio.Task[None]") -> None:
        world = self._world
        features = world.features
        rng = self._rng
        self._disturb_call(call)
        if rng.random() < 0.1:  # An agent that could not be reached renews its registration.
            self.register_agents()
        if features.is_reloaded and rng.random() < 0.05:
            self._reload()
        if world.server and features.store_fails and rng.random() < 0.06:
            world.server.fail(rng.choice([0.05, 0.3, 2, 8]), rng.choice(LOSSES), is_silent=rng.random() < 0.5)
        if features.hosting == "clouds" and rng.random() < 0.04:
            provider = rng.choice(["other", "third"])
            world.credential_is_back_at[provider] = virtual_time.now() + rng.choice([2, 15])

    def register_agents(self) -> None:
        for node in self._world.nodes:
            registry = node.mesh.registry
            for name, slots in AGENT_SLOTS.items():
                registry.put(Listing(name, None, name, Profile("", skills=[Skill(SKILL)]), slots))

    def teach_a_loss(self) -> None:
        """A seed has too few calls to learn from, so earlier work has shown that one agent loses to the small model."""
        key = self._rng.choice(list(KEYS)) if self._world.features.has_teams else ""
        group = Group(key, "b", BIG, self._rng.choice(["standard", "trivial"]), "normal")
        scoring = self._world.nodes[0].scoring
        for number, is_stepped in itertools.product(range(_EARLIER_SCORES), (False, True)):
            work = Work(group, f"model {SMALL}" if is_stepped else "", int(is_stepped), True, 2 * number + is_stepped)
            score = self._rng.uniform(0.2, 0.5) if is_stepped else self._rng.uniform(0.7, 1)
            scoring.score_work(ScoreRequest(score, task=f"earlier-{work.cluster}"), [work])

    def _reload(self) -> None:
        """It reaches the nodes together, or one after the other."""
        world = self._world
        world.was_reloaded = True
        config = world.new_config()
        for member in world.members:
            asyncio.get_running_loop().call_later(self._rng.choice([0, 0, 0.003, 0.5]), member.reload, config)

    def _disturb_call(self, call: "asyncio.Task[None]") -> None:
        rng = self._rng
        loop = asyncio.get_running_loop()
        if rng.random() < 0.2:
            loop.call_later(rng.choice([0, 0.003, rng.uniform(0, 3)]), call.cancel)
        if rng.random() < 0.01:
            tracker = rng.choice(self._world.nodes).scheduler.task_tracker
            key = rng.choice(list(KEYS)) if self._world.features.has_teams else ""
            loop.call_later(rng.random(), tracker.cancel, key, f"task-{rng.randrange(ROOT_TASKS)}")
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
