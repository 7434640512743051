import json
import pickle

import pytest
import typer
from typer.testing import CliRunner

from swarmgate.cli.bench.tool_worlds import tool_worlds
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.tool_worlds import describe_world, run_world
from swarmgate.sim.scenarios.tool_worlds.figures import Observer
from swarmgate.sim.scenarios.tool_worlds.run import measure
from swarmgate.sim.scenarios.tool_worlds.world import Bimodal, Shift, StrayErrors, WhenFull, World, draw_world


def figures_of(world, nodes=1):
    return virtual_time.run(measure(world, nodes=nodes))


def command_output(*arguments):
    app = typer.Typer()
    app.command()(tool_worlds)
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_sample_of_worlds_is_kept_busy_and_not_drowned():
    seeds = [seed for seed in range(24) if draw_world(seed).callers < 300]  # Larger worlds take long.
    worlds = {seed: run_world(seed) for seed in seeds}
    missed = [describe_world(seed) for seed, each in worlds.items() if each.used < 0.8 or each.peak_inside > 3]
    assert len(worlds) >= 12
    assert len(missed) <= 2, missed


def test_stray_errors_do_not_hold_the_limit_down():
    figures = figures_of(World(64, 0.2, callers=300, errors=StrayErrors(0.02)))
    assert figures.used >= 0.8
    assert figures.peak_inside <= 3


def test_a_tool_that_refuses_instead_of_queueing_is_seldom_refused():
    figures = figures_of(World(16, 0.2, callers=100, when_full=WhenFull.REFUSES))
    assert figures.used >= 0.8
    assert figures.refused <= 0.1


def test_a_noisy_tool_is_not_held_down_for_good_by_its_first_rounds():
    """This one has 74 slots in the end, and its first rounds suggest that it has 3."""
    assert run_world(3244).periods[-1].used >= 0.8


def test_three_nodes_find_one_limit():
    figures = figures_of(World(10, 0.5, callers=60, latency=Bimodal(0.2, 10, has_two_paths=True)), nodes=3)
    assert figures.used >= 0.8
    assert figures.peak_inside <= 3


def test_the_figures_of_a_known_run():
    now = 0.0
    observer = Observer(World(10, 2.0, callers=50, shift=Shift(100, 4)), lambda: now)
    for answer_time, slots, inside in [(0, 10, 40), (50, 10, 5), (100, 4, 20), (110, 4, 6)]:
        now = 2.0 * answer_time
        observer.note_change(slots, inside)
    figures = observer.figures(refused=0)
    assert figures.used == pytest.approx((50 * 0.5 + 50) / 100)
    assert figures.mean_inside == pytest.approx((50 * 0.5 + 10 * 5 + 40 * 1.5) / 100)
    assert figures.peak_inside == 2
    assert figures.peak_without_allowance == 5
    assert figures.peak_at_start == 4


def test_a_seed_gives_the_same_figures_again():
    assert pickle.loads(pickle.dumps(run_world(3))) == run_world(3)


def test_the_command_shows_one_world_or_many():
    story = command_output("--first", "3", "--seeds", "1")
    assert describe_world(3) in story
    assert "Up to answer time" in story
    assert "At least 80% used" in command_output("--first", "3", "--seeds", "2")
    (world,) = json.loads(command_output("--first", "3", "--seeds", "1", "--json"))["worlds"]
    assert world["used"] == run_world(3).used
