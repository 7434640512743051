"""A crowd of trivial callers at a gateway process that has few file descriptors."""

import asyncio
import resource
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import pytest

from tests.support.processes import served
from tests.support.running import Caller

CROWD_SECONDS_MAX = 90


def served_with_descriptors(count, settings):
    return served(settings, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (count, count)))


def make_room_for_sockets(stack, count):
    """Raises this process's own limit until the stack closes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < count:
        pytest.skip(f"the test needs {count} file descriptors of its own")
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))


@asynccontextmanager
async def trivial_crowd(stack, url, callers):
    """Each caller sends one call after another, a second apart, and keeps its connection. Gives a count of endings."""
    endings = Counter()
    caller = Caller(stack, url)

    async def keep_calling():
        for _ in range(CROWD_SECONDS_MAX):
            try:
                got = await caller.chat(priority="trivial")
                endings[got.status, got["reason"], "retry-after" in got.headers] += 1
            except aiohttp.ClientError as error:
                endings[type(error).__name__] += 1
            await asyncio.sleep(1)

    tasks = [asyncio.create_task(keep_calling()) for _ in range(callers)]
    try:
        async with asyncio.timeout(CROWD_SECONDS_MAX):
            yield endings
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
