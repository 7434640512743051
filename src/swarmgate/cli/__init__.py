"""The `swarmgate` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import typer

from swarmgate.cli import (
    bench,
    check,
    configure,
    demo,
    doctor,
    env,
    init,
    keys,
    ledger,
    live,
    practice,
    replay,
    report,
    run,
    serve,
)

app = typer.Typer(
    help="A gateway between a swarm of AI agents and the models, tools and agents that they compete for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They can print local variables, and those can hold keys.
)
app.command()(serve.serve)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(env.env)
app.command()(init.init)
app.command()(check.check)
app.command()(doctor.doctor)
app.command()(configure.schema)
app.command()(configure.key)
app.command()(configure.classify)
app.command()(live.status)
app.command()(live.cancel)
app.command()(live.reset)
app.command()(live.agents)
app.command()(live.route)
app.command()(report.report)
app.command()(replay.replay)
app.command()(demo.demo)
app.add_typer(practice.app, name="practice")
app.add_typer(keys.app, name="keys")
app.add_typer(ledger.app, name="ledger")
app.add_typer(bench.app, name="bench")


def main() -> None:
    app(prog_name="swarmgate")
