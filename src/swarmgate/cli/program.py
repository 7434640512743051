"""Runs a program beside a gateway of its own."""

import asyncio
import secrets
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from swarmgate.assembly import Node
from swarmgate.config import Config
from swarmgate.core.record import CallRecord
from swarmgate.server.api.status import UngatedStatus, ungated_status
from swarmgate.server.gateway import Gateway, listen


class EndedProgram(NamedTuple):
    """Its exit status, and those of its POSTs that passed no gate."""

    status: int
    ungated: list[UngatedStatus]


async def run_program(
    config: Config,
    prepare: Callable[[str], tuple[Sequence[str], dict[str, str]]],
    observer: Callable[[CallRecord], None],
) -> EndedProgram:
    """`prepare` gets the gateway's URL, and gives the command and its environment. `observer` gets each ended call."""
    task = f"run-{secrets.token_hex(4)}"  # Runs may share a ledger or a store.
    async with Node(config) as node, Gateway(node, listen("127.0.0.1", 0), task_of_run=task) as gateway:
        node.scheduler.observers.append(observer)
        command, environment = prepare(gateway.url)
        program = await asyncio.create_subprocess_exec(*command, env=environment)

        def pass_on(number: int) -> None:
            # A terminal sends Ctrl-C to the program too, and a second one would interrupt its cleaning up.
            is_from_terminal = number == signal.SIGINT and sys.stdin and sys.stdin.isatty()
            if program.returncode is None and not is_from_terminal:
                program.send_signal(number)

        for number in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):  # On Windows, Ctrl-C raises KeyboardInterrupt instead.
                asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
        status = await program.wait()
        return EndedProgram(status, ungated_status(node))
