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
from swarmgate.core.quality.outcomes import Group, ScoreRequest, Work, cluster_of, work_of
from swarmgate.core.record import CallRecord
from swarmgate.server.api.status import UngatedStatus, ungated_status
from swarmgate.server.gateway import Gateway, listen


class EndedProgram(NamedTuple):
    """Its exit status, and those of its POSTs that passed no gate."""

    status: int
    ungated: list[UngatedStatus]
    score: float | None  # None if it was not scored.


class _ExitScorer:
    """Scores all the model calls of a run as one task, whatever tasks they name themselves."""

    def __init__(self, node: Node, task: str) -> None:
        self._scoring = node.scoring
        self._task = task
        self._works: dict[Group, Work] = {}
        node.models.step_chooser.one_task = task
        node.scheduler.observers.append(self._add)

    def score(self, status: int) -> float | None:
        if not self._works:
            return None
        request = ScoreRequest(float(status == 0), task=self._task)
        self._scoring.score_work(request, self._works.values())
        return request.score

    def _add(self, record: CallRecord) -> None:
        if work := work_of(record):
            work = work._replace(cluster=cluster_of(record.caller.key, self._task, "", record.started_at))
            self._works[work.group] = work.joined_with(self._works.get(work.group, work))


async def run_program(
    config: Config,
    prepare: Callable[[str], tuple[Sequence[str], dict[str, str]]],
    observer: Callable[[CallRecord], None],
    *,
    scores_exit: bool = False,
) -> EndedProgram:
    """`prepare` gets the gateway's URL, and gives the command and its environment. `observer` gets each ended call."""
    task = f"run-{secrets.token_hex(4)}"  # Runs may share a ledger or a store.
    async with Node(config) as node, Gateway(node, listen("127.0.0.1", 0), task_of_run=task) as gateway:
        node.scheduler.observers.append(observer)
        scorer = _ExitScorer(node, task) if scores_exit else None
        was_interrupted = False
        command, environment = prepare(gateway.url)
        program = await asyncio.create_subprocess_exec(*command, env=environment)

        def pass_on(number: int) -> None:
            nonlocal was_interrupted
            was_interrupted = True
            # A terminal sends Ctrl-C to the program too, and a second one would interrupt its cleaning up.
            is_from_terminal = number == signal.SIGINT and sys.stdin and sys.stdin.isatty()
            if program.returncode is None and not is_from_terminal:
                program.send_signal(number)

        for number in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):  # On Windows, Ctrl-C raises KeyboardInterrupt instead.
                asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
        status = await program.wait()
        # To be stopped from outside says nothing of the work.
        score = scorer.score(status) if scorer and not was_interrupted and status >= 0 else None
        return EndedProgram(status, ungated_status(node), score)
