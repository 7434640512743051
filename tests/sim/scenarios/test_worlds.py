"""A sample of the worlds, chosen only for being slow enough to simulate quickly."""

import json
import statistics

from typer.testing import CliRunner

from swarmgate.cli import build_app
from swarmgate.sim.scenarios.worlds.runs import compare
from swarmgate.sim.scenarios.worlds.world import draw_world

SAMPLE = [world for world in map(draw_world, range(2000, 2100)) if world.calls_per_second * world.load < 5][:24]


def test_no_world_of_the_sample_is_much_worse_than_with_no_gateway():
    comparisons = [compare(world) for world in SAMPLE]
    assert statistics.median(each.answers for each in comparisons) >= 0.95
    assert min(each.answers for each in comparisons) >= 0.45
    assert statistics.median(each.refusals for each in comparisons) <= 0.35
    assert max(each.refusals for each in comparisons) <= 2
    assert sorted(each.critical_beside_backoff for each in comparisons)[-2] <= 1.05
    assert not any(each.failures for each in comparisons)


def test_the_generator_draws_every_kind_of_limit_and_trouble():
    worlds = [draw_world(seed) for seed in range(300)]
    assert len({limit.shape for world in worlds for limit in world.limits}) == 4
    assert {len(world.limits) for world in worlds} == {0, 1, 2}
    assert len({world.trouble for world in worlds}) == 6


def test_one_worlds_story_is_told():
    arguments = ["bench", "worlds", "--first", str(SAMPLE[0].seed), "--seeds", "1"]
    assert "Critical calls alone" in CliRunner().invoke(build_app(), arguments).output
    story = json.loads(CliRunner().invoke(build_app(), [*arguments, "--json"]).output)["story"]
    assert [period["ends_at"] for period in story] == list(range(30, 601, 30))


def test_nodes_that_learn_different_buckets_at_the_same_moment_do_not_block_each_other():
    """In this world, one node reads a bucket of one call from the headers just as another reads a larger one."""
    assert compare(draw_world(4087), nodes=3).answers >= 0.9
