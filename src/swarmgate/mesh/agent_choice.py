"""An agent call's choice among the agents that fit. `runtime/calls/warm_first.py` says how it waits for them."""

from collections.abc import Collection, Sequence

from swarmgate.core import tuning
from swarmgate.core.estimate import ONE_REQUEST
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query, as_good_as_the_best
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination
from swarmgate.runtime.calls.warm_first import WarmFirstChoice


class AgentChoice(WarmFirstChoice[Agent]):
    """The agents that one task would accept, out of those that are able to do it."""

    def __init__(self, call: Call, mesh: Mesh, query: Query, able: list[Agent], owner: Agent | None) -> None:
        """`owner` is the agent that a follow-up must reach, even if that agent takes no new tasks."""
        super().__init__(call)
        self._mesh = mesh
        self._query = query
        self._able = able
        self._owner = owner
        self._warmest = 0.0
        self._warm_agents = 0

    def warmth(self, agent: Agent) -> float:
        return self._mesh.registry.affinity(agent, self._query.context)

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        """Warm agents first, then the least loaded, and among equals the one that has been sent least."""
        up = sorted(await self._agents_up(), key=lambda agent: (agent.load(), agent.tasks_sent))
        warmth = {agent: self.warmth(agent) for agent in up}
        self._warmest = max(warmth.values())
        warm = [agent for agent in up if warmth[agent] and warmth[agent] >= self._warmest * tuning.AS_WARM_SHARE]
        cold = [agent for agent in up if agent not in warm]
        self._warm_agents = len(warm)
        self._call.asked = (warm or cold)[0].gate
        return self._shortlist(warm, cold, waiting_at)

    def still_accepts(self, destination: Destination) -> bool:
        return self._is_up(self.candidate_at(destination))

    def _new_destination(self, candidate: Agent) -> Destination:
        return Destination(candidate.name, (candidate.gate,), ONE_REQUEST, lends_slots=True)

    def _cold_start_seconds(self, candidate: Agent) -> float:
        """The more agents a context already keeps busy, the more later tasks will gain from one more."""
        return self._mesh.warming.seconds * self._warmest * tuning.COLD_START_WEIGHT / max(1, self._warm_agents)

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
