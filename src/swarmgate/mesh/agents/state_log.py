"""Tells the operator's log when an agent falls out of use, and when it is back."""

import logging
from collections.abc import Iterable

from swarmgate.mesh.agents.agent import Agent

log = logging.getLogger(__name__)


class StateLog:
    """It looks once in each tick, so an agent that flaps adds at most one line a tick."""

    def __init__(self) -> None:
        self._broken: set[Agent] = set()

    def note_changes(self, agents: Iterable[Agent], now: float) -> None:
        broken = set()
        for agent in agents:
            state = agent.state(now)
            if state in ("failing", "unreachable"):
                broken.add(agent)
                if agent not in self._broken:
                    log.warning("The agent %s is %s. %s", agent.name, state, agent.explain(now))
            elif agent in self._broken and state == "up":
                log.info("The agent %s is up again.", agent.name)
        self._broken = broken
