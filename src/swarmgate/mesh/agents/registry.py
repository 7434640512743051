"""The agents that are on the mesh. Each has a gate of its own, at which its tasks wait for a slot."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from swarmgate.config import policies, schema
from swarmgate.core import tuning
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.health.failure_rates import FailureRates
from swarmgate.core.health.track_record import TrackRecord
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.listings import Listing, Skill
from swarmgate.mesh.matching.matcher import Matcher
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

AGENTS_MAX = 5_000
# For this long after an agent has left, the mesh is not taken to have only the skills of the one that remains.
SKILLS_MISSED_SECONDS = 86_400.0


class Registry:
    """This node's copy of the list of agents. Changes reach the other nodes through the store."""

    def __init__(self, scheduler: Scheduler, matcher: Matcher) -> None:
        self.agents: dict[str, Agent] = {}  # It includes expired agents until the next `remove_expired`.
        self._scheduler = scheduler
        self._store = scheduler.store
        self._clock = scheduler.clock
        self._matcher = matcher
        self._failure_rates = FailureRates()
        self._skills_that_left: ExpiringMap[frozenset[str], bool] = ExpiringMap(AGENTS_MAX, SKILLS_MISSED_SECONDS)
        # By the name of a gate: how to make each of its running tasks give back its slot, and where that task runs.
        self._holders: dict[str, dict[Callable[[], None], str]] = {}
        self._store.subscribe("agent", self._on_peer_listing)

    def get(self, name: str) -> Agent | None:
        """The agent with this name, unless it has expired."""
        agent = self.agents.get(name)
        return agent if agent and self._clock.now() < agent.expires_at else None

    def check_owner(self, name: str, key: str, *, is_admin: bool) -> None:
        """Raise BadCall unless the gateway key named `key` may register, change or remove this agent."""
        agent = self.get(name)
        if agent is None:
            if len(self.agents) >= AGENTS_MAX:
                raise BadCall(f"The registry is full: it holds {AGENTS_MAX:,} agents.", 429)
        elif agent.listing.is_configured:
            raise BadCall(f"The agent {name} comes from the config, and is changed there.", 409)
        elif agent.listing.owner != key and not is_admin:
            raise BadCall(f"The agent {name} belongs to another key.", 403)

    def put(self, listing: Listing) -> Agent:
        """Add or renew an agent. A listing with no time to live comes from the config, so it is not published."""
        if listing.ttl_seconds:
            self._store.publish("agent", listing.name, msgspec.json.encode(listing), listing.ttl_seconds)
        return self._put_locally(listing, listing.ttl_seconds or math.inf)

    def amend(self, agent: Agent, listing: Listing) -> None:
        """Change an agent's listing on this node only, without extending its time to live."""
        if self.get(agent.name) is agent:
            self._put_locally(listing, agent.expires_at - self._clock.now())

    def agent_of(self, listing: Listing) -> Agent:
        """The agent at a listing's address, even if it has left the registry since."""
        agent = self.get(listing.name)
        if agent and agent.listing.url == listing.url:
            return agent
        return self._new_agent(listing)

    def remove(self, name: str) -> None:
        agent = self.agents.get(name)
        if agent and agent.listing.ttl_seconds:
            self._store.publish("agent", name, b"", 1)
        self._remove_locally(name)

    def remove_those_of(self, is_owner: Callable[[str], bool]) -> None:
        """Remove the agents that have registered themselves with one of these keys."""
        for agent in list(self.agents.values()):
            if agent.listing.owner is not None and is_owner(agent.listing.owner):
                self.remove(agent.name)

    def remove_expired(self) -> None:
        """Forget the agents that have stopped renewing. An agent's gate stays until its last task has ended."""
        for name in [name for name in self.agents if self.get(name) is None]:
            self._remove_locally(name)
        self._scheduler.retire_unlisted("agent", self.agents)

    def with_capability(self, capability: str) -> list[Agent]:
        wanted = capability.lower()
        now = self._clock.now()
        return [agent for agent in self.agents.values() if wanted in agent.capabilities and now < agent.expires_at]

    def skills(self) -> list[Skill]:
        """The skills of all agents, with one skill for each id."""
        by_id = {skill.id: skill for agent in self.agents.values() for skill in agent.profile.skills}
        return list(by_id.values())

    def only_agent(self) -> Agent | None:
        """The mesh's one agent, unless others are missing."""
        if len(self.agents) != 1:
            return None
        agent = self.get(next(iter(self.agents)))
        return agent if agent and not self.misses_others_than(agent) else None

    def misses_others_than(self, agent: Agent) -> bool:
        """Whether an agent with other skills has lately left or has yet to join. This one must not get its tasks."""
        if len(self._scheduler.config.agents) > sum(each.listing.is_configured for each in self.agents.values()):
            return True
        return any(not skills <= agent.capabilities for skills, _ in self._skills_that_left.items(self._clock.now()))

    @contextmanager
    def holding(self, agent: Agent, give_back: Callable[[], None]) -> Iterator[None]:
        """A task holds a slot in this block. `give_back` is called if the agent's name moves to another address."""
        holders = self._holders.setdefault(agent.name, {})
        holders[give_back] = agent.listing.url
        try:
            yield
        finally:
            del holders[give_back]
            if not holders:
                del self._holders[agent.name]

    def _put_locally(self, listing: Listing, ttl_seconds: float) -> Agent:
        name = listing.name
        agent = self.agents.get(name)
        if agent is None or agent.listing.url != listing.url:
            agent = self._add(listing)
        agent.listing = listing
        agent.expires_at = self._clock.now() + ttl_seconds
        agent.resume()
        skills = listing.profile.skills
        agent.capabilities = frozenset(word.lower() for skill in skills for word in (skill.id, *(skill.tags or ())))
        agent.gate.reconfigure()
        self._matcher.set_profile(name, listing.profile, listing.owner)
        return agent

    def _add(self, listing: Listing) -> Agent:
        """Tasks at the name's earlier address go on, since that agent may be finishing them, but hold no slot."""
        name = listing.name
        agent = self._new_agent(listing)
        agent.gate.on_reset = agent.start_afresh
        if replaced := self.agents.get(name):
            replaced.expires_at = -math.inf
            agent.gate.reset()
        self.agents[name] = agent
        for give_back, url in self._holders.get(name, {}).items():
            if url != listing.url:
                give_back()
        return agent

    def _new_agent(self, listing: Listing) -> Agent:
        """It counts as gone until it is given a time to live."""
        return Agent(listing, self._gate(listing.name), TrackRecord(self._failure_rates), expires_at=-math.inf)

    def _remove_locally(self, name: str) -> None:
        if agent := self.agents.pop(name, None):
            agent.expires_at = -math.inf  # Waiting tasks still refer to it, and must see that it is gone.
            self._matcher.set_profile(name, None)
            self._skills_that_left.put(agent.capabilities, True, self._clock.now())

    def _gate(self, name: str) -> LiveGate:
        return self._scheduler.gate("agent", name, lambda: self._policy(name))

    def _policy(self, name: str) -> GatePolicy:
        agent = self.agents.get(name)
        concurrency = agent.listing.concurrency if agent else None
        section = schema.GateSettings(schema.Limits(concurrency=concurrency))
        return policies.policy(section, tuning.AGENT_SATURATED_WAIT_SECONDS, learns_from_latency=True)

    def _on_peer_listing(self, name: str, value: bytes, seconds_left: float) -> None:
        """Apply another node's change. An empty value means that the agent was removed."""
        if value:
            self._put_locally(msgspec.json.decode(value, type=Listing), seconds_left)
        else:
            self._remove_locally(name)
