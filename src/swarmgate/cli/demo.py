"""`swarmgate demo`."""

from typing import Annotated

import typer

from swarmgate.cli.output import console, fail, table


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the dashboard. 0 takes a free one.")] = 0,
) -> None:
    """Drive a simulated swarm through a real gateway for about a minute. It needs no key."""
    from swarmgate.server import process
    from swarmgate.sim.demo.demo import SPEED, run

    try:
        ungated, gated = process.run(run(port, _announce))
    except OSError as error:
        fail(f"The demo could not run: {error}")
    rows = [(label, ungated[label], gated[label]) for label in gated]
    console().print(table(("Measured in this run", "Without", "With Swarmgate"), rows))
    print(f"\nThe provider is simulated, with its clock sped up {SPEED} times. No real model was called.")


def _announce(url: str) -> None:
    print(f"Watch it at {url}/\nThe provider and the database are simulated; the gateway and HTTP are real.")
    print("For half a minute the swarm goes through Swarmgate, and then it does without.\n", flush=True)
