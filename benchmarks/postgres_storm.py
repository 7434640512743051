"""A storm of vector searches on a real PostgreSQL, with and without a guard, as another user feels it."""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import psycopg

import swarmgate
from benchmarks.common import closed_loop, quantile, show
from tests.support.postgres import SEARCH, postgres
from tests.support.processes import served

ROWS, WORKERS, SETTLE_SECONDS, SECONDS = 150_000, 150, 10, 30


def other_user(address):
    """In a process of its own, straight to the database."""
    taken = []
    with psycopg.connect(address, autocommit=True) as database:
        time.sleep(SETTLE_SECONDS)
        ends_at = time.monotonic() + SECONDS
        while (began_at := time.monotonic()) < ends_at:
            database.execute(SEARCH, [1]).fetchall()
            taken.append(time.monotonic() - began_at)
            time.sleep(0.5)
    return taken


async def storm(address, guard):
    connections, done_at = [await psycopg.AsyncConnection.connect(address, autocommit=True) for _ in range(WORKERS)], []

    async def search(number):
        async with guard:
            await connections[number].execute(SEARCH, [number + 1])
        done_at.append(time.monotonic())

    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(int).result()  # it must have started before the machine is busy
        other, began_at = process.submit(other_user, address), time.monotonic()
        await closed_loop(SETTLE_SECONDS + SECONDS, WORKERS, search)
    for connection in connections:
        await connection.close()
    done = sum(0 <= at - began_at - SETTLE_SECONDS < SECONDS for at in done_at) + len(other.result())
    return {
        "Searches a second, by all": f"{done / SECONDS:.1f}",
        "The other user's p99": f"{quantile(other.result(), 99) * 1000:,.0f} ms",
    }


def main():
    with postgres(ROWS) as address, served({"tools": {"vectors": {}}}) as gateway:
        swarmgate.connect(gateway.url)
        rows = {
            name: asyncio.run(storm(address, guard))
            for name, guard in (("Ungated", nullcontext()), ("Guarded, default settings", swarmgate.guard("vectors")))
        }
    show(f"{WORKERS} workers", rows)


if __name__ == "__main__":
    main()
