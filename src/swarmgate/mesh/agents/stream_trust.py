"""A card may say that its agent streams when it does not. So each node goes by how the agent's streams have gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.registry import AGENTS_MAX
from swarmgate.mesh.listings import Profile

REMEMBERED_SECONDS = 86_400.0


class _Seen(NamedTuple):
    """An agent that has registered anew is another `Agent`, or has another profile. A renewal changes neither."""

    agent: Agent
    profile: Profile


class StreamTrust:
    """Knows whose streams have worked, and who is better sent its blocking tasks plainly."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self._proven: ExpiringMap[str, _Seen] = ExpiringMap(AGENTS_MAX, REMEMBERED_SECONDS)
        self._plain: ExpiringMap[str, _Seen] = ExpiringMap(AGENTS_MAX, REMEMBERED_SECONDS)
        self._unanswered: set[Agent] = set()

    def is_proven(self, agent: Agent) -> bool:
        return self._is_in(self._proven, agent)

    def may_stream(self, agent: Agent) -> bool:
        """An agent without a card may know no other request than a plain send."""
        if not (agent.profile.card_url and agent.profile.streams):
            return False
        return self.is_proven(agent) or not (agent in self._unanswered or self._is_in(self._plain, agent))

    @contextmanager
    def awaiting_first_event(self, agent: Agent) -> Iterator[None]:
        """Meanwhile an unproven agent is sent no other task as a stream, so that a wrong card costs one task."""
        self._unanswered.add(agent)
        try:
            yield
        finally:
            self._unanswered.discard(agent)

    def note_worked(self, agent: Agent) -> None:
        self._plain.pop(agent.name, self._now())
        self._proven.put(agent.name, _Seen(agent, agent.profile), self._now())

    def note_failed(self, agent: Agent) -> None:
        if not self.is_proven(agent):
            self._plain.put(agent.name, _Seen(agent, agent.profile), self._now())

    def forget(self, agent: Agent) -> None:
        self._proven.pop(agent.name, self._now())
        self._plain.pop(agent.name, self._now())

    def _is_in(self, agents: ExpiringMap[str, _Seen], agent: Agent) -> bool:
        return agents.get(agent.name, self._now()) == _Seen(agent, agent.profile)
