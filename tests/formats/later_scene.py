"""The config and the calls that fill the tables and the notes which format 1 did not have."""

import asyncio
import time
from contextlib import closing

from aiohttp import web

from swarmgate.runtime import limit_recorder
from swarmgate.store.ledger import call_indexes, keys
from swarmgate.store.ledger.copying import copy_ledger
from swarmgate.store.ledger.database import open_ledger
from tests.formats.scene import KEY
from tests.support import ledger_calls
from tests.support.agents import register, rpc_result
from tests.support.provider import Says, answer
from tests.support.running import ours

FILE_NAME = "later.sqlite3"
TPM = 900_000
BULK_CALLS = call_indexes.BLOCK_CALLS
AGENTS_TASK_ID = "task-1"
OURS = {"key": KEY}


def settings(url):
    models = {"pooled": {"price": {"input": 2, "output": 10}}}
    return {
        "providers": {"openai": {"base_url": f"{url}/v1", "api_key": ["first", "second"], "models": models}},
        "teams": {"search": {"weight": 3}},
        "keys": [{"name": "ci", "key": KEY, "scopes": ["admin"], "team": "search"}],
        "budgets": [{"team": "search", "model": "pooled", "calls": 2, "per": "task", "warn_at": 0.5}],
    }


async def make_calls(gateway, provider):
    limits = {"x-ratelimit-limit-tokens": str(TPM), "x-ratelimit-remaining-tokens": str(TPM - 1200)}
    provider.usually = answer(Says(input=1000, output=200, signature="of-one-account"), headers=limits)
    for _ in range(2):
        await gateway.post("/openai/v1/responses", {"model": "pooled", "input": "hi"}, task="scored", **OURS)
    await gateway.post("/api/outcomes", {"task": "scored", "score": 0.75}, **OURS)
    for name in ("live", "revoked"):
        made = await gateway.post("/api/keys", {"name": name, "team": "search", "models": ["pooled"]}, **OURS)
        await gateway.get("/api/usage", key=made.json["key"])
    await gateway.request("DELETE", "/api/keys/revoked", ours(**OURS))
    await _send_two_tasks_that_get_one_id(gateway, provider)
    await asyncio.sleep(limit_recorder.LOOK_SECONDS + 1)


async def _send_two_tasks_that_get_one_id(gateway, provider):
    async def forgetful_agent(request, seen):
        if seen.method != "POST" or seen.json["method"] == "GetTask":
            return web.json_response({"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "No."}})
        task = {"id": AGENTS_TASK_ID, "contextId": "context-1", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}}
        return web.json_response(rpc_result({"task": task}))

    provider.usually = forgetful_agent
    await register(gateway, "forgetful", ours(**OURS), url=provider.url, skills=[{"id": "echo"}])
    for number in range(2):
        message = {"messageId": str(number), "role": "ROLE_USER", "parts": [{"text": "hi"}]}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        await gateway.request("POST", "/mesh", ours(capability="echo", **OURS) | {"a2a-version": "1.0"}, json=request)
    await gateway.request("DELETE", "/api/agents/forgetful", ours(**OURS))


def fill_ledger(path, other_path):
    """Adds what takes another ledger, another node, or many calls."""
    copy_ledger(other_path, path, lambda done, total: None)
    now = time.time()
    with closing(open_ledger(path, write=True)) as database:
        keys.add_probe(database, "probe", now)
        ledger_calls.write(database, [ledger_calls.call_at(now, agent="bulk") for _ in range(BULK_CALLS)])
        with database.transaction():
            call_indexes.catch_up(database)
        ledger_calls.prune(database, now)
