"""How well an agent suits a task."""

from typing import NamedTuple


class Match(NamedTuple):
    """`score` orders the agents, from 0 to 1."""

    score: float
    fits: bool  # It may take the task when the better agents are down, failing or full.
    is_twin: bool = False  # It fits, and does the same work as the best agent, which is its own twin.
