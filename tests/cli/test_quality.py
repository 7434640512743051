import asyncio
import csv
import json
import shutil
import sys
import time
from functools import partial

import pytest
import yaml

from swarmgate.config import schema
from swarmgate.core.quality.outcomes import ScoreRequest, outcome_of, work_of
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger import outcomes as ledger_outcomes
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.writer import Ledger
from tests.support.outside import ROOT
from tests.support.processes import swarmgate

STEPPED = {"step": 1, "step_name": "model openai/small", "changed": "model=big>small", "wait_saved_seconds": 2.0}


def write(folder, calls):
    """`calls` has each record with its score."""
    ledger = Ledger(folder / FILE_NAME, schema.Ledger())
    ledger.start()
    for record, score in calls:
        ledger.add(record)
        if score is not None:
            work = work_of(record)
            ledger_outcomes.keep(ledger, work.group, outcome_of(ScoreRequest(score, record.id), work, time.time()))
    ledger.stop()
    return folder


def call(agent, name, **fields):
    fields = {"attempts": 1, "outcome": "ok", "dollars": 0.01, **fields}
    return CallRecord(
        "model", Caller(agent=agent, task=f"{name}/part"), "openai/big", time.time(), conversation=name, **fields
    )


def lines_of(*ledgers):
    lines = json.loads(swarmgate("report", *ledgers, "--quality", "--json").stdout)
    return {(line["agent"], bool(line["step"])): line for line in lines}


def test_the_report_gives_a_loss_where_there_are_outcomes_and_says_so_where_there_are_too_few(tmp_path):
    calls = []
    for agent, count, is_control in (("coder", 40, True), ("writer", 40, False), ("=cmd()", 5, True)):
        for number in range(count):
            calls.append((call(agent, f"plain-{number}", is_control=is_control), 0.9))
            calls.append((call(agent, f"small-{number}", is_control=is_control, dollars_saved=0.5, **STEPPED), 0.6))
    write(tmp_path, calls)
    coder = lines_of(tmp_path)["coder", True]
    assert coder["loss_low"] < coder["loss"] == 0.3 < coder["loss_high"]
    assert coder["estimated_dollars_saved"] == 20
    assert coder["estimated_wait_saved_seconds"] == 80

    table = swarmgate("report", tmp_path, "--quality").stdout.splitlines()
    first_line_of = {line.split()[0]: line for line in reversed(table) if line}
    assert "0.30 (0.25 to 0.35) " in first_line_of["coder"]
    assert "*" not in first_line_of["coder"]
    assert "0.30 (0.25 to 0.35) *" in first_line_of["writer"]
    assert "too few outcomes" in first_line_of["=cmd()"]
    rows = csv.DictReader(swarmgate("report", tmp_path, "--quality", "--csv").stdout.splitlines())
    assert {row["agent"] for row in rows} == {"", "'=cmd()", "coder", "writer"}


def test_with_no_outcomes_it_shows_that_a_cheaper_model_needs_twice_the_turns_over_all_nodes(tmp_path):
    plain = [call("coder", f"plain-{number}", dollars=0.02) for number in range(10) for _ in range(2)]
    troubles = [{"answer_is_cut": True}, {"answer_is_empty": True}, {}, {}, {"outcome": "error", "dollars": 0.0}]
    small = [call("coder", f"small-{number}", **STEPPED, **fields) for number in range(10) for fields in troubles]
    fallbacks = [call("coder", "elsewhere", changed="model=big>other")]
    throttled = [call("coder", "plain-0", outcome="error", status=429, dollars=0.0)]
    calls = [(record, None) for record in plain + small + fallbacks + throttled]
    lines = lines_of(write(tmp_path / "a", calls[::2]), write(tmp_path / "b", calls[1::2]))
    names = ("calls", "cut_share", "empty_share", "error_share", "turns_per_conversation", "dollars_per_task", "loss")
    assert [lines["coder", False][name] for name in names] == [20, 0, 0, 0, 2, 0.04, None]
    assert [lines["coder", True][name] for name in names] == [50, 0.2, 0.2, 0.2, 4, 0.04, None]


def test_a_score_does_not_judge_a_call_that_ended_in_a_429():
    assert work_of(call("coder", "throttled", outcome="error", status=429)) is None
    assert work_of(call("coder", "failed", outcome="error", status=500)) is not None


def test_it_names_an_agent_that_max_loss_holds_back(tmp_path):
    calls = [
        call("coder", "small", **STEPPED),
        *(call("coder", name, barred_step="model openai/small") for name in "ab"),
    ]
    report = swarmgate("report", write(tmp_path, [(record, None) for record in calls]), "--quality").stdout
    assert "for losing more than max_loss: coder (2 calls)." in report


@pytest.mark.parametrize(
    ("steps", "control_share", "warns"),
    [
        ({"critical": [{"model": "small"}]}, 0.1, True),
        ({"trivial": [{"model": "small"}]}, 0, True),
        ({}, 0.1, True),
        ({"trivial": [{"model": "small"}]}, 0.1, False),
    ],
)
def test_check_warns_of_a_max_loss_that_can_never_hold(tmp_path, steps, control_share, warns):
    model = {"steps": steps, "quality": {"max_loss": 0.05, "control_share": control_share}}
    (tmp_path / "swarmgate.yaml").write_text(yaml.safe_dump({"providers": {"openai": {"models": {"m": model}}}}))
    assert ("max_loss" in swarmgate("check", cwd=tmp_path).stderr) == warns


def test_check_warns_of_a_critical_step_and_not_of_an_equal_one_that_has_a_control(tmp_path):
    model = {
        "steps": {"critical": [{"model": "small"}], "trivial": [{"model": "small"}]},
        "quality": {"max_loss": 0.05},
    }
    (tmp_path / "swarmgate.yaml").write_text(yaml.safe_dump({"providers": {"openai": {"models": {"m": model}}}}))
    warnings = swarmgate("check", cwd=tmp_path).stderr
    assert "steps.critical[0]" in warnings
    assert "steps.trivial[0]" not in warnings


def test_an_outcome_that_several_ledgers_hold_counts_once(tmp_path):
    first = write(tmp_path / "a", [(call("coder", "small", **STEPPED), 1.0)])
    second = shutil.copytree(first, tmp_path / "b")
    assert lines_of(first, second)["coder", True]["outcomes"] == 1


def test_it_reads_a_ledger_of_the_first_format(tmp_path):
    ran = swarmgate("report", shutil.copy(ROOT / "tests" / "formats" / "1" / FILE_NAME, tmp_path), "--quality")
    assert ran.returncode == 0, ran.stderr
    assert "too few outcomes" in ran.stdout


PROGRAM = """
import os, sys, openai
for _ in range(3):
    openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
"""


@pytest.mark.parametrize(("ending", "scores"), [("", [1.0]), ("sys.exit(3)", [0.0]), ("os.kill(os.getpid(), 15)", [])])
async def test_a_run_is_scored_by_its_exit_status_as_one_task_in_one_arm(provider, tmp_path, ending, scores):
    model = {"steps": {"standard": [{"when": {"queue_length": 9}, "model": "small"}]}, "quality": {"control_share": 1}}
    settings = {"providers": {"openai": {"base_url": f"{provider.url}/v1", "api_key": "k", "models": {"m": model}}}}
    (tmp_path / "swarmgate.yaml").write_text(yaml.safe_dump(settings))
    run = partial(swarmgate, "run", "--score-exit", "--", sys.executable, "-c", PROGRAM + ending, cwd=tmp_path)
    ran = await asyncio.to_thread(run)
    outcomes = [outcome for _, outcome in ledger_outcomes.outcomes_in([tmp_path / ".swarmgate"])]
    assert [outcome.score for outcome in outcomes] == scores
    assert all(outcome.is_control for outcome in outcomes)
    assert len({seen.json["model"] for seen in provider.seen}) == 1
    assert ("The run was scored" if scores else "The run was not scored") in ran.stderr
