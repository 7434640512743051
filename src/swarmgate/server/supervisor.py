"""`serve --workers`: several processes on one socket, each a node of its own."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_RESTART_SECONDS = 1.0

log = logging.getLogger(__name__)


def supervise(count: int, work: Callable[[], None]) -> None:
    """Passes signals on, and replaces a worker that dies, until it is told to stop."""
    workers: set[int] = set()
    stopping = False

    def pass_on(number: int, _: object) -> None:
        nonlocal stopping
        stopping = stopping or number != signal.SIGHUP
        for pid in list(workers):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, pass_on)
    workers.update(_start(work) for _ in range(count))
    while workers:
        pid, status = os.wait()
        workers.discard(pid)
        if not stopping:
            log.warning("A worker ended with status %d, and is replaced.", os.waitstatus_to_exitcode(status))
            time.sleep(_RESTART_SECONDS)
        if not stopping:
            workers.add(_start(work))


def _start(work: Callable[[], None]) -> int:
    supervisor = os.getpid()
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setpgid(0, 0)  # or a terminal's Ctrl-C would reach it twice, and the second cuts draining short
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=_end_with, args=[supervisor], daemon=True).start()
        work()
        status = 0
    except Exception:
        log.exception("A worker failed")
    finally:
        os._exit(status)


def _end_with(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
