"""A few of the generator's meshes, made small. `swarmgate bench meshes` runs 200 of their full size."""

from dataclasses import replace

import pytest

from swarmgate.sim.scenarios.meshes import runs
from swarmgate.sim.scenarios.meshes.world import Fault, Trouble, draw_world


@pytest.mark.parametrize(
    ("fault", "nodes"), [*((fault, 1) for fault in Fault), (Fault.FAILING, 2)], ids=lambda each: str(each)
)
def test_a_broken_agent_costs_few_tasks_and_is_used_again_after_its_restart(fault, nodes, monkeypatch):
    trouble = Trouble(fault, begins_at=20, seconds=80, cure="until a restart", restart_seconds=3, slowdown=10)
    world = replace(
        draw_world(0), slots=(2, 2), troubles=(trouble,), callers=4, task_seconds=2, spoils_every=5, nodes=nodes
    )
    monkeypatch.setattr(runs, "draw_world", lambda *_: world)
    monkeypatch.setattr(runs, "RUN_SECONDS", 200)
    figures = runs.run_mesh(0)
    assert figures.lost <= runs.LOST_TARGET
    assert figures.throughput >= runs.THROUGHPUT_TARGET
    assert figures.refused == 0
