"""Finds the agents that can do a task, and ranks them by fit, warm context and load."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert

from swarmgate.core import tuning
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Keys, Name
from swarmgate.mesh.matcher import Matcher
from swarmgate.mesh.matches import Match
from swarmgate.mesh.registry import Agent, Registry
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.semantic.embedder import CHARACTERS_MAX, Embedder

INTENT_LENGTH_MAX = 32_000
FEEDBACK_TTL_SECONDS = 90 * 86_400.0  # A shared store keeps feedback for this long.
Intent = Annotated[str, Meta(max_length=INTENT_LENGTH_MAX)]


class Query(Struct, forbid_unknown_fields=True):
    """A task to find agents for. A `capability` is a skill's id or tag, and takes the place of the `intent`."""

    intent: Intent = ""
    capability: Name | None = None
    context: Keys = []
    top: Annotated[int, Meta(ge=1, le=1000)] = 5


class Feedback(Struct, forbid_unknown_fields=True):
    """Says which agent was right for an intent."""

    intent: Annotated[str, Meta(min_length=1, max_length=INTENT_LENGTH_MAX)]
    agent: Name


class Candidate(Struct):
    """An agent that could take a task. `score` combines the three figures after it."""

    agent: str
    score: float
    match: float
    affinity: float
    load: float


def query_of(intent: str, capability: object, context: object) -> Query:
    """Build a query from a caller's unchecked values. Raises BadCall."""
    members = {"intent": intent[:CHARACTERS_MAX], "capability": capability or None, "context": context or []}
    try:
        query = convert(members, Query)
    except ValidationError as error:
        raise BadCall(f"The capability or the context is malformed: {error}") from None
    if not all(word.isprintable() for word in (query.capability or "", *query.context)):
        raise BadCall("The capability and the context's keys must be printable.")
    return query


class Warming:
    """Estimates how much longer a task takes on an agent that must first load the task's context."""

    def __init__(self) -> None:
        self._warm_seconds: float | None = None
        self._cold_seconds: float | None = None

    def timed(self, seconds: float, *, warm: bool) -> None:
        """Record how long a task took, and whether its context was warm in the agent."""
        if warm:
            self._warm_seconds = _moving_average(self._warm_seconds, seconds)
        else:
            self._cold_seconds = _moving_average(self._cold_seconds, seconds)

    @property
    def seconds(self) -> float:
        cold = 1.0 if self._cold_seconds is None else self._cold_seconds
        warm = cold / 2 if self._warm_seconds is None else self._warm_seconds
        # At an estimate of zero no task would wait for a warm agent, and so the estimate could never be corrected.
        return max(cold - warm, cold * tuning.COLD_START_SHARE_MIN)


def _moving_average(average: float | None, sample: float) -> float:
    previous = sample if average is None else average
    return 0.9 * previous + 0.1 * sample


class Mesh:
    """A node's knowledge of its agents: who is there, what each can do, and what a cold start costs."""

    def __init__(self, scheduler: Scheduler, embedder: Embedder) -> None:
        self.scheduler = scheduler
        self.matcher = Matcher(embedder)
        self.registry = Registry(scheduler, self.matcher)
        self.warming = Warming()
        self._clock = scheduler.clock
        store = scheduler.store
        store.subscribe("feedback", lambda agent, vectors, _: self.matcher.restore(agent, vectors))
        self.matcher.on_feedback.append(partial(store.publish, "feedback", keep_seconds=FEEDBACK_TTL_SECONDS))

    async def matches(self, query: Query) -> dict[Agent, Match]:
        """The agents that fit, best first, whatever state they are in. It is empty if none fits."""
        if query.capability:
            return dict.fromkeys(self.registry.with_capability(query.capability), Match(1.0, fits=True))
        if not query.intent.strip():
            raise BadCall("Give an intent in words, or name a capability.")
        found = await self.matcher.match(query.intent)
        if found and self.registry.get(next(iter(found))) is None:
            # The best agent expired a moment ago. The others must be judged without it.
            self.registry.remove_expired()
            found = await self.matcher.match(query.intent)
        matches = {}
        for name, match in found.items():
            if agent := self.registry.get(name):
                matches[agent] = match
        return matches

    async def candidates(self, query: Query) -> list[Candidate]:
        """The agents that are up, best first. It is empty unless one of them can do the task."""
        matches = await self.matches(query)
        now = self._clock.now()
        able = set(as_good_as_the_best(matches))
        up = [agent for agent in matches if agent.state(now) == "up"]
        if not able.intersection(up):
            return []
        ranked = [
            self._candidate(agent, matches[agent].score, query.context, is_able=agent in able)
            for agent in up[: len(able) + query.top]
        ]
        return sorted(ranked, key=lambda candidate: -candidate.score)[: query.top]

    def _candidate(self, agent: Agent, match: float, keys: Sequence[str], *, is_able: bool) -> Candidate:
        """Warmth and load only order the agents that can do the task: neither makes up for the wrong skill."""
        affinity = self.registry.affinity(agent, keys)
        load = agent.load()
        score = match
        if is_able:
            score += tuning.RANKING_WARMTH_WEIGHT * affinity + tuning.RANKING_IDLENESS_WEIGHT / (1 + load)
        return Candidate(agent.name, round(score, 4), round(match, 4), round(affinity, 3), round(load, 3))


def as_good_as_the_best(matches: dict[Agent, Match]) -> list[Agent]:
    best = max((match.score for match in matches.values()), default=0.0)
    return [agent for agent, match in matches.items() if match.score >= best - tuning.AS_GOOD_MARGIN]
