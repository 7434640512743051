"""How a long command shows on standard error how far it has got: a bar in a terminal, and a few lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.cli.output import console, printable

_FIRST_LINE_SECONDS = 3.0
_LINE_SECONDS_MAX = 30.0
_CALLS_PER_UPDATE = 100


class ProgressLines:
    """Short work prints nothing. Lines then come at growing gaps, so that long work does not flood a log."""

    def __init__(self, label: str, now: Callable[[], float] = time.monotonic) -> None:
        self._label = label
        self._now = now
        self._gap_seconds = _FIRST_LINE_SECONDS
        self._due_at = now() + self._gap_seconds

    def __call__(self, done: int, total: int | None) -> None:
        now = self._now()
        if now < self._due_at:
            return
        self._gap_seconds = min(2 * self._gap_seconds, _LINE_SECONDS_MAX)
        self._due_at = now + self._gap_seconds
        of_total = f" of {total:,}" if total else ""
        print(f"{self._label}: {done:,}{of_total} calls", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to call with the number of calls that are done, and their total if that is known."""
    from rich import progress

    stderr = console(stderr=True)
    if not stderr.is_terminal:
        yield ProgressLines(printable(label))
        return
    name = progress.TextColumn("{task.description}", markup=False)
    columns = (name, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=stderr, transient=True) as display:
        bar = display.add_task(printable(label), total=None)

        def update(done: int, total: int | None) -> None:
            if done % _CALLS_PER_UPDATE == 0:
                display.update(bar, completed=done, total=total)

        yield update
