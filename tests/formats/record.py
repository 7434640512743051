"""Writes the fixtures of a new format version: `python -m tests.formats.record VERSION`.

Run it at the release, and set `UNRELEASED_LEDGER_FORMAT` in `test_formats.py` to None.
Whatever would expire is made to last for a century, so that later versions still have it to read.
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
from swarmgate.mesh.tasks.ownership import Ownership, address_of
from swarmgate.mesh.tasks.task_records import TaskRecords
from swarmgate.runtime import catalog, task_tracker, tools
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.formats import scene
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
        agent = node.mesh.registry.put(Listing(name, "ci", profile.endpoint, profile, 2, ttl_seconds=CENTURY_SECONDS))
    await gateway.post("/api/route/feedback", {"intent": scene.TAUGHT, "agent": "reader"}, **ours)
    records, ownership = TaskRecords(node.store, node.scheduler.clock), Ownership(node.store)
    task = records.new("ci", "context")
    task.listing, task.agents_id, task.agents_context_id = address_of(agent.listing), scene.TASK_ID, "context"
    records.decide(task, "input-required")
    ownership.claim_task(task.listing, task)
    ownership.claim_context(task.listing, task, None)
    await asyncio.sleep(1)


async def record(folder):
    budget.TASK_POT_SECONDS = router.FEEDBACK_TTL_SECONDS = task_tracker.TASK_TTL_SECONDS = CENTURY_SECONDS
    tools.REPORT_TTL_SECONDS = catalog.GATE_IDLE_SECONDS = CENTURY_SECONDS
    folder.mkdir()
    with valkey() as store, TemporaryDirectory() as data_dir:
        async with AsyncExitStack() as stack:
            provider = await stack.enter_async_context(FakeProvider())
            settings = scene.settings(provider.url, steps={"trivial": [{"model": "small", "max_tokens": 50}]})
            await make_calls(
                await Running.start(stack, settings | {"store": store.url, "data_dir": data_dir}), provider
            )
            commands = ",\n".join(map(json.dumps, scene.dump(store.url)))
        (folder / "store.json").write_text(f"[\n{commands}\n]\n")
        with closing(sqlite3.connect(Path(data_dir, FILE_NAME))) as ledger:
            ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copy(Path(data_dir, FILE_NAME), folder)


if __name__ == "__main__":
    asyncio.run(record(Path(__file__).with_name(sys.argv[1])))
