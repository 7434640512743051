"""`swarmgate bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.bench import meshes, tool_worlds, worlds
from swarmgate.cli.options import AsJson, ConfigFile, load_config
from swarmgate.cli.output import console, fail, print_json, table
from swarmgate.sim.kit.results import SEEDS, Results

if TYPE_CHECKING:
    from swarmgate.sim.scenarios.coding_agents import Trace

app = typer.Typer(
    help="Run a scenario through the real scheduler in virtual time, beside its baselines.", no_args_is_help=True
)
app.command()(worlds.worlds)
app.command()(tool_worlds.tool_worlds)
app.command()(meshes.meshes)
Seeds = Annotated[int, typer.Option(min=1, help="Each figure is the median over this many.")]
TraceFile = Annotated[Path, typer.Option(metavar="FILE", help="Conversations: see docs/benchmarks/priorities.md.")]
Skip = Annotated[int, typer.Option(min=0, help="Begin after this many conversations.")]
MaxPause = Annotated[float, typer.Option(min=0, help="Cut each recorded pause to this many seconds.")]


def _print_results(results: Results, as_json: bool, note: str | None = None) -> None:
    """Prints JSON, or a table with a note beneath it on how the figures were measured."""
    if as_json:
        print_json({"scenario": results.title, "seeds": results.seeds, "rows": results.rows})
        return
    headings, *rows = results.cells()
    console().print(table(headings, rows))
    note = note or f"Simulated, in virtual time. Median of {results.seeds} seeds."
    print(f"\n{note}")


@app.command()
def pr_day(seeds: Seeds = SEEDS, as_json: AsJson = False) -> None:
    """30 pull requests in a minute, five reviewers each, on one quota."""
    from swarmgate.sim.scenarios import pr_day

    _print_results(pr_day.bench(seeds), as_json)


@app.command()
def pr_day_loads(seeds: Seeds = SEEDS, as_json: AsJson = False) -> None:
    """The same config at four loads, beside fixed slots that were tuned for one of them."""
    from swarmgate.sim.scenarios import pr_day

    _print_results(pr_day.bench_loads(seeds), as_json)


@app.command()
def quarter_end(seeds: Seeds = SEEDS, as_json: AsJson = False) -> None:
    """50 critical auditors among 450 trivial scrapers."""
    from swarmgate.sim.scenarios import quarter_end

    _print_results(quarter_end.bench(seeds), as_json)


@app.command()
def coding_agents(
    trace: TraceFile, skip: Skip = 0, max_pause: MaxPause = 10, seeds: Seeds = SEEDS, as_json: AsJson = False
) -> None:
    """Recorded coding agents, whose long prompts are mostly cached."""
    from swarmgate.sim.scenarios import coding_agents

    _print_results(coding_agents.bench(seeds, _read_trace(trace, skip), pause_seconds_max=max_pause), as_json)


@app.command()
def deployments(
    trace: TraceFile, skip: Skip = 0, max_pause: MaxPause = 10, seeds: Seeds = SEEDS, as_json: AsJson = False
) -> None:
    """The same agents, with their quota split over three accounts that each have a cache."""
    from swarmgate.sim.scenarios import deployments

    _print_results(deployments.bench(seeds, _read_trace(trace, skip), pause_seconds_max=max_pause), as_json)


def _read_trace(path: Path, skip: int) -> "Trace":
    from swarmgate.sim.scenarios.coding_agents import read_trace

    try:
        return read_trace(path, skip)
    except (OSError, ValueError, EOFError) as error:
        fail(f"{path} cannot be read as a trace: {error}")


@app.command()
def quality(
    outcomes: Annotated[Path, typer.Option(metavar="FILE", help="Questions: see docs/benchmarks/steps.md.")],
    seeds: Seeds = SEEDS,
    as_json: AsJson = False,
) -> None:
    """Agents that score their answers, on a big model with room for half of them."""
    from swarmgate.sim.scenarios import quality

    try:
        questions = quality.read_questions(outcomes)
    except (OSError, ValueError) as error:
        fail(f"{outcomes} cannot be read as outcomes: {error}")
    _print_results(quality.bench(seeds, questions), as_json)


@app.command()
def vector_storm(seeds: Seeds = SEEDS, as_json: AsJson = False) -> None:
    """30 workers that branch and query in parallel, on one database."""
    from swarmgate.sim.scenarios import vector_storm

    _print_results(vector_storm.bench(seeds), as_json)


@app.command()
def warm_mesh(seeds: Seeds = SEEDS, as_json: AsJson = False) -> None:
    """12 agents that are faster on the documents that they remember."""
    from swarmgate.sim.scenarios import warm_mesh

    _print_results(warm_mesh.bench(seeds), as_json)


@app.command()
def routing(
    agents: Annotated[Path, typer.Argument(help="JSON lines of {agent, description, examples}.")],
    queries: Annotated[Path, typer.Argument(help="JSON lines of {query, agent}; an agent of null is out of scope.")],
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Also learn half the queries, and test the rest.")
    ] = False,
    copies: Annotated[int, typer.Option(min=1, max=25, help="Of each agent, to time a larger registry.")] = 1,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Routing accuracy on your own agents and queries, with the real embedder."""
    import asyncio

    from swarmgate.core.refusal import BadCall
    from swarmgate.semantic.embedder import EmbedderUnavailable
    from swarmgate.sim.scenarios import routing

    try:
        agent_lines = routing.read_lines(agents, routing.AgentLine)
        query_lines = routing.read_lines(queries, routing.QueryLine)
        settings = load_config(config)
        results = asyncio.run(routing.bench(settings, agent_lines, query_lines, feedback=feedback, copies=copies))
    except (OSError, ValueError, BadCall, EmbedderUnavailable) as error:
        fail(str(error))
    _print_results(results, as_json, f"{len(query_lines):,} queries.")


@app.command()
def faults(
    seeds: Annotated[int, typer.Option(min=1)] = 200,
    first: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
) -> None:
    """Random combinations of features under faults at every stage, with the invariants checked throughout."""
    from concurrent.futures import ProcessPoolExecutor

    from rich.progress import track

    from swarmgate.sim.scenarios.faults.trial import complaint_about

    seed_range = range(first, first + seeds)
    with ProcessPoolExecutor() as processes:
        complaints = processes.map(complaint_about, seed_range, chunksize=10)
        outcomes = zip(seed_range, complaints, strict=True)
        for seed, complaint in track(outcomes, "Seeds", total=seeds, console=console(stderr=True), transient=True):
            if complaint:
                processes.shutdown(cancel_futures=True)
                fail(f"Seed {seed}: {complaint}\nTo see it again: swarmgate bench faults --first {seed} --seeds 1")
    print(f"{seeds:,} seeds passed.")
