"""Rules, keys and budgets do in a replay what they do at a running gateway."""

import asyncio
from collections import Counter
from contextlib import suppress

import openai
import pytest

from swarmgate import config
from swarmgate.core.priority import Priority
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.replay import replay
from tests.support.replays import PRICE, answered, call, calls_by_priority, recorded, replayed
from tests.support.running import HI, ours

CRITICAL, STANDARD, TRIVIAL = Priority
KEYS = [{"name": "ci", "key": "ci-secret"}, {"name": "dev", "key": "dev-secret"}]
TRAFFIC = [
    *[{"key": "ci-secret", "agent": "lint"}] * 4,
    *[{"key": "dev-secret", "agent": "audit", "task": "pr-1"}] * 3,
    {"key": "dev-secret", "agent": "lint", "task": "pr-2", "priority": "critical"},
    {"key": "dev-secret", "agent": "lint", "task": "pr-2/child"},
]


@pytest.mark.parametrize(
    ("proposal", "priorities", "refused"),
    [
        ({"rules": [{"agent": "lint", "priority": "trivial"}]}, {"critical": 2, "standard": 3, "trivial": 4}, 0),
        ({"rules": [{"task": "pr-1", "key": "dev", "priority": "critical"}]}, {"critical": 5, "standard": 4}, 0),
        ({"budgets": [{"key": "ci", "calls": 1, "per": "month"}]}, {"critical": 2, "standard": 7}, 3),
        ({"budgets": [{"calls": 2, "per": "task"}]}, {"critical": 2, "standard": 7}, 1),
        ({"keys": [KEYS[0], KEYS[1] | {"max_priority": "trivial"}]}, {"standard": 4, "trivial": 5}, 0),
    ],
)
async def test_a_replay_does_what_the_live_gateway_does(start, stack, tmp_path, proposal, priorities, refused):
    async def run(folder, **settings):
        gateway = await start({"price": PRICE}, data_dir=str(tmp_path / folder), **{"keys": KEYS} | settings)
        client = gateway.openai(max_retries=0)
        for headers in TRAFFIC:
            with suppress(openai.RateLimitError):
                await client.chat.completions.create(model="m", messages=HI, extra_headers=ours(**headers))
        await gateway.record(len(TRAFFIC))
        return gateway

    await run("before")
    live = await run("after", **proposal)
    await stack.aclose()
    recording = recordings.read(tmp_path / "before", None)
    foretold = await asyncio.to_thread(replay, recording, config.from_mapping(live.settings))
    assert Counter(str(record.priority) for record in live.records) == priorities
    assert calls_by_priority(foretold) == priorities
    assert sum(record.outcome == "budget" for record in live.records) == refused
    assert foretold.refusals["budget"] == refused
    assert foretold.figures()["dollars"] == pytest.approx(sum(record.dollars or 0 for record in live.records))


def test_what_the_old_config_decided_is_decided_anew(tmp_path):
    capped = {"priority": TRIVIAL, "priority_source": "header, capped by its key", "caller": {"priority": CRITICAL}}
    records = [answered(0, priority=TRIVIAL, priority_source="rule"), answered(5, **capped)]
    assert calls_by_priority(replayed(recorded(tmp_path, records))) == {"critical": 1, "standard": 1}


def test_a_note_says_when_a_tasks_priority_keeps_a_rule_from_applying():
    rules = [{"agent": "audit", "priority": "critical"}, {"agent": "lint", "priority": "trivial"}]
    calls = [call(2 * n, agent=agent, task="t") for n, agent in enumerate(("audit", "audit", "lint"))]
    run = replayed(calls, rules=rules)
    assert calls_by_priority(run) == {"critical": 3}
    assert run.notes == ["Calls that inherit their task's priority, which comes before any rule: 1."]


def test_a_priority_that_was_inherited_from_a_call_to_the_mesh_is_kept(tmp_path):
    delegation = {"kind": "agent", "priority_source": "header", "caller": {"task": "t", "priority": CRITICAL}}
    inherited = {"priority_source": "task", "caller": {"task": "t/child"}}
    recording = recorded(tmp_path, [answered(0, **delegation), answered(0.5, priority=CRITICAL, **inherited)])
    assert calls_by_priority(replayed(recording)) == {"critical": 1}
    assert list(recording.left_out.values()) == [1]


@pytest.mark.parametrize(
    ("settings", "priority"),
    [
        ({}, "standard"),
        ({"classifier": {"enabled": True}}, "critical"),
        ({"classifier": {"enabled": True, "max_priority": "trivial"}}, "trivial"),
        ({"classifier": {"enabled": True}, "rules": [{"priority": "trivial"}]}, "trivial"),
    ],
)
def test_the_classifiers_verdict_counts_where_the_config_would_ask_for_one(tmp_path, settings, priority):
    recording = recorded(tmp_path, [answered(0, priority=CRITICAL, priority_source="classifier")])
    assert calls_by_priority(replayed(recording, **settings)) == {priority: 1}


def test_rules_apply_to_the_rows_of_a_csv_that_state_no_priority(tmp_path):
    rows = ["time,input,output,priority,key,task,difficulty", "0,9,9,,ci,a,easy", "1,9,9,standard,ci,b,", "2,9,9,,,c,"]
    (tmp_path / "calls.csv").write_text("\n".join(rows))
    recording = recordings.read(tmp_path / "calls.csv", "sim/big")
    assert [each.difficulty for each in recording.calls] == ["easy", None, None]
    rules = [{"key": "ci", "priority": "trivial"}, {"task": "c", "priority": "critical"}]
    assert calls_by_priority(replayed(recording, rules=rules)) == {"critical": 1, "standard": 1, "trivial": 1}


@pytest.mark.parametrize(("per", "refused"), [("hour", 0), ("day", 1), ("month", 2)])
def test_a_budget_begins_again_at_the_recorded_time(per, refused):
    run = replayed([call(-5), call(5), call(3605)], budgets=[{"calls": 1, "per": per}])
    assert run.figures()["refused"] == refused


def test_a_config_that_only_observes_is_replayed_as_enforced_and_says_so():
    budgets = [{"calls": 2, "per": "day", "enforce": False}]
    run = replayed([call(), call(), call()], {"limits": {"concurrency": 1}}, mode="observe", budgets=budgets)
    assert run.refusals == {"budget": 1}
    assert run.figures()["standard_wait_p95_seconds"] >= 1
    assert "`mode: observe`" in run.notes[0]
    assert "budgets[0]" in run.notes[1]
    assert "budget (1)" in run.notes[2]


def test_a_pinned_call_takes_no_step_and_neither_does_an_embedding():
    steps = {"steps": {"standard": [{"model": "small"}]}}
    run = replayed([call(agent="free"), call(agent="pinned", pinned=True), call(agent="e", output_tokens=0)], steps)
    assert run.stepped == {"free": 1}


def test_a_steps_model_has_its_recorded_speed_or_else_a_note():
    steps = {"steps": {"standard": [{"model": "small"}]}}
    guessed = replayed([call()], steps)
    assert guessed.figures()["mean_task_seconds"] == pytest.approx(1)
    assert "as fast as the model asked for: sim/small" in guessed.notes[0]
    known = replayed([call(), call(model="sim/small", served_by="sim/small", served_seconds=0.25)], steps)
    assert known.figures()["mean_task_seconds"] == pytest.approx(0.25)
    assert known.notes == []


def test_a_callers_patience_its_deadline_and_its_speculation_are_kept():
    calls = [call(), call(max_wait_seconds=5), call(task="t", deadline_seconds=5), call(speculative=True)]
    run = replayed(calls, {"limits": {"rpm": 1}})
    assert run.refusals == {"waited-too-long": 1, "cancelled": 1, "pruned": 1}


def test_tool_calls_pass_their_gates_and_hold_up_their_tasks(tmp_path):
    def task(name):
        caller = {"task": name}
        turn = {"caller": caller, "conversation": name}
        tool = answered(2, kind="tool", asked="db", caller=caller, duration_seconds=10)
        return [answered(0, **turn), tool, answered(13, **turn)]

    recording = recorded(tmp_path, task("a") + task("b"))
    run = replayed(recording, tools={"db": {"limits": {"concurrency": 1}}})
    assert run.tools["db", "(unnamed)"].longest_wait_seconds == pytest.approx(10)
    assert run.figures()["mean_task_seconds"] == pytest.approx((14 + 24) / 2)
    without = replayed(recording)
    assert without.figures()["mean_task_seconds"] == pytest.approx(14)
    assert "db (2)" in without.notes[0]
