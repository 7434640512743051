"""An agent call's choice among the agents that fit. `runtime/calls/warm_first.py` says how it waits for them.

These decide, each before the next:

    health     one that is failing gets a task only as a probe, or if no other that fits is up
    fit        the best of those that are up are preferred; a twin stands in as soon as they are full,
               and any other that fits once the wait for them is long
    record     one that is far slower than its peers, or fails far more often, gets a task only if they are far behind
    warmth     a task waits for an agent that has its context, unless that costs more than a cold start
    load       the least loaded, and among equals the one that has lately been sent least
"""

from collections.abc import Collection, Sequence

from swarmgate.core import tuning
from swarmgate.core.estimate import ONE_REQUEST
from swarmgate.core.health.task_times import typical_seconds
from swarmgate.core.priority import CRITICAL
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.matching.matches import Match
from swarmgate.mesh.routing.router import Mesh, Query, as_good_as_the_best, fit_to_take
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination
from swarmgate.runtime.calls.warm_first import WarmFirstChoice

_UNHURRIED_REVIEW_SECONDS = 0.5


class AgentChoice(WarmFirstChoice[Agent]):
    """The agents that one task would accept, out of those that fit it."""

    def __init__(self, call: Call, mesh: Mesh, query: Query, fitting: dict[Agent, Match], caller: str) -> None:
        super().__init__(call)
        self.fitting = fitting
        self._mesh = mesh
        self._query = query
        self._caller = caller
        self._probe_patience = tuning.CRITICAL_PROBE_PATIENCE if call.record.priority is CRITICAL else 1
        self._handicap_seconds: dict[Agent, float] = {}  # For a lesser fit and for a poor record.
        self._typical_seconds = 0.0
        self._slow: list[Agent] = []
        self._warm: list[Agent] = []
        self._warmest = 0.0
        self._due_for_timing: Agent | None = None

    def warmth(self, agent: Agent) -> float:
        return self._mesh.warmth.affinity(agent, self._query.context)

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        takers = await self._takers()
        ranked = sorted(takers, key=lambda agent: (agent.load(), agent.gate.recent_calls()))
        self._handicap_seconds = self._find_handicaps(takers)
        unhindered = [agent for agent in ranked if agent not in self._handicap_seconds]
        self._find_warm(unhindered)
        preferred = self._warm or unhindered
        self._call.asked = preferred[0].gate
        others = [agent for agent in ranked if agent not in preferred] if len(preferred) < len(ranked) else []
        others.sort(key=self._cold_start_seconds)
        shortlist = self._shortlist(preferred, others, waiting_at)
        self._due_for_timing = self._slow_agent_to_time()
        if probed := self._failing_agent_to_probe(takers) or self._due_for_timing:
            return list(dict.fromkeys([self._destination(probed), *shortlist]))
        return shortlist

    def seconds_until_review(self) -> float:
        """Unless the task is holding out for its context, a review only finds agents that have joined or recovered."""
        seconds = super().seconds_until_review()
        if self._warm or self._expects_grant:
            return seconds
        return max(seconds, min(_UNHURRIED_REVIEW_SECONDS, self._call.wait_seconds_left / 2))

    def still_accepts(self, destination: Destination) -> bool:
        """An agent that fails at once frees its slot at once, for a task that came to wait before it had failed."""
        agent = self.candidate_at(destination)
        now = self._call.now()
        if agent is self._due_for_timing and agent.record.open:  # Another task was first to time it.
            return False
        if agent.state(now, self._caller) == "up" or self._may_probe(agent):
            return True
        return agent in fit_to_take(self.fitting, now, self._caller)

    def _new_destination(self, candidate: Agent) -> Destination:
        return Destination(candidate.name, (candidate.gate,), ONE_REQUEST, lends_slots=True)

    def _cold_start_seconds(self, candidate: Agent) -> float:
        """The more agents a context already keeps busy, the more later tasks will gain from one more."""
        seconds = self._mesh.warmth.cold_start_seconds * self._warmest * tuning.COLD_START_WEIGHT
        return seconds / max(1, len(self._warm)) + self._handicap_seconds.get(candidate, 0.0)

    async def _takers(self) -> dict[Agent, Match]:
        """Raises Refusal if there are none. Matching by meaning is costly, so it is repeated only when none is up."""
        now = self._call.now()
        takers = fit_to_take(self.fitting, now, self._caller)
        if self._query.capability or not takers:
            self.fitting = await self._mesh.fitting(self._query) or self.fitting
            takers = fit_to_take(self.fitting, self._call.now(), self._caller)
        if not takers:
            raise nobody_takes_it(self.fitting, now)
        return takers

    def _find_handicaps(self, takers: dict[Agent, Match]) -> dict[Agent, float]:
        """For all but the preferred agents: as much waiting for those is as bad as going to this one."""
        self._slow = []
        if len(takers) == 1:
            return {}
        now = self._call.now()
        best = as_good_as_the_best(takers)
        peers = [agent for agent, match in takers.items() if match.is_twin or agent in best]
        self._typical_seconds = typical_seconds(agent.times for agent in peers) or 0.0
        lesser_fit_seconds = max(tuning.LESSER_FIT_SECONDS_MIN, tuning.LESSER_FIT_TASKS * self._typical_seconds)
        handicaps = {agent: 0.0 if agent in peers else lesser_fit_seconds for agent in takers if agent not in best}
        for agent in peers if self._typical_seconds else ():
            if seconds := agent.times.seconds_too_slow(self._typical_seconds, agent.record.open, now):
                handicaps[agent] = seconds
                self._slow.append(agent)
        for agent in peers:
            if agent.record.reliability.is_worse_than((peer.record.reliability for peer in peers), now):
                seconds = max(tuning.UNRELIABLE_SECONDS_MIN, tuning.UNRELIABLE_TASKS * self._typical_seconds)
                handicaps[agent] = handicaps.get(agent, 0.0) + seconds
        if len(handicaps) < len(takers):
            return handicaps
        least = min(handicaps.values())
        return {agent: seconds - least for agent, seconds in handicaps.items() if seconds > least}

    def _find_warm(self, agents: list[Agent]) -> None:
        warmth = {agent: self.warmth(agent) for agent in agents}
        self._warmest = max(warmth.values())
        warm_from = self._warmest * tuning.AS_WARM_SHARE
        self._warm = [agent for agent in agents if warmth[agent] and warmth[agent] >= warm_from]

    def _failing_agent_to_probe(self, takers: dict[Agent, Match]) -> Agent | None:
        """One that would be preferred if it were well."""
        if len(takers) == len(self.fitting):
            return None
        score_min = max(match.score for match in takers.values()) - tuning.AS_GOOD_MARGIN
        wanted = (agent for agent, match in self.fitting.items() if match.score >= score_min or match.is_twin)
        return next((agent for agent in wanted if agent not in takers and self._may_probe(agent)), None)

    def _slow_agent_to_time(self) -> Agent | None:
        if self._call.record.priority is CRITICAL:
            return None
        patience = self._gap_per_cost()
        now = self._call.now()
        idle = (agent for agent in self._slow if not agent.record.open)
        return next((agent for agent in idle if agent.times.wants_timing(self._typical_seconds, patience, now)), None)

    def _may_probe(self, agent: Agent) -> bool:
        now = self._call.now()
        is_failing = agent.state(now, self._caller) == "failing"
        return is_failing and agent.record.wants_probe(self._caller, self._probe_patience, self._gap_per_cost(), now)

    def _gap_per_cost(self) -> float:
        """While the other agents keep up, little is gained by finding out that one more is well again."""
        waited_seconds = self._call.now() - self._call.arrived_at
        are_full = waited_seconds > max(REVIEW_SECONDS, tuning.FULL_AFTER_SHARE * self._typical_seconds)
        return tuning.AGENT_PROBE_GAP_PER_COST_WHEN_FULL if are_full else tuning.AGENT_PROBE_GAP_PER_COST


class OwnerChoice(AgentChoice):
    """A follow-up must reach the agent that has its task, even if that agent takes no new tasks."""

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        (owner,) = self.fitting
        if owner.suspended:
            raise nobody_takes_it([owner], self._call.now())
        self._call.asked = owner.gate
        return (self._destination(owner),)

    def still_accepts(self, destination: Destination) -> bool:
        return not self.candidate_at(destination).suspended


def nobody_takes_it(agents: Collection[Agent], now: float) -> Refusal:
    states = ", ".join(f"{agent.name} is {agent.state(now)}" for agent in list(agents)[:5])
    return Refusal(Reason.UNAVAILABLE, f"No agent that fits can take this task now: {states}. Retry in 2 s.", 2)
