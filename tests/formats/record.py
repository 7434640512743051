"""Writes the fixtures of a new format version: `python -m tests.formats.record VERSION`.

Run it at the release, and set `UNRELEASED_LEDGER_FORMAT` in `test_formats.py` to None.
Whatever would expire is made to last for a century, so that later versions still have it to read.

Two nodes run, one after the other, on one store. The first makes the calls that every format has had, and leaves
`ledger.sqlite3`. The second uses all that has come since, and leaves `later.sqlite3`. They never run at once, since
nodes tell each other their machines' names and their ledgers' paths.
"""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import AsyncExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from swarmgate.core.budgets import budget
from swarmgate.dialects import jsonrpc, mcp
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.mesh.routing import router
from swarmgate.mesh.tasks import reused_ids
from swarmgate.runtime import catalog, task_tracker, tools
from swarmgate.runtime.keys import registry
from swarmgate.runtime.quality import scoring
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.formats import later_scene, scene
from tests.support.provider import FakeProvider, Says, answer
from tests.support.running import Running
from tests.support.valkey import valkey

CENTURY_SECONDS = 100 * 365 * 86_400


async def opens_a_session(request, seen):
    return web.json_response(mcp.result(1, {}), headers={mcp.SESSION_HEADER: scene.SESSION})


async def make_calls(gateway, provider):
    node, ours = gateway.node, {"key": scene.KEY, "agent": "reviewer"}
    provider.usually = answer(Says(input=1000, output=200, signature=scene.SIGNATURE))
    for task in ("spent", "spent", "spent", "review"):
        await gateway.messages({"model": "big", "messages": scene.OPENING}, task=task, priority="trivial", **ours)
    await gateway.messages({"model": "drained"}, **ours)
    provider.usually = opens_a_session
    await gateway.post("/tools/kit", jsonrpc.request("initialize", {}), **ours)
    await gateway.post("/api/pressure/db", {"pressure": 0.9}, **ours)
    await gateway.request("DELETE", "/api/tasks/cancelled", {"x-swarmgate-key": scene.KEY})
    for name, about in (("reader", "Answers questions about documents"), ("customs", "Knows about border trade")):
        profile = Profile("http://127.0.0.1:9/", skills=[Skill(name, description=about)])
        node.mesh.registry.put(Listing(name, "ci", profile.endpoint, profile, 2, ttl_seconds=CENTURY_SECONDS))
    await gateway.post("/api/route/feedback", {"intent": scene.TAUGHT, "agent": "reader"}, **ours)
    await asyncio.sleep(1)


def make_things_last():
    budget.TASK_POT_SECONDS = router.FEEDBACK_TTL_SECONDS = task_tracker.TASK_TTL_SECONDS = CENTURY_SECONDS
    tools.REPORT_TTL_SECONDS = catalog.GATE_IDLE_SECONDS = reused_ids.TTL_SECONDS = CENTURY_SECONDS
    scoring.KEPT_SECONDS = registry._REVOCATION_KEPT_SECONDS = CENTURY_SECONDS


def keep_ledger(data_dir, fixture):
    with closing(sqlite3.connect(data_dir / FILE_NAME)) as ledger:
        ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(data_dir / FILE_NAME, fixture)


async def record(folder):
    make_things_last()
    folder.mkdir()
    with valkey() as store, TemporaryDirectory() as temporary:
        first, second = Path(temporary, "first"), Path(temporary, "second")
        async with FakeProvider() as provider:
            async with AsyncExitStack() as stack:
                settings = scene.settings(provider.url, steps={"trivial": [{"model": "small", "max_tokens": 50}]})
                gateway = await Running.start(stack, settings | {"store": store.url, "data_dir": str(first)})
                await make_calls(gateway, provider)
            async with AsyncExitStack() as stack:
                settings = later_scene.settings(provider.url)
                gateway = await Running.start(stack, settings | {"store": store.url, "data_dir": str(second)})
                await later_scene.make_calls(gateway, provider)
        later_scene.fill_ledger(second / FILE_NAME, first / FILE_NAME)
        commands = ",\n".join(map(json.dumps, scene.dump(store.url)))
        (folder / "store.json").write_text(f"[\n{commands}\n]\n")
        keep_ledger(first, folder / FILE_NAME)
        keep_ledger(second, folder / later_scene.FILE_NAME)


if __name__ == "__main__":
    asyncio.run(record(Path(__file__).with_name(sys.argv[1])))
