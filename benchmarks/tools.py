"""Default settings in front of a tool of unknown capacity, over real HTTP. The tool is simulated."""

import asyncio

import uvloop
from aiohttp import web

from benchmarks.common import closed_loop, session, show, status_of
from swarmgate.sim.demo.http_provider import serving
from swarmgate.sim.kit.database import Database
from tests.support.processes import served

SECONDS = 15


async def measure(slots, seconds, callers, settle_seconds):
    database, app = Database(slots, seconds), web.Application()

    async def query(request):
        await database.query()
        return web.Response()

    app.router.add_get("/", query)
    async with serving(app) as url, session() as client:
        with served({"tools": {"db": {"url": url}}}) as gateway:
            load = asyncio.create_task(
                closed_loop(
                    settle_seconds + SECONDS, callers, lambda _: status_of(client.get(f"{gateway.url}/tools/db"))
                )
            )
            await asyncio.sleep(settle_seconds)
            before = database.served
            statuses = await load
    return {
        "Measured": f"{settle_seconds} to {settle_seconds + SECONDS} s",
        "Capacity used": f"{(database.served - before) * seconds / slots / SECONDS:.0%}",
        "Most inside": database.peak_inside,
        "Calls lost": statuses.total() - statuses[200],
    }


async def main():
    rows = {
        "4 at a time in 50 ms, 500 callers": await measure(4, 0.05, 500, 0),
        "64 at a time in 200 ms, 400 callers": await measure(64, 0.2, 400, 15),
    }
    show("Tool", rows)


if __name__ == "__main__":
    uvloop.run(main())
