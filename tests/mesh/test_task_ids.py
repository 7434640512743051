"""The mesh's own ids keep each key's tasks and contexts from all others."""

import json
from pathlib import Path

import pytest

from swarmgate.mesh.tasks.ownership import address_of
from swarmgate.mesh.tasks.task_ids import error_with_id, with_ids
from tests.formats import scene
from tests.mesh.plain_agent import AT_ONCE, KEYS, CountingAgent, PlainCaller, state_of, text_of
from tests.support.running import until


@pytest.fixture
async def gateway(start):
    return await start(keys=KEYS)


@pytest.fixture
async def agent(stack, gateway):
    return await CountingAgent().join(stack, gateway, concurrency=4)


@pytest.fixture
def ann(gateway):
    return PlainCaller(gateway, "ann")


@pytest.fixture
def bob(gateway):
    return PlainCaller(gateway, "bob")


async def test_two_agents_that_number_their_tasks_from_one_are_kept_apart(stack, gateway, agent, ann):
    other = await CountingAgent().join(stack, gateway, "other", skill="other")
    bob = PlainCaller(gateway, "bob", capability="other")
    hers, his = await ann.send("slow", AT_ONCE), await bob.send("ask")
    assert list(agent.tasks) == list(other.tasks) == ["1"]
    assert (text_of(await ann.get(hers)), text_of(await bob.get(his))) == ("slow", "ask")
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert await bob.code_of(method, hers) == -32001
        assert await bob.code_of(method, {"id": "1"}) == -32001
    for ids in ({"taskId": hers["id"]}, {"contextId": hers["contextId"]}, {"referenceTaskIds": [hers["id"]]}):
        assert (await bob.try_send("hi", **ids))["error"]["code"] == -32001
    assert [task["id"] for task in (await bob.list())["tasks"]] == [his["id"]]
    assert state_of(await bob.cancel(his)) == "CANCELED"
    assert state_of(agent.tasks["1"]) == "WORKING"


async def test_ids_are_rewritten_both_ways_but_never_in_metadata(agent, ann):
    first = await ann.send("hi")
    asking = await ann.send("ask", contextId=first["contextId"], referenceTaskIds=[first["id"]])
    done = await ann.send("more", taskId=asking["id"], contextId=asking["contextId"], metadata={"taskId": "2"})
    assert (agent.messages[1]["contextId"], agent.messages[1]["referenceTaskIds"]) == ("1", ["1"])
    assert (agent.messages[2]["contextId"], agent.messages[2]["taskId"]) == ("1", "2")
    assert (done["id"], done["contextId"]) == (asking["id"], first["contextId"])
    assert {(each["taskId"], each["contextId"]) for each in done["history"]} == {(done["id"], done["contextId"])}
    assert done["history"][0]["referenceTaskIds"] == [first["id"]]
    assert done["history"][1]["metadata"] == {"taskId": "2"}


async def test_a_reference_cannot_name_an_agents_own_id(agent, ann, bob):
    await ann.send("secret")
    his = await bob.send("hi", referenceTaskIds=["1"])
    assert agent.messages[1]["referenceTaskIds"] != ["1"]
    assert his["history"][0]["referenceTaskIds"] == ["1"]


async def test_two_keys_that_choose_one_context_each_have_their_own(agent, ann, bob):
    await ann.send("hi")
    tasks = [await caller.send("hi", contextId="1") for caller in (ann, bob, ann, bob)]
    assert {task["contextId"] for task in tasks} == {"1"}
    hers, his, hers_again, his_again = (message["contextId"] for message in agent.messages[1:])
    assert (hers, his) == (hers_again, his_again)
    assert len({hers, his, "1"}) == 3


async def test_without_keys_an_agent_sees_the_context_that_its_caller_chose(start, stack):
    gateway = await start()
    agent = await CountingAgent().join(stack, gateway)
    await PlainCaller(gateway).send("hi", contextId="thread-7")
    assert agent.messages[0]["contextId"] == "thread-7"


async def test_an_old_id_does_not_reach_the_task_that_got_its_number_after_a_restart(agent, ann, bob):
    hers = await ann.send("ask")
    agent.restart()
    await bob.send("ask", messageId=hers["history"][0]["messageId"])
    assert (await ann.try_send("more", taskId=hers["id"]))["error"]["code"] == -32001
    lost = await ann.get(hers)
    assert state_of(lost) == "FAILED"
    assert "history" not in lost
    assert await ann.code_of("CancelTask", hers) == -32002
    await ann.send("hi", contextId=hers["contextId"], referenceTaskIds=[hers["id"]])
    assert agent.messages[-1]["contextId"] != "1"
    assert agent.messages[-1]["referenceTaskIds"] != ["1"]
    assert state_of(agent.tasks["1"]) == "INPUT_REQUIRED"


async def test_nor_does_it_before_the_agent_has_said_that_number(gateway, agent, ann, bob):
    hers = await ann.send("hi")
    agent.restart()
    gateway.later(bob.send("hold"))
    await until(lambda: agent.tasks)
    assert "artifacts" not in await ann.get(hers)


async def test_a_finished_task_gives_the_specified_errors_whatever_its_agent_would_do(agent, ann):
    done = await ann.send("hi")
    assert await ann.code_of("CancelTask", done) == -32002
    assert await ann.code_of("SubscribeToTask", done) == -32004
    assert (await ann.try_send("more", taskId=done["id"]))["error"]["code"] == -32004
    assert len(agent.calls) == 1


async def test_a_message_with_another_context_than_its_tasks_is_refused(agent, ann):
    asking = await ann.send("ask")
    assert (await ann.try_send("more", taskId=asking["id"], contextId="other"))["error"]["code"] == -32602
    assert "at most 500" in (await ann.try_send("hi", contextId="x" * 501))["error"]["message"]
    assert len(agent.messages) == 1


async def test_of_two_follow_ups_that_wait_the_second_is_not_sent_to_a_finished_task(stack, gateway, ann):
    agent = await CountingAgent().join(stack, gateway)
    asking = await ann.send("ask")
    gateway.later(ann.send("hold"))
    await until(lambda: len(agent.messages) == 2)
    both = [gateway.later(ann.try_send("more", taskId=asking["id"])) for _ in range(2)]
    await until(lambda: gateway.waiting == 2)
    agent.go_on.set()
    assert sorted([(await each).get("error", {}).get("code", 0) for each in both]) == [-32004, 0]
    assert len(agent.messages) == 3


async def test_ids_of_the_first_release_work_unchanged_until_their_agent_reuses_them(gateway, agent, ann, bob):
    """The notes are those of the release's own store, with this test's key and agent in them."""
    listing = address_of(gateway.node.mesh.registry.get("counting").listing)
    released = json.loads((Path(scene.__file__).parent / "1/store.json").read_text())
    for _, name, value in (command for command in released if ":note:a2a-" in command[1]):
        entry = json.loads(value)[1] | {"name": listing.name, "url": listing.url}
        entry["profile"]["endpoint"] = listing.profile.endpoint
        gateway.node.store.put(name.partition(":note:")[2], json.dumps(["ann", entry]).encode(), 60)
    old = {"id": scene.TASK_ID, "contextId": "context", "status": {"state": "TASK_STATE_INPUT_REQUIRED"}, "history": []}
    agent.tasks[scene.TASK_ID] = old
    assert await ann.get(old) == old
    assert await bob.code_of("GetTask", old) == -32001
    assert await ann.send("ask", taskId=old["id"], contextId="context") == old
    assert (await ann.send("hi", contextId="context", referenceTaskIds=[old["id"]]))["contextId"] == "context"
    assert (agent.messages[-1]["contextId"], agent.messages[-1]["referenceTaskIds"]) == ("context", [old["id"]])
    await bob.send("hi", contextId="context")
    assert agent.messages[-1]["contextId"] != "context"
    assert await ann.cancel(old) == old
    assert state_of(old) == "CANCELED"
    agent.restart()
    agent.next_id = scene.TASK_ID
    await bob.send("hi")
    assert await ann.code_of("GetTask", old) == -32001


def test_an_update_of_the_older_version_keeps_its_shape():
    message = {"kind": "message", "taskId": "7", "contextId": "8", "parts": [{"data": {"taskId": "7"}}]}
    update = {"kind": "status-update", "taskId": "7", "contextId": "8", "status": {"message": message}}
    ours = {"taskId": "T", "contextId": "C"}
    assert with_ids(update, "T", "C", {"7": "T"}) == update | ours | {"status": {"message": message | ours}}


@pytest.mark.parametrize(
    ("agents_id", "said", "passed_on"),
    [
        ("1", "Task 1 is busy. Retry in 1 s.", "Task T is busy. Retry in 1 s."),
        ("1", "task_id='1', not task 12", "task_id='T', not task 12"),
        ("4fe0-77aa-01", "Nothing is known of 4fe0-77aa-01.", "Nothing is known of T."),
    ],
)
def test_an_error_names_the_meshs_id(agents_id, said, passed_on):
    error = {"code": 1, "message": said, "data": [{"metadata": {"taskId": agents_id}}]}
    expected = {"code": 1, "message": passed_on, "data": [{"metadata": {"taskId": "T"}}]}
    assert error_with_id(error, "task", agents_id, "T") == expected
