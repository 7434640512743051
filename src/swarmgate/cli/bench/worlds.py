"""`swarmgate bench worlds`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.bench.seeds import run_seeds
from swarmgate.cli.options import AsJson
from swarmgate.cli.output import console, print_json, table

if TYPE_CHECKING:
    from swarmgate.sim.scenarios.worlds.runs import Comparison

_WORST_DESCRIBED = 3


def worlds(
    seeds: Annotated[int, typer.Option(min=1, help="How many worlds. With 1, that world's story is told.")] = 300,
    first: Annotated[int, typer.Option(min=0, help="The first seed. Lower ones were used for tuning.")] = 4000,
    nodes: Annotated[int, typer.Option(min=1, max=10, help="How many nodes share the load.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Providers drawn at random, each with no config, beside the same callers with no gateway."""
    from functools import partial

    from swarmgate.sim.scenarios.worlds.runs import compare_seed

    if seeds == 1:
        _tell_story(first, nodes, as_json)
        return
    comparisons = run_seeds(partial(compare_seed, nodes=nodes), range(first, first + seeds))
    _print_distribution(list(comparisons.values()), as_json)


def _print_distribution(comparisons: "list[Comparison]", as_json: bool) -> None:
    from swarmgate.sim.scenarios.worlds.summary import POINTS, distributions

    found = distributions(comparisons)
    if as_json:
        rows = {title: each._asdict() for title, each in found.items()}
        print_json(
            {"scenario": "worlds", "seeds": len(comparisons), "rows": rows, "worlds": [*map(asdict, comparisons)]}
        )
        return
    cells = [
        [title, str(each.worlds), *(f"{value:.3g}" for value in each.points.values()), _listed(each.worst_seeds)]
        for title, each in found.items()
    ]
    console().print(table(["worlds", "Worlds", *POINTS, "Worst seeds"], cells))
    print("\nSimulated, in virtual time. Backoff is no gateway. At 95%, one world in twenty is worse.")
    for each in sorted(comparisons, key=lambda each: each.answers)[:_WORST_DESCRIBED]:
        print(
            f"\nSeed {each.world.seed} got {each.answers:.2f} of backoff's answers.", *each.world.describe(), sep="\n  "
        )
    print("\nFor one world's story: swarmgate bench worlds --first SEED --seeds 1")


def _tell_story(seed: int, nodes: int, as_json: bool) -> None:
    from swarmgate.sim.scenarios.worlds.story import story_of
    from swarmgate.sim.scenarios.worlds.world import draw_world

    world = draw_world(seed)
    periods, runs, comparison = story_of(world, nodes)
    if as_json:
        print_json({"scenario": "worlds", "seeds": 1, "worlds": [asdict(comparison)], "story": [*map(asdict, periods)]})
        return
    print(f"Seed {seed}.", *world.describe(), "", sep="\n  ")
    headings = ["Until", "Answers", "With no gateway", "Refusals", "With no gateway", "What status said then"]
    cells = [
        [
            f"{each.ends_at} s",
            *(f"{count:,}" for count in (each.answers, each.backoff_answers, each.refusals, each.backoff_refusals)),
            " ".join(each.learned),
        ]
        for each in periods
    ]
    console().print(table(headings, cells))
    print()
    totals = [
        [
            name,
            f"{run.answers:,}",
            f"{len(run.refused_at):,}",
            f"{run.tally.critical_p95:.1f} s",
            f"{run.tally.failures}",
        ]
        for name, run in runs.items()
    ]
    console().print(table(["In all", "Answers", "Refusals", "Critical p95", "Failed calls"], totals))
    print("\nSimulated, in virtual time.")


def _listed(seeds: list[int]) -> str:
    return ", ".join(map(str, seeds))
