"""One release is stopped, and the other is started on its data."""

import asyncio
import json
import shutil

from benchmarks.upgrade import scene
from benchmarks.upgrade.scene import CALLS_A_DAY, KEY, OTHER_KEY, Scene, answered, send, state_after, state_of
from benchmarks.upgrade.trial import NEW, OLD, stop

FLUSHED_SECONDS = 1.5  # A ledger is written twice a second.
TASK_NOT_FOUND = -32001


async def restart(trial):
    world = await Scene().start(trial.stack)
    for has_store in (True, False):
        for is_killed in (False, True):
            print(
                f"The old node is {'killed' if is_killed else 'stopped'}, {'with' if has_store else 'without'} a store"
            )
            settings = world.settings(data_dir=str(trial.folder / f"data-{has_store}-{is_killed}"))
            if has_store:
                settings["store"] = trial.new_store()
            await _restart(trial, world, settings, is_killed)


async def _restart(trial, world, settings, is_killed):
    old = await trial.node(OLD, settings)
    await world.register(old)
    trial.check("Untaught, the mesh picks the other agent", await scene.best_for_what_was_taught(old), "customs")
    await _spend_and_teach(old)
    await old.request("DELETE", "/api/tasks/cancelled", {"x-swarmgate-key": KEY})
    asking, running = await send(old, "ask"), await send(old, "slow", wait=False)
    held = (await scene.lease(old)).json
    await asyncio.sleep(FLUSHED_SECONDS)
    if is_killed:
        old.process.kill()
    await stop(old)
    report = await _report(trial, OLD, settings)

    new = await trial.node(NEW, settings)
    trial.check("The report has the same figures", _within(await _report(trial, NEW, settings), report), report)
    if "store" in settings:
        await _check_store(trial, new, asking, running)
    else:
        await world.register(new)
    await _check_spend_and_feedback(trial, new)
    trial.check("The slot of an open lease comes back", (await scene.lease(new, max_wait=10)).status, 200)
    settled = await new.post(f"/api/leases/{held['id']}/settle", key=KEY)
    trial.check("Settling that lease is no server error", settled.status < 500)
    await stop(new)


async def _spend_and_teach(node):
    await answered([node], 4, agent="counted")
    await answered([node], 2, agent="paying-1")
    await answered([node], 2, task="review")
    await answered([node], 1, task="chore", priority="trivial")
    await scene.teach(node)


async def _check_spend_and_feedback(trial, node):
    trial.check("A day's calls go on", await answered([node], CALLS_A_DAY, agent="counted"), CALLS_A_DAY - 4)
    untouched = await answered([node], 8, agent="paying-2")
    trial.check("A month's dollars go on", await answered([node], 8, agent="paying-1"), untouched - 2)
    trial.check("A task's budget goes on", await answered([node], 3, task="review"), 1)
    trial.check("Feedback applies", await scene.best_for_what_was_taught(node), "reader")


async def _check_store(trial, node, asking, running):
    trial.check("Agents are still registered", await scene.agents_of(node), ["customs", "echo", "reader"])
    trial.check("A task keeps its priority", (await node.messages(key=KEY, task="chore/a"))["priority"], "trivial")
    trial.check("A cancelled task stays so", (await node.messages(key=KEY, task="cancelled/a"))["reason"], "cancelled")
    trial.check("An A2A task is read", await state_after(node, "GetTask", asking), "INPUT_REQUIRED")
    trial.check("It is hidden from other keys", await state_after(node, "GetTask", asking, OTHER_KEY), TASK_NOT_FOUND)
    finished = await send(node, "more", taskId=asking["id"], contextId=asking["contextId"])
    trial.check("It goes on under its id", (state_of(finished), finished.get("id")), ("COMPLETED", asking["id"]))
    following = await send(node, "again", contextId=asking["contextId"])
    trial.check("Its context goes on", following.get("contextId"), asking["contextId"])
    trial.check("A running A2A task is cancelled", await state_after(node, "CancelTask", running), "CANCELED")


async def _report(trial, release, settings):
    return json.loads(await trial.output_of(release, "-m", "swarmgate", "report", settings["data_dir"], "--json"))


def _within(lines, older_lines):
    """A newer report has more figures."""
    return [{name: line.get(name) for name in older_lines[0]} for line in lines]


async def going_back(trial):
    world = await Scene().start(trial.stack)
    data, copy = trial.folder / "data", trial.folder / "copy"
    settings = world.settings(data_dir=str(data), store=trial.new_store())
    old = await trial.node(OLD, settings)
    await world.register(old)
    await answered([old], 2, agent="counted")
    await stop(old)
    shutil.copytree(data, copy)
    new = await trial.node(NEW, settings)
    await answered([new], 3, agent="counted")
    await scene.teach(new)
    await scene.put_agent(new, "later", url="http://127.0.0.1:9", skills=[{"id": "later", "inputModes": ["image/*"]}])
    asking = await send(new, "ask")
    await stop(new)

    print("Going back, to the copy of the ledger and the same store")
    old = await trial.node(OLD, settings | {"data_dir": str(copy)})
    trial.check("The store has kept all spend", await answered([old], CALLS_A_DAY, agent="counted"), CALLS_A_DAY - 5)
    trial.check("Agents are still registered", await scene.agents_of(old), ["customs", "echo", "later", "reader"])
    trial.check("The mesh takes tasks", state_of(await send(old, "hello")), "COMPLETED")
    trial.check("The new release's A2A tasks are lost", await state_after(old, "GetTask", asking), TASK_NOT_FOUND)
    trial.check("Its feedback does not apply", await scene.best_for_what_was_taught(old), "customs")
    await stop(old)

    print("Going back, to the migrated ledger and no store")
    old = await trial.node(OLD, world.settings(data_dir=str(data)))
    trial.check("Calls go on, and budgets begin anew", await answered([old], 20, agent="counted"), CALLS_A_DAY)
    trial.check("The log says why", "from a newer Swarmgate" in old.log.read_text())
    await stop(old)
    new = await trial.node(NEW, world.settings(data_dir=str(data)))
    trial.check("The ledger is unharmed", await answered([new], CALLS_A_DAY, agent="counted"), CALLS_A_DAY - 5)
