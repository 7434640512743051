"""Tasks are found, listed and cancelled from a node other than the one that took them."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import redis
from a2a import types

from swarmgate.mesh import dispatcher
from swarmgate.mesh.tasks import cancellations, task_list, task_records
from tests.mesh.plain_agent import AT_ONCE, KEYS, CountingAgent, PlainCaller, remark_of, state_of, text_of
from tests.support.agents import RealAgent, mesh_client, message, register, rpc_result, send
from tests.support.provider import replying
from tests.support.running import Running, ours, until
from tests.support.valkey import valkey

STATE = types.TaskState
ANN = ours(key="ann")


class Stoppable(RealAgent):
    cancelled = 0

    async def cancel(self, context, queue):
        self.cancelled += 1
        await super().cancel(context, queue)


@pytest.fixture(autouse=True)
def announce_soon(monkeypatch):
    monkeypatch.setattr(dispatcher, "ANNOUNCE_SECONDS", 0.05)


@pytest.fixture
def store(stack):
    return stack.enter_context(valkey()).url


@pytest.fixture
def node(start, store, tmp_path_factory):
    return lambda: start(keys=KEYS, store=store, data_dir=str(tmp_path_factory.mktemp("node")))


@pytest.fixture
async def here(node):
    return await node()


@pytest.fixture
async def there(node):
    return PlainCaller(await node())


async def joined(stack, gateway, agent):
    await register(gateway, agent.name, ANN, url=(await agent.start(stack)).url, concurrency=1)
    return agent


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_blocking_sends_are_found_and_cancelled_while_they_wait_or_run(stack, here, there, version):
    agent = await joined(stack, here, Stoppable("a", version=version))
    client = await mesh_client(stack, here, version=version, headers=ANN)
    runs = here.later(send(client, "slow"))
    await until(lambda: agent.seen)
    running = await there.one_in("WORKING")
    waits = here.later(send(client, "never"))
    waiting = await there.one_in("SUBMITTED")
    assert state_of(await there.get(waiting)) == "SUBMITTED"
    for task, call in ((waiting, waits), (running, runs)):
        assert state_of(await there.cancel(task)) == "CANCELED"
        assert ((await call).id, (await call).status.state) == (task["id"], STATE.TASK_STATE_CANCELED)
        assert state_of(await there.get(task)) == "CANCELED"
        assert await there.code_of("CancelTask", task) == -32002
    await until(lambda: agent.cancelled and not here.running)
    assert len(agent.seen) == 1


@pytest.mark.parametrize("instead_of_card", [{}, {"skills": [{"id": "echo"}]}])
async def test_an_agent_that_is_not_known_to_stream_is_told_of_a_cancellation_too(stack, here, there, instead_of_card):
    agent = await Stoppable("a").start(stack)
    agent.card.capabilities.streaming = False
    await register(here, "a", ANN, url=agent.url, **instead_of_card)
    call = here.later(PlainCaller(here).send("slow"))
    await until(lambda: agent.seen)
    assert state_of(await there.cancel(await there.one_in("WORKING"))) == "CANCELED"
    assert state_of(await call) == "CANCELED"
    await until(lambda: agent.cancelled)


@pytest.mark.parametrize(("text", "configuration"), [("hold", None), ("slow", AT_ONCE)])
async def test_an_agent_that_hangs_does_not_keep_the_slot(stack, here, there, monkeypatch, text, configuration):
    monkeypatch.setattr(cancellations, "AGENT_SECONDS", 0.05)
    monkeypatch.setattr(cancellations, "LOOK_SECONDS", 0.05)
    agent = await CountingAgent().join(stack, here)
    call = here.later(PlainCaller(here).send(text, configuration))
    task = await (call if configuration else there.one_in("WORKING"))
    agent.hangs_on = ("GetTask", "CancelTask")
    assert state_of(await there.cancel(task)) == "CANCELED"
    await until(lambda: not here.running)
    assert (await here.record()).outcome == "cancelled"
    assert state_of(await there.get(task)) == "CANCELED"


async def test_a_follow_up_that_waits_is_cancelled_with_its_task(stack, here, there):
    agent, caller = await CountingAgent().join(stack, here), PlainCaller(here)
    asking = await caller.send("ask")
    await caller.send("slow", AT_ONCE)
    follow_up = here.later(caller.send("more", taskId=asking["id"]))
    await until(lambda: here.waiting)
    await there.cancel(asking)
    assert state_of(await follow_up) == "CANCELED"
    assert len(agent.messages) == 2


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_task_that_waits_gets_its_id_and_runs_later(stack, here, there, version):
    agent = await joined(stack, here, RealAgent("a"))
    polling = await mesh_client(stack, here, version=version, polling=True, headers=ANN)
    streaming = await mesh_client(stack, here, version=version, streaming=True, headers=ANN)
    watching = await mesh_client(stack, there.gateway, version=version, streaming=True, headers=ANN)
    await send(polling, "slow")
    later, dropped = await send(polling, "later"), await send(polling, "dropped")
    streams = [
        streaming.send_message(message("streamed")),
        watching.subscribe(types.SubscribeToTaskRequest(id=later.id)),
    ]
    for events in streams:
        assert (await anext(events)).task.status.state == STATE.TASK_STATE_SUBMITTED
    await there.cancel({"id": dropped.id})
    agent.go_on.set()
    for events, text in zip(streams, ("a: streamed", "a: later"), strict=True):
        rest = [event async for event in events]
        assert not any(event.HasField("task") for event in rest)
        artifacts = [event.artifact_update.artifact for event in rest if event.HasField("artifact_update")]
        assert [artifact.parts[0].text for artifact in artifacts] == [text]
        assert rest[-1].status_update.status.state == STATE.TASK_STATE_COMPLETED
    done = await there.get({"id": later.id})
    assert (text_of(done), done["contextId"]) == ("a: later", later.context_id)
    assert len(agent.seen) == 3


async def test_a_task_that_is_refused_after_it_got_its_id_says_so(stack, here, there):
    await CountingAgent().join(stack, here)
    await PlainCaller(here).send("slow", AT_ONCE)
    task = await PlainCaller(here, max_wait=0.5).send("hi", AT_ONCE)
    client = await mesh_client(stack, here, streaming=True, headers=ours(key="ann", max_wait=0.5))
    last = [event async for event in client.send_message(message("hi"))][-1].status_update
    assert last.status.state == STATE.TASK_STATE_REJECTED
    assert last.metadata["swarmgate"]["reason"] == "waited-too-long"
    await there.one_in("REJECTED")
    assert "as long as it may" in remark_of(await there.get(task))
    assert (await PlainCaller(here, max_wait=0).try_send("hi", AT_ONCE))["error"]["code"] == 429


async def test_a_late_bare_message_ends_its_task_and_is_not_stored(stack, store, here, there):
    agent, caller = await CountingAgent().join(stack, here), PlainCaller(here)
    here.later(caller.send("hold"))
    await until(lambda: agent.messages)
    task = await caller.send("my-question", AT_ONCE)
    answer = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "my-answer"}]}
    agent.server.usually = replying(rpc_result({"message": answer}))
    agent.go_on.set()
    await here.record(2)
    assert remark_of(await caller.get(task)) == "my-answer"
    assert "answered with a message" in remark_of(await there.get(task))
    assert state_of(await there.get(task)) == "COMPLETED"
    with redis.Redis.from_url(store) as client:
        stored = b"".join(client.mget(client.keys("*note:mesh-*")))
    assert task["id"].encode() in stored
    assert b"my-answer" not in stored
    assert b"my-question" not in stored


async def test_a_caller_may_ask_that_hanging_up_cancels(stack, here, there):
    agent = await joined(stack, here, Stoppable("a"))
    call = here.later(PlainCaller(here, on_hang_up="cancel").send("slow"))
    await until(lambda: agent.seen)
    call.cancel()
    await there.one_in("CANCELED")
    await until(lambda: agent.cancelled and not here.running)


async def test_a_node_that_starts_later_lists_with_every_parameter(stack, here, node):
    await joined(stack, here, RealAgent("a"))
    caller, tasks = PlainCaller(here), []
    for text in ("one", "ask", "three", "fail", "five"):
        tasks.insert(0, await caller.send(text, contextId="odd" if len(tasks) % 2 else "even"))
        await asyncio.sleep(0.002)
    await PlainCaller(here, "bob").send("his")
    late = PlainCaller(await node())

    async def listed(**params):
        return [[task["id"] for task in tasks].index(task["id"]) for task in (await late.list(**params))["tasks"]]

    assert await listed() == [0, 1, 2, 3, 4]
    assert await listed(contextId="odd") == [1, 3]
    assert await listed(status="TASK_STATE_INPUT_REQUIRED") == [3]
    assert await listed(statusTimestampAfter=tasks[2]["status"]["timestamp"]) == [0, 1, 2]
    page = await late.list(pageSize=3)
    assert (page["totalSize"], page["pageSize"]) == (5, 3)
    assert await listed(pageSize=3, pageToken=page["nextPageToken"]) == [3, 4]
    assert (await late.list(pageToken=page["nextPageToken"]))["nextPageToken"] == ""
    assert "artifacts" not in page["tasks"][0]
    assert (await late.list(includeArtifacts=True))["tasks"][0] == tasks[0]
    assert "history" not in (await late.list(historyLength=0))["tasks"][0]
    client = await mesh_client(stack, late.gateway, headers=ANN)
    assert (await client.list_tasks(types.ListTasksRequest())).total_size == 5


async def test_a_dead_agents_tasks_are_listed_and_do_not_stay_working(stack, here, there):
    agent, caller = await CountingAgent().join(stack, here), PlainCaller(here)
    done, running = await caller.send("hi"), await caller.send("slow", AT_ONCE)
    serve, agent.server.usually = agent.server.usually, replying({})
    assert (await there.one_in("FAILED"))["id"] == running["id"]
    assert "does not answer" in remark_of((await there.list(status="TASK_STATE_COMPLETED"))["tasks"][0])
    assert await there.code_of("GetTask", done) == -32006
    agent.server.usually = serve
    assert state_of(await there.get(running)) == "WORKING"


async def test_the_tasks_of_a_node_that_died_do_not_stay_active(stack, here, there, monkeypatch, tmp_path):
    monkeypatch.setattr(task_records, "NODE_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(task_records.TaskRecords, "release", lambda *_: None)  # It has no time for last words.
    async with AsyncExitStack() as life:
        doomed = await Running.start(life, here.settings | {"data_dir": str(tmp_path)})
        agent, caller = await CountingAgent().join(stack, doomed), PlainCaller(doomed)
        running, waiting = await caller.send("slow", AT_ONCE), await caller.send("hi", AT_ONCE)
    assert (await there.one_in("FAILED"))["id"] == waiting["id"]
    assert "never sent" in remark_of(await there.get(waiting))
    assert state_of(await there.get(running)) == "WORKING"
    agent.tasks["1"]["status"] = {"state": "TASK_STATE_COMPLETED"}
    assert (await there.one_in("COMPLETED"))["id"] == running["id"]


async def test_a_list_shows_only_the_state_of_tasks_that_are_too_large_or_too_slow(stack, here, there, monkeypatch):
    monkeypatch.setattr(task_list, "REPLY_BYTES_MAX", 3000)
    agent = await CountingAgent().join(stack, here)
    for _ in range(2):
        await PlainCaller(here).send("x" * 2000)
    assert sorted("history" in task for task in (await there.list())["tasks"]) == [False, True]
    monkeypatch.setattr(task_list, "ROUND_SECONDS", 0.05)
    agent.hangs_on = ("GetTask",)
    assert ["GetTask has it" in remark_of(task) for task in (await there.list())["tasks"]] == [True, True]
