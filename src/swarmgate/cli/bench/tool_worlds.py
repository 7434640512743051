"""`swarmgate bench tool-worlds`."""

from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.bench.seeds import print_percentiles, run_seeds
from swarmgate.cli.options import AsJson
from swarmgate.cli.output import console, print_json, table

if TYPE_CHECKING:
    from swarmgate.sim.scenarios.tool_worlds.figures import WorldFigures

_FIGURES = {
    "used": ("Capacity used", "{:.0%}"),
    "mean_inside": ("Mean inside", "{:.1f}x"),
    "peak_inside": ("Peak inside", "{:.1f}x"),
    "peak_without_allowance": ("Peak, with no allowance for a drop", "{:.1f}x"),
    "peak_at_start": ("Peak in the first 50 answer times", "{:.1f}x"),
    "refused": ("Refused for lack of room", "{:.1%}"),
}
_WORST_SHOWN = 3  # By each of the two targets.
_NOTE = (
    "Simulated, in virtual time, and measured from answer time 50 to 150. Calls inside are a multiple of capacity.\n"
    "For 20 answer times after capacity drops, the peak goes by the capacity before the drop."
)


def tool_worlds(
    seeds: Annotated[int, typer.Option(min=1, help="With 1, that world is shown over time.")] = 300,
    first: Annotated[int, typer.Option(min=0, help="The first seed. Lower ones were used for tuning.")] = 5000,
    nodes: Annotated[int, typer.Option(min=1, max=16, help="The callers are spread over this many.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Random tools whose capacity the gate has to find, with no limits configured."""
    from dataclasses import asdict
    from functools import partial

    from swarmgate.sim.scenarios.tool_worlds import describe_world, run_world

    worlds = run_seeds(partial(run_world, nodes=nodes), range(first, first + seeds))
    if as_json:
        rows = [{"seed": seed, "world": describe_world(seed), **asdict(each)} for seed, each in worlds.items()]
        print_json({"scenario": "tool-worlds", "seeds": seeds, "nodes": nodes, "met": _met(worlds), "worlds": rows})
        return
    if seeds == 1:
        print(f"Seed {first}: {describe_world(first)}\n")
        _print_story(worlds[first])
    else:
        _print_distribution(worlds)
        _print_worst(worlds)
    print(f"\n{_NOTE}")


def _met(worlds: "dict[int, WorldFigures]") -> dict[str, float]:
    from swarmgate.sim.scenarios.tool_worlds.figures import shares_on_target

    return shares_on_target(list(worlds.values()))


def _print_story(figures: "WorldFigures") -> None:
    rows = [[str(each.ends_at), str(each.slots), str(each.most_inside), f"{each.used:.0%}"] for each in figures.periods]
    console().print(table(["Up to answer time", "Capacity", "Most inside", "Used"], rows))
    print()
    for name, (heading, _) in _FIGURES.items():
        print(f"{heading}: {_cell(figures, name)}")


def _print_distribution(worlds: "dict[int, WorldFigures]") -> None:
    print_percentiles(worlds.values(), "worlds", _FIGURES)
    console().print(table(["Target", "Worlds"], [[target, f"{share:.1%}"] for target, share in _met(worlds).items()]))


def _print_worst(worlds: "dict[int, WorldFigures]") -> None:
    from swarmgate.sim.scenarios.tool_worlds import describe_world

    emptiest = sorted(worlds, key=lambda seed: worlds[seed].used)[:_WORST_SHOWN]
    fullest = sorted(worlds, key=lambda seed: -worlds[seed].peak_inside)[:_WORST_SHOWN]
    rows = [
        [str(seed), _cell(worlds[seed], "used"), _cell(worlds[seed], "peak_inside"), describe_world(seed)]
        for seed in dict.fromkeys(emptiest + fullest)
    ]
    print()
    console().print(table(["Worst seeds", "Used", "Peak", "World"], rows))


def _cell(figures: "WorldFigures", name: str) -> str:
    _, template = _FIGURES[name]
    return template.format(getattr(figures, name))
