"""The heaps of a real process, as glibc reports them."""

import platform
import subprocess
import sys

import pytest

THREADS_AT_ONCE = """
import asyncio, ctypes, threading
from swarmgate.server import process

async def main():
    together = threading.Barrier(4)
    def job():
        bytearray(10_000)
        together.wait()
    await asyncio.gather(*(asyncio.to_thread(job) for _ in range(4)))
    ctypes.CDLL(None).malloc_stats()

{runner}.run(main())
"""


def heaps_under(runner):
    program = THREADS_AT_ONCE.format(runner=runner)
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return ran.stderr.count("Arena ")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these heaps.")
def test_the_gateways_threads_share_one_heap(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    assert heaps_under("asyncio") > 1
    assert heaps_under("process") == 1
