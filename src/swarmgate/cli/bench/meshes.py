"""`swarmgate bench meshes`."""

from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.bench.seeds import print_percentiles, run_seeds
from swarmgate.cli.options import AsJson
from swarmgate.cli.output import console, print_json, table

if TYPE_CHECKING:
    from swarmgate.sim.scenarios.meshes import MeshFigures

_FIGURES = {
    "throughput": ("Throughput", "{:.0%}"),
    "lost": ("Lost beyond those running", "{}"),
    "lost_since_break": ("Lost, of all sent since the break", "{}"),
    "refused": ("Failed before reaching an agent", "{}"),
}
_WORST_SHOWN = 3  # By each of the two targets.
_NOTE = (
    "Simulated, in virtual time. Throughput is a share of that of least-loaded routing over the well agents.\n"
    "An agent was running the tasks that had reached it when it first let a caller down."
)


def meshes(
    seeds: Annotated[int, typer.Option(min=1, help="Each draws another mesh.")] = 200,
    first: Annotated[int, typer.Option(min=0, help="The first seed. Those from 1000 were used for tuning.")] = 0,
    nodes: Annotated[int, typer.Option(min=1, max=16, help="The tasks are spread over this many.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Random meshes whose agents die, hang, fail at once, slow down or restart."""
    from dataclasses import asdict
    from functools import partial

    from swarmgate.sim.scenarios.meshes import describe_mesh, run_mesh, shares_on_target

    runs = run_seeds(partial(run_mesh, nodes=nodes), range(first, first + seeds))
    met = shares_on_target(list(runs.values()))
    if as_json:
        rows = [{"seed": seed, "mesh": describe_mesh(seed), **asdict(each)} for seed, each in runs.items()]
        print_json({"scenario": "meshes", "seeds": seeds, "nodes": nodes, "met": met, "meshes": rows})
        return
    print_percentiles(runs.values(), "meshes", _FIGURES)
    console().print(table(["Target", "Meshes"], [[target, f"{share:.1%}"] for target, share in met.items()]))
    _print_worst(runs)
    print(f"\n{_NOTE}")


def _print_worst(runs: "dict[int, MeshFigures]") -> None:
    from swarmgate.sim.scenarios.meshes import describe_mesh

    slowest = sorted(runs, key=lambda seed: runs[seed].throughput)[:_WORST_SHOWN]
    costliest = sorted(runs, key=lambda seed: -runs[seed].lost)[:_WORST_SHOWN]
    rows = [
        [str(seed), f"{runs[seed].throughput:.0%}", str(runs[seed].lost), describe_mesh(seed)]
        for seed in dict.fromkeys(slowest + costliest)
    ]
    print()
    console().print(table(["Worst seeds", "Throughput", "Lost", "Mesh"], rows))
