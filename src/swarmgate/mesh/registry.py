"""The agents that are on the mesh. Each has a gate of its own, at which its tasks wait for a slot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from swarmgate.config import policies, schema
from swarmgate.core import tuning
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Context, Listing, Profile, Skill
from swarmgate.mesh.matcher import Matcher
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

State = Literal["up", "context-full", "draining", "unreachable", "gone"]

AGENTS_MAX = 5_000
CONTEXT_SHARE_MAX = 0.85  # An agent whose context window is this full gets no new tasks.
WARM_TTL_SECONDS = 600.0
_KEYS_SENT_MAX = 64


@dataclass(slots=True, eq=False)
class Agent:
    """An agent's listing, which all nodes share, together with what this node tracks about the agent."""

    listing: Listing
    gate: LiveGate
    expires_at: float = math.inf
    suspended: bool = False  # A connection to it failed, and it has not answered or renewed since.
    capabilities: frozenset[str] = frozenset()  # The ids and tags of its skills, in lower case.
    tasks_sent: int = 0
    # For each context key that it was sent: the value of `tasks_sent` at that time.
    keys_sent: ExpiringMap[str, int] = field(default_factory=lambda: ExpiringMap(_KEYS_SENT_MAX, WARM_TTL_SECONDS))

    @property
    def name(self) -> str:
        return self.listing.name

    @property
    def profile(self) -> Profile:
        return self.listing.profile

    @property
    def context(self) -> Context:
        return self.listing.context

    def state(self, now: float) -> State:
        if now >= self.expires_at:
            return "gone"
        if self.suspended:
            return "unreachable"
        if self.listing.draining:
            return "draining"
        return "context-full" if self.context.share_used >= CONTEXT_SHARE_MAX else "up"

    def load(self) -> float:
        """The number of its running and waiting tasks, divided by the number of its slots."""
        return self.gate.load()


class Registry:
    """This node's copy of the list of agents. Changes reach the other nodes through the store.

    It also estimates which context is warm in which agent. A task names the documents that it needs by context
    keys, and a key is warm in an agent that probably still has that document in its context window.
    """

    def __init__(self, scheduler: Scheduler, matcher: Matcher) -> None:
        self.agents: dict[str, Agent] = {}  # It includes expired agents until the next `remove_expired`.
        self._scheduler = scheduler
        self._store = scheduler.store
        self._clock = scheduler.clock
        self._matcher = matcher
        self._last_agent_by_key: ExpiringMap[str, str] = ExpiringMap(100_000, WARM_TTL_SECONDS)
        self._store.subscribe("agent", self._on_peer_listing)
        self._store.subscribe("warm", self._on_peer_keys_sent)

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
        return Agent(listing, self._gate(listing.name), expires_at=-math.inf)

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

    def affinity(self, agent: Agent, keys: Sequence[str]) -> float:
        """The share of these context keys that is warm in an agent, by its own report or by what it was sent."""
        return sum([self._warmth(agent, key) for key in keys]) / len(keys) if keys else 0.0

    def sent(self, agent: Agent, keys: Sequence[str]) -> None:
        """Record, on all nodes, that a task with these context keys was sent to an agent."""
        if keys and self._store.shared:
            self._store.publish("warm", agent.name, msgspec.json.encode(keys))
        self._record_keys_sent(agent, keys)

    def _warmth(self, agent: Agent, key: str) -> float:
        now = self._clock.now()
        if key in agent.context.warm:
            return 1.0
        tasks_sent_then = agent.keys_sent.get(key, now)
        if tasks_sent_then is None:
            return 0.0
        # Agents do not say how much they remember. So a key stays fully warm in the last agent that got it, and
        # cools in the others as they take more tasks.
        if self._last_agent_by_key.get(key, now) == agent.name:
            return 1.0
        return math.pow(0.5, (agent.tasks_sent - tasks_sent_then) / tuning.TASKS_TO_HALF_WARMTH)

    def _record_keys_sent(self, agent: Agent, keys: Sequence[str]) -> None:
        agent.tasks_sent += 1
        for key in keys:
            agent.keys_sent.put(key, agent.tasks_sent, self._clock.now())
            self._last_agent_by_key.put(key, agent.name, self._clock.now())

    def _put_locally(self, listing: Listing, ttl_seconds: float) -> Agent:
        name = listing.name
        agent = self.agents.get(name)
        if agent is None or agent.listing.url != listing.url:
            agent = Agent(listing, self._gate(name))
            self.agents[name] = agent
        agent.listing = listing
        agent.expires_at = self._clock.now() + ttl_seconds
        agent.suspended = False
        skills = listing.profile.skills
        agent.capabilities = frozenset(word.lower() for skill in skills for word in (skill.id, *(skill.tags or ())))
        agent.gate.reconfigure()
        self._matcher.set_profile(name, listing.profile)
        return agent

    def _remove_locally(self, name: str) -> None:
        if agent := self.agents.pop(name, None):
            agent.expires_at = -math.inf  # Waiting tasks still refer to it, and must see that it is gone.
            self._matcher.set_profile(name, None)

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

    def _on_peer_keys_sent(self, name: str, value: bytes, _: float) -> None:
        if agent := self.agents.get(name):
            self._record_keys_sent(agent, msgspec.json.decode(value, type=list[str]))
