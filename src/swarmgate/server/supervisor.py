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
    """Run `work` in `count` processes. Pass signals on to them, and replace any that dies, until told to stop."""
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
    workers.update(_start_worker(work) for _ in range(count))
    while workers:
        pid, status = os.wait()
        workers.discard(pid)
        if not stopping:
            log.warning("A worker ended with status %d, and is replaced.", os.waitstatus_to_exitcode(status))
            time.sleep(_RESTART_SECONDS)
        if not stopping:  # A signal may have arrived during the sleep.
            workers.add(_start_worker(work))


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
