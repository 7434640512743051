"""An agent that keeps no history gives an unfinished task's id to another key's blocking send."""

import pytest

from tests.mesh.plain_agent import AT_ONCE, KEYS, CountingAgent, PlainCaller, state_of, text_of
from tests.support.running import until


class Forgetful(CountingAgent):
    """Shows no history, and is still at work while it holds a reply back."""

    async def _work(self, message):
        number, text = self.next_id or str(len(self.tasks) + 1), message["parts"][0]["text"]
        status = {"state": "TASK_STATE_INPUT_REQUIRED" if text == "ask" else "TASK_STATE_WORKING"}
        artifacts = [{"artifactId": "1", "parts": [{"text": text}]}]
        task = self.tasks[number] = {"id": number, "contextId": number, "status": status, "artifacts": artifacts}
        if text == "hold":
            await self.go_on.wait()
            task["status"] = {"state": "TASK_STATE_COMPLETED"}
        return task


@pytest.fixture
async def gateway(start):
    return await start(keys=KEYS)


@pytest.fixture
async def agent(stack, gateway):
    return await Forgetful().join(stack, gateway, concurrency=8)


@pytest.fixture
def ann(gateway):
    return PlainCaller(gateway, "ann")


async def held_for_bob(gateway, agent):
    before = len(agent.messages)
    sending = gateway.later(PlainCaller(gateway, "bob").send("hold"))
    await until(lambda: len(agent.messages) > before)
    return sending


async def assert_out_of_reach(agent, ann, hers):
    assert "artifacts" not in await ann.get(hers)
    await ann.rpc("CancelTask", id=hers["id"])
    assert not agent.params_of("CancelTask")


@pytest.mark.parametrize("text", ["slow", "ask"])
async def test_no_task_from_before_a_restart_reaches_the_one_that_has_its_number(gateway, agent, ann, text):
    hers = [await ann.send(text, AT_ONCE) for _ in range(2)]
    agent.restart()
    his = [await held_for_bob(gateway, agent) for _ in range(2)]
    for task in hers:
        await assert_out_of_reach(agent, ann, task)
    agent.go_on.set()
    assert [state_of(await each) for each in his] == ["COMPLETED"] * 2


@pytest.mark.parametrize(("fixed_id", "tasks_before"), [("task", 0), ("1", 1)])
async def test_nor_does_one_at_an_agent_with_a_single_id(gateway, agent, ann, fixed_id, tasks_before):
    agent.next_id = fixed_id
    for _ in range(tasks_before + 1):
        hers = await ann.send("ask")
    assert text_of(await ann.get(hers)) == "ask"
    await held_for_bob(gateway, agent)
    await assert_out_of_reach(agent, ann, hers)


async def test_an_id_that_only_looked_fixed_is_reached_again(gateway, agent, ann):
    agent.next_id = "otter"
    hers = await ann.send("ask")
    agent.next_id = "badger"
    await PlainCaller(gateway, "bob").send("ask")
    assert text_of(await ann.get(hers)) == "ask"


async def test_an_agent_that_counts_on_is_reached_while_other_sends_are_open(gateway, agent, ann):
    hers = await ann.send("slow", AT_ONCE)
    await held_for_bob(gateway, agent)
    assert text_of(await ann.get(hers)) == "slow"
    await ann.cancel(hers)
    assert [state_of(task) for task in agent.tasks.values()] == ["CANCELED", "WORKING"]


async def test_an_agent_with_random_ids_is_asked_nothing_before_a_send(gateway, agent, ann):
    for agent.next_id in ("0b0f6a52-7f1c-4c0e-9d57-3f6f3a1d2c11", "9d573f6f3a1d2c110b0f6a527f1c4c0e", "3"):
        await ann.send("ask")
    assert not agent.params_of("GetTask")
