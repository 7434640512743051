"""Programs and data from outside the project, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("TEST_DATA_DIR", ROOT.parent / "shared" / "data"))


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def missing(name):
    skip_unless_in_ci(f"{name} is not installed; .ci/run installs it")


def program(name):
    """From PATH, or from where `.ci/run` installs it."""
    return shutil.which(name, path=f"{ROOT / '.servers' / 'bin'}{os.pathsep}{os.environ['PATH']}") or missing(name)


def public_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data set {name} is not under TEST_DATA_DIR")
    return DATA / name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(process, ready, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ready()
        except OSError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{process.args[:3]} did not start") from None
            time.sleep(0.02)


def answers(url):
    return lambda: urllib.request.urlopen(url, timeout=2).close()


def listens(port):
    return lambda: socket.create_connection(("127.0.0.1", port), 1).close()


@contextmanager
def started(command, ready, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            wait_for(process, ready)
            yield process
        finally:
            process.kill()
