"""The agents that are there now, each behind a gate of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from swarmgate.config import policies, schema
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.gate import GatePolicy
from swarmgate.core.refusal import BadCall
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.matcher import Matcher
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

State = Literal["up", "context-full", "draining", "unreachable", "gone"]

AGENTS_MAX = 5_000
CONTEXT_SHARE_MAX = 0.85
SATURATED_WAIT_SECONDS = 30.0
WARM_TTL_SECONDS = 600.0
_KEYS_SENT_MAX = 64
_TASKS_TO_HALF_WARMTH = 4


@dataclass(slots=True, eq=False)
class Agent:
    listing: Listing
    gate: LiveGate
    expires_at: float = math.inf
    suspended: bool = False
    capabilities: frozenset[str] = frozenset()
    tasks_sent: int = 0
    keys_sent: ExpiringMap[str, int] = field(default_factory=lambda: ExpiringMap(_KEYS_SENT_MAX, WARM_TTL_SECONDS))

    @property
    def name(self) -> str:
        return self.listing.name

    def state(self, now: float) -> State:
        if now >= self.expires_at:
            return "gone"
        if self.suspended or self.listing.draining:
            return "unreachable" if self.suspended else "draining"
        return "context-full" if self.listing.context.share_used >= CONTEXT_SHARE_MAX else "up"

    def load(self) -> float:
        """Its running and waiting tasks for each of its slots."""
        core = self.gate.core
        return core.open_tickets() / next((limit.size for limit in core.learner.limits if limit.unit == "slots"), 1)


class Registry:
    def __init__(self, scheduler: Scheduler, matcher: Matcher) -> None:
        self.agents: dict[str, Agent] = {}
        self._scheduler = scheduler
        self._matcher = matcher
        self._now = scheduler.clock.now
        self._last_sent_to: ExpiringMap[str, str] = ExpiringMap(100_000, WARM_TTL_SECONDS)
        scheduler.store.subscribe("agent", self._hear)
        scheduler.store.subscribe("warm", self._hear_sent)

    def get(self, name: str) -> Agent | None:
        agent = self.agents.get(name)
        return agent if agent and self._now() < agent.expires_at else None

    def check_owner(self, name: str, key: str, *, is_admin: bool) -> None:
        if (agent := self.get(name)) is None:
            if len(self.agents) >= AGENTS_MAX:
                raise BadCall(f"The registry is full: it holds {AGENTS_MAX:,} agents.", 429)
        elif agent.listing.owner is None:
            raise BadCall(f"The agent {name} comes from the config, and is changed there.", 409)
        elif agent.listing.owner != key and not is_admin:
            raise BadCall(f"The agent {name} belongs to another key.", 403)

    def put(self, listing: Listing) -> Agent:
        if listing.ttl_seconds:
            self._scheduler.store.publish("agent", listing.name, msgspec.json.encode(listing), listing.ttl_seconds)
        return self._put(listing, listing.ttl_seconds or math.inf)

    def amend(self, agent: Agent, listing: Listing) -> None:
        """What this node has found out by itself. It is no renewal."""
        if self.get(agent.name) is agent:
            self._put(listing, agent.expires_at - self._now())

    def agent_of(self, listing: Listing) -> Agent:
        """The agent at a listing's address, even if it has left the registry since."""
        if (agent := self.get(listing.name)) and agent.listing.url == listing.url:
            return agent
        return Agent(listing, self._gate(listing.name), expires_at=-math.inf)

    def remove(self, name: str) -> None:
        if (agent := self.agents.get(name)) and agent.listing.ttl_seconds:
            self._scheduler.store.publish("agent", name, b"", 1)
        self._remove(name)

    def sweep(self) -> None:
        """Forget agents that have stopped renewing. A gate stays until its last task has ended."""
        for name in [name for name in self.agents if self.get(name) is None]:
            self._remove(name)
        self._scheduler.retire_unlisted("agent", self.agents)

    def capable(self, capability: str) -> list[Agent]:
        wanted, now = capability.lower(), self._now()
        return [agent for agent in self.agents.values() if wanted in agent.capabilities and now < agent.expires_at]

    def affinity(self, agent: Agent, keys: Sequence[str]) -> float:
        """The share of a task's context that is warm in an agent, by its own report or by what it was sent."""
        return sum([self._warmth(agent, key) for key in keys]) / len(keys) if keys else 0.0

    def sent(self, agent: Agent, keys: Sequence[str]) -> None:
        if keys and self._scheduler.store.shared:
            self._scheduler.store.publish("warm", agent.name, msgspec.json.encode(keys))
        self._sent(agent, keys)

    def _warmth(self, agent: Agent, key: str) -> float:
        now = self._now()
        if key in agent.listing.context.warm:
            return 1.0
        if (sent_as := agent.keys_sent.get(key, now)) is None:
            return 0.0
        # Nobody says how much an agent remembers. The last one to get a key is its home, and the others cool.
        is_home = self._last_sent_to.get(key, now) == agent.name
        return 1.0 if is_home else math.pow(0.5, (agent.tasks_sent - sent_as) / _TASKS_TO_HALF_WARMTH)

    def _sent(self, agent: Agent, keys: Sequence[str]) -> None:
        agent.tasks_sent += 1
        for key in keys:
            agent.keys_sent.put(key, agent.tasks_sent, self._now())
            self._last_sent_to.put(key, agent.name, self._now())

    def _put(self, listing: Listing, ttl_seconds: float) -> Agent:
        name, agent = listing.name, self.agents.get(listing.name)
        if agent is None or agent.listing.url != listing.url:
            agent = self.agents[name] = Agent(listing, self._gate(name))
        agent.listing, agent.expires_at, agent.suspended = listing, self._now() + ttl_seconds, False
        skills = listing.profile.skills
        agent.capabilities = frozenset(word.lower() for skill in skills for word in (skill.id, *(skill.tags or ())))
        if agent.gate.core.policy != self._policy(name):
            agent.gate.reconfigure()
        self._matcher.describe(name, listing.profile)
        return agent

    def _remove(self, name: str) -> None:
        if agent := self.agents.pop(name, None):
            agent.expires_at = -math.inf
            self._matcher.describe(name, None)

    def _gate(self, name: str) -> LiveGate:
        return self._scheduler.gate("agent", name, lambda: self._policy(name))

    def _policy(self, name: str) -> GatePolicy:
        concurrency = agent.listing.concurrency if (agent := self.agents.get(name)) else None
        section = schema.Gated(schema.Limits(concurrency=concurrency))
        return policies.policy(section, SATURATED_WAIT_SECONDS, learns_from_latency=True)

    def _hear(self, name: str, value: bytes, seconds_left: float) -> None:
        if value:
            self._put(msgspec.json.decode(value, type=Listing), seconds_left)
        else:
            self._remove(name)

    def _hear_sent(self, name: str, value: bytes, _: float) -> None:
        if agent := self.agents.get(name):
            self._sent(agent, msgspec.json.decode(value, type=list[str]))
