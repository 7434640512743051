"""Finds the agents that can do a task, and ranks them by fit, warm context and load."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert, field

from swarmgate.core import tuning
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.health import Health
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.listings import Keys, Name
from swarmgate.mesh.matching.matcher import Matcher
from swarmgate.mesh.matching.matches import Match
from swarmgate.mesh.routing.attachments import asks_for, read_attachments, refuses
from swarmgate.mesh.routing.warmth import Warmth
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.semantic.embedder import Embedder

INTENT_LENGTH_MAX = 32_000
FEEDBACK_TTL_SECONDS = 90 * 86_400.0  # A shared store keeps feedback for this long.
FULL_MATCH = Match(1.0, fits=True, is_twin=True)  # Of an agent that is chosen by anything but meaning.
Intent = Annotated[str, Meta(max_length=INTENT_LENGTH_MAX)]


class Query(Struct, forbid_unknown_fields=True):
    """A task to find agents for. A `capability` is a skill's id or tag, and takes the place of the `intent`."""

    intent: Intent = ""
    capability: Name | None = None
    context: Keys = []
    top: Annotated[int, Meta(ge=1, le=1000)] = 5


class AttachmentsQuery(Query):
    """A task with files or data. If it has no text, its `intent` is made of their names."""

    media_types: list[str] = field(default_factory=list)
    has_text: bool = False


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
    members = {"intent": intent[:INTENT_LENGTH_MAX], "capability": capability or None, "context": context or []}
    try:
        query = convert(members, Query)
    except ValidationError as error:
        raise BadCall(f"The capability or the context is malformed: {error}") from None
    if not all(word.isprintable() for word in (query.capability or "", *query.context)):
        raise BadCall("The capability and the context's keys must be printable.")
    return query


def with_attachments(query: Query, message: object) -> Query:
    """The query for an A2A message. One without text is matched by what it has instead."""
    words, media_types = read_attachments(message)
    if not media_types:
        return query
    has_text = bool(query.intent.strip())
    intent = query.intent if has_text else words
    return AttachmentsQuery(intent, query.capability, query.context, media_types=media_types, has_text=has_text)


class Mesh:
    """A node's knowledge of its agents: who is there, what each can do, and how each has done."""

    def __init__(self, scheduler: Scheduler, embedder: Embedder) -> None:
        self.scheduler = scheduler
        self.matcher = Matcher(embedder)
        self.registry = Registry(scheduler, self.matcher)
        self._clock = scheduler.clock
        store = scheduler.store
        self.warmth = Warmth(self.registry, store, self._clock)
        self.health = Health(self.registry, store, self._clock)
        store.subscribe("feedback", lambda agent, vectors, _: self.matcher.restore(agent, vectors))
        self.matcher.on_feedback.append(partial(store.publish, "feedback", keep_seconds=FEEDBACK_TTL_SECONDS))

    async def fitting(self, query: Query) -> dict[Agent, Match]:
        """The agents that may take a task, best first, whatever state they are in. Raises BadCall or Refusal."""
        if not query.capability and (only_agent := self.registry.only_agent()):
            return {only_agent: FULL_MATCH}
        if not isinstance(query, AttachmentsQuery):
            return await self._fitting_in_meaning(query)
        if query.has_text or query.capability:
            return _without_refusers(await self._fitting_in_meaning(query), query.media_types)
        return await self._fitting_attachments(query)

    async def _fitting_in_meaning(self, query: Query) -> dict[Agent, Match]:
        return self._those_that_fit(await self._matches(query))

    async def _fitting_attachments(self, query: AttachmentsQuery) -> dict[Agent, Match]:
        """The types decide by themselves only if they leave one kind of agent, which has asked for them or is alone."""
        everyone = [agent for agent in self.registry.agents.values() if self.registry.get(agent.name)]
        askers = [agent for agent in everyone if asks_for(agent.profile, query.media_types)]
        takers = askers or everyone
        is_one_kind = bool(takers) and all(agent.is_like(takers[0]) for agent in takers)
        if is_one_kind and (askers or not self.registry.misses_others_than(takers[0])):
            return dict.fromkeys(takers, FULL_MATCH)
        takers = askers or [agent for agent in everyone if not refuses(agent.profile, query.media_types)]
        fitting = await self._fitting_in_meaning(query) if query.intent else {}
        return {agent: match for agent, match in fitting.items() if agent in takers}

    async def _matches(self, query: Query) -> dict[str, Match]:
        """The names of the nearest agents, best first. It is empty if even the best does not fit."""
        if query.capability:
            return {agent.name: FULL_MATCH for agent in self.registry.with_capability(query.capability)}
        if not query.intent.strip():
            raise BadCall("Give an intent in words, or name a capability.")
        found = await self.matcher.match(query.intent)
        if found and self.registry.get(next(iter(found))) is None:
            # The best agent expired a moment ago. The others must be judged without it.
            self.registry.remove_expired()
            found = await self.matcher.match(query.intent)
        return found

    def _those_that_fit(self, matches: dict[str, Match]) -> dict[Agent, Match]:
        return {agent: match for name, match in matches.items() if match.fits and (agent := self.registry.get(name))}

    async def candidates(self, query: Query) -> list[Candidate]:
        """The agents that are up, best first. It is empty unless one of them can do the task."""
        matches = await self._matches(query)
        if not matches and not query.capability and (only_agent := self.registry.only_agent()):
            matches = {only_agent.name: Match(0.0, fits=True)}
        now = self._clock.now()
        able = set(as_good_as_the_best(fit_to_take(self._those_that_fit(matches), now)))
        if not able:
            return []
        keys = self.warmth.with_keys_named(query.context, query.intent, able)
        nearest = filter(None, map(self.registry.get, matches))
        up = (agent for agent in nearest if agent in able or agent.state(now) == "up")
        ranked = [
            self._candidate(agent, matches[agent.name].score, keys, is_able=agent in able)
            for agent in islice(up, len(able) + query.top)
        ]
        return sorted(ranked, key=lambda candidate: -candidate.score)[: query.top]

    def _candidate(self, agent: Agent, match: float, keys: Sequence[str], *, is_able: bool) -> Candidate:
        """Warmth and load only order the agents that can do the task: neither makes up for the wrong skill."""
        affinity = self.warmth.affinity(agent, keys)
        load = agent.load()
        score = match
        if is_able:
            score += tuning.RANKING_WARMTH_WEIGHT * affinity + tuning.RANKING_IDLENESS_WEIGHT / (1 + load)
        return Candidate(agent.name, round(score, 4), round(match, 4), round(affinity, 3), round(load, 3))


def _without_refusers(fitting: dict[Agent, Match], media_types: list[str]) -> dict[Agent, Match]:
    """If all refuse, the best of them is left to say so, or to take the task after all."""
    return {agent: match for agent, match in fitting.items() if not refuses(agent.profile, media_types)} or fitting


def fit_to_take(fitting: dict[Agent, Match], now: float, caller: str | None = None) -> dict[Agent, Match]:
    """Those that are up. If there are none, an agent that is failing is still better than a refusal."""
    states = {agent: agent.state(now, caller) for agent in fitting}
    wanted = "up" if "up" in states.values() else "failing"
    return {agent: fitting[agent] for agent, state in states.items() if state == wanted}


def as_good_as_the_best(matches: dict[Agent, Match]) -> list[Agent]:
    best = max((match.score for match in matches.values()), default=0.0)
    return [agent for agent, match in matches.items() if match.score >= best - tuning.AS_GOOD_MARGIN]
