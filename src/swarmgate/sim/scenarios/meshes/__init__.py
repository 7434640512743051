"""meshes: agents drawn at random for each seed, some of which die, hang, fail at once, slow down or restart."""

from swarmgate.sim.scenarios.meshes.runs import MeshFigures, run_mesh, shares_on_target
from swarmgate.sim.scenarios.meshes.world import describe_mesh

__all__ = ["MeshFigures", "describe_mesh", "run_mesh", "shares_on_target"]
