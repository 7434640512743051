"""`serve --workers`: several processes on one socket, each a node of its own."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

_RESTART_SECONDS = 1.0

log = logging.getLogger(__name__)


def supervise(count: int, work: Callable[[int], None]) -> None:
    """Run `work` in `count` processes. Pass signals on to them, and replace any that dies, until told to stop.

    `work` is given the worker's number, from 0. A replacement gets that of the worker which it replaces.
    """
    workers: dict[int, int] = {}  # From a process's id to its worker's number.
    stopping = False

    def pass_on(number: int, _: object) -> None:
        nonlocal stopping
        stopping = stopping or number != signal.SIGHUP
        for pid in list(workers):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, pass_on)
    for number_of_worker in range(count):
        workers[_start_worker(partial(work, number_of_worker))] = number_of_worker
    while workers:
        pid, status = os.wait()
        if pid not in workers:  # As a container's first process, we also inherit orphans.
            continue
        number_of_worker = workers.pop(pid)
        if not stopping:
            log.warning("A worker ended with status %d, and is replaced.", os.waitstatus_to_exitcode(status))
            time.sleep(_RESTART_SECONDS)
        if not stopping:  # A signal may have arrived during the sleep.
            workers[_start_worker(partial(work, number_of_worker))] = number_of_worker


def _start_worker(work: Callable[[], None]) -> int:
    supervisor = os.getpid()
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        # In the supervisor's process group, a worker would get Ctrl-C twice, and the second would cut draining short.
        os.setpgid(0, 0)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=_stop_when_orphaned, args=[supervisor], daemon=True).start()
        work()
        status = 0
    except Exception:
        log.exception("A worker failed")
    finally:
        os._exit(status)


def _stop_when_orphaned(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
