"""From an intent to the agents that can do it, and how they rank."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Keys, Name
from swarmgate.mesh.matcher import Matcher
from swarmgate.mesh.registry import Agent, Registry
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.semantic.embedder import Embedder

INTENT_LENGTH_MAX = 32_000
FEEDBACK_TTL_SECONDS = 90 * 86_400.0  # in a shared store
AS_GOOD_MARGIN = 0.03  # an agent whose match is this close to the best can do the task too
Intent = Annotated[str, Meta(max_length=INTENT_LENGTH_MAX)]


class Query(Struct, forbid_unknown_fields=True):
    intent: Intent = ""
    capability: Name | None = None
    context: Keys = []
    top: Annotated[int, Meta(ge=1, le=1000)] = 5


class Feedback(Struct, forbid_unknown_fields=True):
    intent: Annotated[str, Meta(min_length=1, max_length=INTENT_LENGTH_MAX)]
    agent: Name


class Candidate(Struct):
    agent: str
    score: float
    match: float
    affinity: float
    load: float


class Warming:
    """What a cold start costs, from how much longer cold tasks take than warm ones."""

    def __init__(self) -> None:
        self._seconds: dict[bool, float] = {}

    def timed(self, seconds: float, *, warm: bool) -> None:
        self._seconds[warm] = 0.9 * self._seconds.get(warm, seconds) + 0.1 * seconds

    @property
    def seconds(self) -> float:
        cold = self._seconds.get(False, 1.0)
        # Never quite nothing: if it were, no task would wait for a warm agent, and we could not learn better.
        return max(cold - self._seconds.get(True, cold / 2), cold / 5)


class Mesh:
    def __init__(self, scheduler: Scheduler, embedder: Embedder) -> None:
        self.scheduler = scheduler
        self.matcher = Matcher(embedder)
        self.registry = Registry(scheduler, self.matcher)
        self.warming = Warming()
        scheduler.store.subscribe("feedback", lambda agent, vectors, _: self.matcher.restore(agent, vectors))
        self.matcher.on_feedback.append(partial(scheduler.store.publish, "feedback", keep_seconds=FEEDBACK_TTL_SECONDS))

    async def matches(self, query: Query) -> dict[Agent, float]:
        """Best first, whatever state the agents are in. Empty where nothing fits."""
        if query.capability:
            return dict.fromkeys(self.registry.capable(query.capability), 1.0)
        if not query.intent.strip():
            raise BadCall("Give an intent in words, or name a capability.")
        found = await self.matcher.match(query.intent)
        if found and self.registry.get(next(iter(found))) is None:  # it expired a moment ago
            self.registry.sweep()
            found = await self.matcher.match(query.intent)
        return {agent: match for name, match in found.items() if (agent := self.registry.get(name))}

    async def candidates(self, query: Query) -> list[Candidate]:
        matches, now = await self.matches(query), self.scheduler.clock.now()
        able = set(as_good_as_the_best(matches))
        up = [agent for agent in matches if agent.state(now) == "up"]
        if not able.intersection(up):
            return []
        best = max(matches.values())
        ranked = [
            self._candidate(agent, matches[agent], best if agent in able else None, query.context)
            for agent in up[: len(able) + query.top]
        ]
        return sorted(ranked, key=lambda candidate: -candidate.score)[: query.top]

    def _candidate(self, agent: Agent, match: float, best: float | None, keys: Sequence[str]) -> Candidate:
        """Warmth and load only order the agents that can do the task: neither makes up for the wrong skill."""
        affinity, load = self.registry.affinity(agent, keys), agent.load()
        score = match if best is None else match + 0.2 * affinity + 0.3 / (1 + load)
        return Candidate(agent.name, round(score, 4), round(match, 4), round(affinity, 3), round(load, 3))


def as_good_as_the_best(matches: dict[Agent, float]) -> list[Agent]:
    best = max(matches.values(), default=0.0)
    return [agent for agent, match in matches.items() if match >= best - AS_GOOD_MARGIN]
