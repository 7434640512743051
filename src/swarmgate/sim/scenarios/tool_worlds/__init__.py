"""tool-worlds: a tool drawn at random for each seed, whose capacity the gate has to find with no limits configured."""

from swarmgate.sim.scenarios.tool_worlds.run import run_world
from swarmgate.sim.scenarios.tool_worlds.world import describe_world

__all__ = ["describe_world", "run_world"]
