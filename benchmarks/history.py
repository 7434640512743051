"""How long each view of the history takes on a ledger of five million calls, and whether /healthz notices."""

import argparse
import asyncio
import statistics
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import uvloop

from benchmarks import big_ledger
from benchmarks.common import session, show, status_of, timed
from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger import call_indexes, totals
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.postgres import postgres_server
from tests.support.processes import served

ROUNDS = 3
POLL_SECONDS = 0.005
ALL = "range=40d"


def views(old_call_id):
    def days_ago(days):
        return time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() - days * 86_400))

    odd = f"from={days_ago(20.3)}&to={days_ago(3.6)}"
    return {
        "History: an hour": "timeline?range=1h",
        "History: a day": "timeline?range=24h",
        "History: all": f"timeline?{ALL}",
        "History: a team, 6 hours": "timeline?range=6h&team=risk-eu",
        "History: a team, all": f"timeline?{ALL}&team=risk-eu",
        "History: from and to": f"timeline?{odd}",
        **{f"Spend by {by}: all": f"spend?{ALL}&by={by}" for by in ("team", "agent", "model", "day")},
        "Spend by agent: from and to": f"spend?{odd}&by=agent",
        "Spend of a team by agent: all": f"spend?{ALL}&team=risk-eu&by=agent",
        "Spend of a team by agent: from and to": f"spend?{odd}&team=risk-eu&by=agent",
        "Quality: an hour": "quality?range=1h",
        "Quality: all": f"quality?{ALL}",
        **{f"Calls by {sort}": f"calls?{ALL}&sort={sort}" for sort in call_indexes.SORTS},
        "Calls: the refused": f"calls?{ALL}&outcome=refused",
        "Calls: no match": f"calls?{ALL}&q=nobody",
        "Calls: one old call, by name": f"calls?{ALL}&q={big_ledger.RARE_AGENT[:7].lower()}",
        "Calls: one old call, by id": f"calls?q={old_call_id}",
        "Calls: a task, by dollars": f"calls?{ALL}&task=pr-1234&sort=dollars",
        "Calls: a team, by wait": f"calls?{ALL}&q=risk-eu&sort=wait",
        "Calls: a cheap team, by dollars": f"calls?{ALL}&q=risk-eu&sort=dollars",
        "The same, searching the rest": f"calls?{ALL}&q=risk-eu&sort=dollars&search=thorough",
        "A story": f"call?call={old_call_id}",
    }


def prepare(address, calls):
    """Fills the ledger unless it has calls, and catches up as its writer would. Gives the id of an old call."""
    with closing(open_ledger(address, write=True, answer_seconds=1_800)) as database:
        if not database.execute("SELECT 1 FROM calls LIMIT 1").fetchone():
            big_ledger.fill(database, calls, time.time())
        for name, catch_up in (("Totals", totals.catch_up), ("Summaries of blocks", call_indexes.catch_up)):
            began_at = time.perf_counter()
            is_behind = True
            while is_behind:
                with database.transaction():
                    is_behind = catch_up(database)
            seconds = time.perf_counter() - began_at
            print(f"{name} took {seconds:.1f} s to catch up: {seconds / calls * 1e6:.1f} µs a call.", flush=True)
        if database.dialect == "postgres":
            database.execute("VACUUM ANALYZE")  # as autovacuum would have, over 35 days
        return database.execute("SELECT call_id FROM calls WHERE id = ?", [calls // 10]).fetchone()[0]


async def measure(client, gateway, view):
    url = gateway.url
    process = psutil.Process(gateway.pid)
    cpu_before = sum(process.cpu_times()[:2])
    waits = []

    async def poll():
        while True:
            waits.append(await timed(status_of(client.get(f"{url}/healthz"))))
            await asyncio.sleep(POLL_SECONDS)

    polling = asyncio.create_task(poll())
    seconds = []
    for _ in range(ROUNDS):
        began_at = time.perf_counter()
        async with client.get(f"{url}/_dashboard/history/{view}", raise_for_status=True) as response:
            await response.read()
            seconds.append(time.perf_counter() - began_at)
            answer = await response.json()
    polling.cancel()
    return {
        "median ms": round(statistics.median(seconds) * 1000),
        "worst ms": round(max(seconds) * 1000),
        "worst /healthz ms": round(max(waits, default=0) * 1000),
        "gateway CPU ms": round((sum(process.cpu_times()[:2]) - cpu_before) / ROUNDS * 1000),
        "complete": "no" if answer.get("unsearched") else "yes",
    }


async def measure_all(gateway, named_views):
    async with session() as client:
        return {name: await measure(client, gateway, view) for name, view in named_views.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5_000_000)
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    parser.add_argument("--folder", type=Path, help="Keep the SQLite ledger here, for later runs.")
    parser.add_argument("--url", help="Keep the PostgreSQL ledger in this database, for later runs.")
    arguments = parser.parse_args()
    for dialect in [arguments.only] if arguments.only else ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = arguments.folder or Path(stack.enter_context(TemporaryDirectory()))
            ledger = {"retention_days": 400}  # Nothing is deleted from a ledger that is kept.
            if dialect == "postgres":
                ledger["url"] = arguments.url or stack.enter_context(postgres_server())
            old_call_id = prepare(
                PostgresUrl(ledger["url"]) if "url" in ledger else folder / FILE_NAME, arguments.calls
            )
            gateway = stack.enter_context(served({"data_dir": str(folder), "ledger": ledger}))
            show(dialect, uvloop.run(measure_all(gateway, views(old_call_id))))


if __name__ == "__main__":
    main()
