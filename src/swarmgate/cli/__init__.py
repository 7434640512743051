"""The `swarmgate` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import typer

from swarmgate.cli import bench, live, report, run, serve, setup, simulate

app = typer.Typer(
    help="A gateway between a swarm of AI agents and the models, tools and agents that they compete for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, and those can hold keys
)
app.command()(serve.serve)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(setup.init)
app.command()(setup.check)
app.command()(setup.schema)
app.command()(setup.key)
app.command()(setup.classify)
app.command()(live.status)
app.command()(live.cancel)
app.command()(live.agents)
app.command()(live.route)
app.command()(report.report)
app.command()(simulate.replay)
app.command()(simulate.demo)
app.add_typer(bench.app, name="bench")


def main() -> None:
    app(prog_name="swarmgate")
