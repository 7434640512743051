"""A node of each release, on one store."""

import asyncio

from benchmarks.upgrade import scene
from benchmarks.upgrade.restart import FLUSHED_SECONDS, TASK_NOT_FOUND
from benchmarks.upgrade.scene import CALLS_A_DAY, KEY, Scene, answered, send, state_after, state_of
from benchmarks.upgrade.trial import NEW, OLD, stop
from tests.support.running import HI, ours

POOLS_RPM = 2


async def together(trial):
    world = await Scene().start(trial.stack)
    settings = world.settings(store=trial.new_store())
    pooled = {"a": {"pool": "both", "limits": {"rpm": POOLS_RPM}}, "b": {"pool": "both"}}
    settings["providers"]["own-keys"] = {"api": "anthropic", "base_url": world.provider.url, "models": pooled}
    old_data = {"data_dir": str(trial.folder / "data")}
    old, new = await trial.node(OLD, settings | old_data), await trial.node(NEW, settings)
    print("An old and a new node")
    await trial.check_soon("They count each other", lambda: scene.count_of_nodes(old), 2)
    trial.check("They share a budget", await answered([old, new], 20, agent="counted"), CALLS_A_DAY)
    trial.check("They share a task's budget", await answered([new, old], 6, task="shared"), 3)
    pooled_calls = [await _call_pool(node, model) for node, model in [(old, "a"), (new, "b")] * POOLS_RPM]
    trial.check("They share a pool's quota for a caller's own key", pooled_calls.count(200), POOLS_RPM)
    await answered([old, new], 2, agent="paying-1")
    for name, one, other in (("old", old, new), ("new", new, old)):
        print(f"What begins at the {name} node, at the other")
        await _check_crossing(trial, name, one, other)

    print("The mesh")
    await world.register(old)
    await scene.teach(old)
    await trial.check_soon("The old node's feedback applies", lambda: scene.best_for_what_was_taught(new), "reader")
    asking = await send(old, "ask")
    trial.check("The old node's task goes on", state_of(await send(new, "more", taskId=asking["id"])), "COMPLETED")
    trial.check("The old node still reads it", await state_after(old, "GetTask", asking), "COMPLETED")
    asking = await send(new, "ask")
    trial.check("The old node lacks the new one's task", await state_after(old, "GetTask", asking), TASK_NOT_FOUND)
    refused = await new.post("/api/keys", {"name": "made"}, key=KEY)
    trial.check("No key is made at run time", "earlier release" in refused.body.decode())

    print("The old node is upgraded")
    await asyncio.sleep(FLUSHED_SECONDS)
    await stop(old)
    upgraded = await trial.node(NEW, settings | old_data)
    await asyncio.sleep(4)  # It counts its ledger's calls several times.
    # These go to one node. The provider reports far more tokens than were reserved, which another node hears late.
    untouched = await answered([upgraded], 8, agent="paying-2")
    trial.check("Spend is counted once", await answered([upgraded], 8, agent="paying-1"), untouched - 2)
    trial.check("It reads the other's task", await state_after(upgraded, "GetTask", asking), "INPUT_REQUIRED")


async def _call_pool(node, model):
    headers = ours(key=KEY, priority="critical", max_wait=0.5) | {"x-api-key": "the-callers-own"}
    body = {"model": model, "max_tokens": 10, "messages": HI}
    return (await node.request("POST", "/own-keys/v1/messages", headers, json=body)).status


async def _check_crossing(trial, name, one, other):
    held = (await scene.lease(one)).json
    trial.check("A slot is taken", (await scene.lease(other, max_wait=0.3))["reason"], "waited-too-long")
    await other.post(f"/api/leases/{held['id']}/settle", key=KEY)
    following = await scene.lease(other, max_wait=3)
    trial.check("A lease is settled", following.status, 200)

    outcome = "cancelled" if name == "new" else "ok"  # Only the new release knows the first.
    await one.post(f"/api/leases/{following.json['id']}/settle", {"outcome": outcome}, key=KEY)
    last = await scene.lease(other, max_wait=3)
    trial.check(f"A lease is settled the other way, as {outcome}", last.status, 200)
    await other.post(f"/api/leases/{last.json['id']}/settle", key=KEY)

    await one.messages(key=KEY, task=f"{name}-trivial", priority="trivial", agent=f"seen-at-{name}")
    await one.request("DELETE", f"/api/tasks/{name}-cancelled", ours(key=KEY))
    await scene.put_agent(one, f"of-{name}", url="http://127.0.0.1:9", skills=[{"id": "cooking"}])

    async def header(header, task):
        return (await other.messages(key=KEY, task=task))[header]

    async def is_registered():
        return f"of-{name}" in await scene.agents_of(other)

    async def is_on_dashboard():
        return f"seen-at-{name}" in (await other.get("/_dashboard", key=KEY)).body.decode()

    await trial.check_soon("An agent is registered", is_registered)
    trial.check("A task has its priority", await header("priority", f"{name}-trivial/a"), "trivial")
    trial.check("A task is cancelled", await header("reason", f"{name}-cancelled/a"), "cancelled")
    await trial.check_soon("A call is on the dashboard", is_on_dashboard)
