"""An agent call's choice of gate.

A task takes a ticket at the gate of every agent that it would accept, and the first grant wins. So tasks wait by
priority and fair share like any call, and the agent is chosen when one frees. A task accepts a cold agent only once
waiting for a warm one would cost more than the cold start does.
"""

from collections.abc import Collection, Sequence

from swarmgate.core import tuning
from swarmgate.core.cost import ONE_CALL
from swarmgate.core.estimate import ONE_REQUEST
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query, as_good_as_the_best
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination, GateChoice

BUSY_AGENTS_MAX = 8  # A task waits at no more agents than this, besides any that have a free slot.


class AgentChoice(GateChoice):
    """The agents that one task would accept, out of those that are able to do it."""

    def __init__(self, call: Call, mesh: Mesh, query: Query, able: list[Agent], owner: Agent | None) -> None:
        """`owner` is the agent that a follow-up must reach, even if that agent takes no new tasks."""
        self._call = call
        self._mesh = mesh
        self._query = query
        self._able = able
        self._owner = owner
        self._destinations: dict[Agent, Destination] = {}
        self._warm_agent_due_at: float | None = None

    def agent_at(self, destination: Destination) -> Agent:
        return next(agent for agent, each in self._destinations.items() if each is destination)

    def warmth(self, agent: Agent) -> float:
        return self._mesh.registry.affinity(agent, self._query.context)

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        agents = self._acceptable(await self._agents_up())
        self._call.asked_gates = (agents[0].gate,)
        chosen = [self._destination(agent) for agent in agents if self._destinations.get(agent) in waiting_at]
        for agent in agents:
            destination = self._destination(agent)
            if destination not in waiting_at and (len(chosen) < BUSY_AGENTS_MAX or agent.load() < 1):
                chosen.append(destination)
        return chosen

    def seconds_until_review(self) -> float:
        return REVIEW_SECONDS

    def still_accepts(self, destination: Destination) -> bool:
        return self._is_up(self.agent_at(destination))

    def _destination(self, agent: Agent) -> Destination:
        if agent not in self._destinations:
            self._destinations[agent] = Destination(agent.name, (agent.gate,), ONE_REQUEST, lends_slots=True)
        return self._destinations[agent]

    def _is_up(self, agent: Agent) -> bool:
        if agent is self._owner:
            return not agent.suspended
        return agent.state(self._call.now()) == "up"

    async def _agents_up(self) -> list[Agent]:
        """Raises Refusal if there are none. Matching by meaning is costly, so it is repeated only when none is up."""
        if not self._owner and (self._query.capability or not any(map(self._is_up, self._able))):
            self._able = as_good_as_the_best(await self._mesh.matches(self._query)) or self._able
        up = [agent for agent in self._able if self._is_up(agent)]
        if not up:
            states = ", ".join(f"{agent.name} is {agent.state(self._call.now())}" for agent in self._able[:5])
            raise Refusal(Reason.UNAVAILABLE, f"No agent that fits can take this task now: {states}. Retry in 2 s.", 2)
        return up

    def _acceptable(self, up: list[Agent]) -> list[Agent]:
        """Warm agents first, then the least loaded, and among equals the one that has been sent least."""
        up = sorted(up, key=lambda agent: (agent.load(), agent.tasks_sent))
        warmth = {agent: self.warmth(agent) for agent in up}
        warmest = max(warmth.values())
        if not warmest:
            return up
        warm = [agent for agent in up if warmth[agent] >= warmest * tuning.AS_WARM_SHARE]
        cold = [agent for agent in up if agent not in warm]
        seconds_to_spare = self._seconds_until_warm(warm) - self._cold_start_seconds(warmest)
        if self._call.wait_seconds_left < 2 * REVIEW_SECONDS:
            return warm + cold
        if seconds_to_spare <= 0:
            return warm
        return warm + [agent for agent in cold if self._wait_seconds(agent) < seconds_to_spare]

    def _seconds_until_warm(self, warm: list[Agent]) -> float:
        """Once a wait is overdue, it is likely to last as long again as it has been overdue."""
        now = self._call.now()
        if self._warm_agent_due_at is None:
            self._warm_agent_due_at = now + min(map(self._wait_seconds, warm))
        return abs(self._warm_agent_due_at - now)

    def _cold_start_seconds(self, warmth_lost: float) -> float:
        return self._mesh.warming.seconds * warmth_lost * tuning.COLD_START_WEIGHT

    def _wait_seconds(self, agent: Agent) -> float:
        return agent.gate.snapshot().expected_wait_seconds(self._call.record.priority, ONE_CALL)
