import asyncio
import statistics
import time
from collections import Counter

import aiohttp

from swarmgate.cli.output import console, table_of


def show(title, rows):
    """`rows` maps a name to its figures, by heading."""
    cells = [{heading: str(figure) for heading, figure in {title: name, **row}.items()} for name, row in rows.items()]
    console().print(table_of(cells))
    print()


def session(seconds=300):
    """A request may take this long."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(seconds))


async def status_of(request):
    async with request as response:
        await response.read()
        return response.status


async def closed_loop(seconds, callers, call):
    """Each caller makes one call after another, until the time is up. Counts what the calls returned."""
    results = Counter()

    async def caller(number):
        while True:
            results[await call(number)] += 1

    tasks = [asyncio.create_task(caller(number)) for number in range(callers)]
    done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in done:
        task.result()
    return results


async def timed(awaitable):
    began_at = time.perf_counter()
    await awaitable
    return time.perf_counter() - began_at


def quantile(values, percent):
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
