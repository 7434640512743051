import asyncio

import pytest

import swarmgate
from swarmgate.core.quality.outcomes import Group
from tests.support.running import HI


async def lease(**options):
    async with swarmgate.lease("bedrock/big", input_tokens=10, **options):
        pass


async def test_a_difficulty_comes_from_the_lease_or_else_from_the_nearest_task(gates):
    async with swarmgate.task(difficulty="hard"):
        await lease()
        await lease(difficulty="normal")
        async with swarmgate.task():
            await lease()
        async with swarmgate.task(difficulty="easy"):
            await lease()
    await lease()
    assert [record.difficulty for record in gates.records] == ["hard", "normal", "hard", "easy", "normal"]


async def test_a_tasks_difficulty_goes_with_an_sdks_call(start):
    gateway = await start()
    swarmgate.connect(gateway.url)
    async with swarmgate.task(difficulty="easy"):
        await gateway.openai().chat.completions.create(model="m", messages=HI)
    assert (await gateway.record()).difficulty == "easy"


def test_a_wrong_difficulty_is_named():
    with pytest.raises(ValueError, match="use easy, normal or hard"):
        swarmgate.task(difficulty="tricky")
    with pytest.raises(swarmgate.SwarmgateError, match="use easy, normal or hard"):
        swarmgate.lease("bedrock/big", input_tokens=10, difficulty="tricky")


async def test_a_task_is_scored_after_its_block(gates):
    async with swarmgate.task("révision", agent="reviewer") as task:
        await lease()
    await asyncio.to_thread(task.score, False)
    await asyncio.to_thread(task.score, 0.75)
    outcomes = gates.node.models.losses.outcomes_of(Group("", "reviewer", "bedrock/big", "standard", "normal"))
    assert [outcome.score for outcome in outcomes] == [0.75]


@pytest.mark.parametrize(("score", "cause"), [(80, "from 0"), (float("nan"), "from 0"), (1, "no call in a task")])
async def test_a_mistaken_score_gets_its_cause(gates, score, cause):
    with pytest.raises(swarmgate.SwarmgateError, match=cause):
        await asyncio.to_thread(swarmgate.task("unused").score, score)
