"""Which context is warm in which agent, and what it costs to start cold.

A task names the documents that it needs by context keys. A key is warm in an agent that probably still has that
document in its context window.
"""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from urllib.parse import unquote

import msgspec

from swarmgate.core import tuning
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.mesh.agents.agent import WARM_TTL_SECONDS, Agent
from swarmgate.mesh.agents.registry import Registry
from swarmgate.store.base import Store

NAMED_KEYS_MAX = 16
_AGENTS_SEARCHED_MAX = 64
_CHARACTERS_SEARCHED_MAX = 16_000_000  # For all keys together, so that the search takes a few milliseconds at most.
_NAMED_KEY_LENGTH_MIN = 3  # Keys such as "a" or "1" would be found in any text.


class Warmth:
    """Estimates warmth from what agents report and from what they were sent, by any node."""

    def __init__(self, registry: Registry, store: Store, clock: Clock) -> None:
        self._registry = registry
        self._store = store
        self._clock = clock
        self._last_agent_by_key: ExpiringMap[str, str] = ExpiringMap(100_000, WARM_TTL_SECONDS)
        self._warm_seconds: float | None = None
        self._cold_seconds: float | None = None
        store.subscribe("warm", self._on_peer_keys_sent)

    def affinity(self, agent: Agent, keys: Sequence[str]) -> float:
        """The share of these context keys that is warm in an agent."""
        return sum([self._warmth(agent, key) for key in keys]) / len(keys) if keys else 0.0

    def with_keys_named(self, keys: list[str], text: str, agents: Iterable[Agent]) -> list[str]:
        """`keys`, and those that the text names and that are warm in one of these agents."""
        if not text:
            return keys
        now = self._clock.now()
        warm = dict.fromkeys(key for agent in islice(agents, _AGENTS_SEARCHED_MAX) for key in agent.warm_keys(now))
        if not warm:
            return keys
        text = text[: _CHARACTERS_SEARCHED_MAX // len(warm)].casefold()
        # A key from a registration has not been checked as a caller's has, and it is about to travel in a header.
        named = (key for key in warm if key not in keys and _names(text, key) and key.isprintable() and "," not in key)
        return [*keys, *islice(named, NAMED_KEYS_MAX)]

    def sent(self, agent: Agent, keys: Sequence[str]) -> None:
        """Record, on all nodes, that a task with these context keys was sent to an agent."""
        if keys and self._store.shared:
            self._store.publish("warm", agent.name, msgspec.json.encode(keys))
        self._record_keys_sent(agent, keys)

    def timed(self, seconds: float, *, warm: bool) -> None:
        """Record how long a task took, and whether its context was warm in the agent."""
        if warm:
            self._warm_seconds = _moving_average(self._warm_seconds, seconds)
        else:
            self._cold_seconds = _moving_average(self._cold_seconds, seconds)

    @property
    def cold_start_seconds(self) -> float:
        """How much longer a task takes on an agent that must first load its context."""
        cold = 1.0 if self._cold_seconds is None else self._cold_seconds
        warm = cold / 2 if self._warm_seconds is None else self._warm_seconds
        # At an estimate of zero no task would wait for a warm agent, and so the estimate could never be corrected.
        return max(cold - warm, cold * tuning.COLD_START_SHARE_MIN)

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

    def _on_peer_keys_sent(self, name: str, value: bytes, _: float) -> None:
        if agent := self._registry.agents.get(name):
            self._record_keys_sent(agent, msgspec.json.decode(value, type=list[str]))


def _names(folded_text: str, key: str) -> bool:
    """Whether the text has the whole key. "PR-12" is not in "PR-123", and "auth.py" is not in "old/auth.py"."""
    name = unquote(key).casefold()
    if len(name) < _NAMED_KEY_LENGTH_MIN or name not in folded_text:
        return False
    return bool(re.search(rf"(?<!\w)(?<!\w[./-]){re.escape(name)}(?![./-]?\w)", folded_text, re.ASCII))


def _moving_average(average: float | None, sample: float) -> float:
    previous = sample if average is None else average
    return 0.9 * previous + 0.1 * sample
