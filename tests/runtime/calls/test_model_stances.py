"""Who is stepped: by difficulty, by learned loss, and by the random control."""

import asyncio
import random
import re
from statistics import fmean

import pytest

from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.telemetry.stories import story_of
from tests.support.virtual import CRITICAL, STANDARD, bench, in_virtual_time, now

TO_SMALL = {"when": {"queue_length": 4}, "model": "small"}


def big(step=TO_SMALL, **more):
    return {"limits": {"concurrency": 12}, "steps": {"standard": [step]}, **more}


async def crowd(gates, calls, labels, score=None, seed=0):
    """32 callers. `labels(rng)` describes a call, and `score(record)` judges it."""
    rng = random.Random(seed)
    left = iter(range(calls))
    records = []

    async def caller():
        for _ in left:
            await asyncio.sleep(rng.uniform(0, 0.5))
            record = await gates.call(node=rng.randrange(len(gates.nodes)), **labels(rng))
            records.append(record)
            if score:
                await rng.choice(gates.nodes).scoring.score("", ScoreRequest(score(record), call=record.id))

    await asyncio.gather(*(caller() for _ in range(32)))
    return records


def stepped_share(records, **labels):
    chosen = [each for each in records if all(getattr(each.caller, name) == value for name, value in labels.items())]
    return fmean(bool(record.step) for record in chosen)


def stories(records):
    return "\n".join(line for record in records for line in story_of(record))


def two_agents(rng):
    return {"agent": rng.choice(["copes", "suffers"])}


def suffers_when_stepped(record):
    return 0.4 if record.step and record.caller.agent == "suffers" else 0.9


@pytest.mark.parametrize("when", [{"queue_length": 4}, {"pressure": 0.5}, {"utilization": 0.8}])
@in_virtual_time
async def test_easy_calls_step_before_hard_ones_and_as_much_load_is_shed(when):
    model = big({"when": when, "model": "small"}, pressure={"max_queue_depth": 8})
    async with bench(model) as gates:
        alike = await crowd(gates, 1_200, lambda rng: {})
    async with bench(model) as gates:
        mixed = await crowd(gates, 1_200, lambda rng: {"difficulty": rng.choice(["easy", "easy", "hard"])})
    assert stepped_share(mixed, difficulty="hard") <= stepped_share(mixed, difficulty="easy") / 3
    assert stepped_share(mixed) == pytest.approx(stepped_share(alike), abs=0.08)
    assert "but its difficulty is hard, so others step before it." in stories(mixed)
    # A step by utilization keeps a queue from forming, and no call steps early without one.
    assert "its difficulty is easy, so it steps early" in stories(mixed) or "utilization" in when
    assert "difficulty" not in stories(alike)


@in_virtual_time
async def test_an_easy_call_is_not_stepped_by_a_load_that_never_reaches_the_step():
    async with bench(big({"when": {"queue_length": 21}, "model": "small"})) as gates:
        records = await crowd(gates, 400, lambda rng: {"difficulty": rng.choice(["easy", "hard"])})
    assert stepped_share(records) == 0


@in_virtual_time
async def test_a_rule_gives_a_difficulty_apart_from_a_priority_and_the_calls_own_word_comes_first():
    rules = [{"agent": "pro*", "difficulty": "hard"}, {"priority": "trivial", "difficulty": "easy"}]
    async with bench(rules=rules) as gates:
        prover = await gates.call(None, agent="prover")
        other = await gates.call(None, agent="linter")
        declared = await gates.call(None, agent="prover", difficulty="normal")
    assert (prover.difficulty, str(prover.priority)) == ("hard", "trivial")
    assert other.difficulty == "easy"
    assert declared.difficulty == "normal"


@in_virtual_time
async def test_a_stepped_conversation_keeps_its_step_until_a_turn_is_harder():
    async with bench(big({"when": {"utilization": 0.05}, "model": "small"})) as gates:
        running = gates.later()
        await asyncio.sleep(0.1)
        turns = [await gates.call(conversation="talk", turn=0)]
        await running
        for turn, difficulty in enumerate(["easy", "easy", "hard"], 1):
            turns.append(await gates.call(conversation="talk", turn=turn, difficulty=difficulty))
    assert [record.served_by for record in turns] == ["sim/small"] * 3 + ["sim/big"]


@pytest.mark.parametrize("nodes", [1, 3])
@in_virtual_time
async def test_the_agent_that_loses_least_steps_first(nodes):
    async with bench(big(), nodes=nodes) as gates:
        await crowd(gates, 400, two_agents, suffers_when_stepped)
        records = await crowd(gates, 1_000, two_agents, suffers_when_stepped, seed=1)
    assert stepped_share(records, agent="suffers") < stepped_share(records, agent="copes") / 3
    assert re.search(r"but its learned loss is 0\.(4.|50), so others step before it", stories(records))


@in_virtual_time
async def test_an_agent_past_max_loss_waits_and_is_tried_again_when_the_model_has_become_better():
    def alone(rng):
        return {"agent": "suffers"}

    async with bench(big(quality={"max_loss": 0.05})) as gates:
        await crowd(gates, 200, alone, suffers_when_stepped)
        barred = await crowd(gates, 300, alone, suffers_when_stepped)
        await crowd(gates, 1_200, alone, lambda record: 0.9)
        afterwards = await crowd(gates, 300, alone, lambda record: 0.9)
    assert stepped_share(barred) == 0
    assert {record.outcome for record in barred} == {"ok"}
    assert "to it, and max_loss is 0.05." in stories(barred)
    assert stepped_share(afterwards) > 0.4


@in_virtual_time
async def test_a_step_for_one_agent_is_taken_by_no_other_whatever_the_load_or_the_control():
    async with bench(big(TO_SMALL | {"agent": "cop*"}, quality={"control_share": 0.5})) as gates:
        records = await crowd(gates, 400, two_agents)
    assert stepped_share(records, agent="copes") > 0.5
    assert not any(record.step or record.is_control for record in records if record.caller.agent == "suffers")
    assert "The load called for step 1, but it is for other agents." in stories(records)


@in_virtual_time
async def test_the_control_is_off_until_an_agents_own_outcomes_arrive():
    async with bench(big()) as gates:
        before = [await gates.call(agent="scores") for _ in range(200)]
        await gates.node.scoring.score("", ScoreRequest(1, call=before[0].id))
        after = [await gates.call(agent="scores") for _ in range(400)]
        other = [await gates.call(agent="silent") for _ in range(200)]
    assert not any(record.step or record.is_control for record in before + other)
    assert fmean(record.is_control for record in after) == pytest.approx(0.1, abs=0.04)
    assert stepped_share(after) == pytest.approx(0.05, abs=0.03)
    assert "Step 1 applied, because the random control chose it" in stories(after)


@in_virtual_time
async def test_a_control_share_of_zero_keeps_the_control_off_although_outcomes_arrive():
    async with bench(big(quality={"control_share": 0})) as gates:
        records = await crowd(gates, 300, two_agents, suffers_when_stepped)
    assert not any(record.is_control for record in records)


@in_virtual_time
async def test_the_control_never_touches_a_critical_or_a_pinned_call():
    steps = {"critical": [{"max_tokens": 50}], "standard": [TO_SMALL]}
    async with bench({"steps": steps, "quality": {"control_share": 1}}) as gates:
        critical = [await gates.call(CRITICAL) for _ in range(40)]
        pinned = [await gates.call(pin=True) for _ in range(40)]
        others = [await gates.call() for _ in range(40)]
    assert {(record.step, record.is_control) for record in critical} == {(1, False)}
    assert {(record.step, record.is_control) for record in pinned} == {(0, False)}
    assert {(record.step, record.is_control) for record in others} == {(0, True), (1, True)}


@in_virtual_time
async def test_the_control_treats_a_whole_task_alike_on_every_node():
    async with bench(big(quality={"control_share": 1}), nodes=2) as gates:
        tasks = [
            {(await gates.call(STANDARD, task=f"task-{task}/{part}", node=part % 2)).step for part in range(4)}
            for task in range(20)
        ]
    assert {frozenset(steps) for steps in tasks} == {frozenset([0]), frozenset([1])}


@in_virtual_time
async def test_the_waiting_that_a_step_saved_is_near_what_the_call_would_have_waited():
    async with bench({**big(), "limits": {"concurrency": 1}}) as gates:
        for _ in range(10):
            await gates.call()
        queued = []
        for _ in range(5):
            queued.append(gates.later())
            await asyncio.sleep(0.01)
        began_at = now()
        stepped = await gates.call()
        await asyncio.gather(*queued)
        assert stepped.wait_saved_seconds == pytest.approx(now() - began_at, rel=0.3)
