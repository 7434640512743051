"""Difficulty and outcomes in a replay."""

import itertools

import pytest

from swarmgate.core.quality.outcomes import Group, Outcome
from swarmgate.sim.replay.comparison import Comparison
from swarmgate.sim.replay.recorded import Recording
from tests.support.replays import MIDNIGHT, call, replayed

ids = itertools.count()
ALWAYS = {"steps": {"standard": [{"model": "small"}]}, "quality": {"control_share": 0}}


def outcomes(agent, loss, count=30):
    group = Group("", agent, "sim/big", "standard", "normal")
    sides = (("", 0.9), ("model sim/small", 0.9 - loss))
    return [
        (group, Outcome(n, MIDNIGHT, score, step, True, n))
        for step, score in sides
        for n in itertools.islice(ids, count)
    ]


def recording(*scored, agents=("copes", "suffers", "silent")):
    calls = [call(number, agent=agent) for number in range(10) for agent in agents]
    return Recording(calls, outcomes=list(itertools.chain(*scored)))


def test_the_expected_loss_is_that_of_the_agents_with_outcomes_and_the_rest_are_noted():
    recorded = recording(outcomes("copes", 0.0), outcomes("suffers", 0.4))
    run = replayed(recorded, ALWAYS)
    assert run.figures()["expected_loss"] == pytest.approx(0.2)
    assert "Stepped calls of agents with no outcomes, which the expected loss leaves out: 10." in run.notes
    (breakdown, *_) = Comparison(recorded, {"a": run}).details()
    cells = {row[""].strip(): row["Expected loss"] for row in breakdown.rows}
    assert cells == {"sim/big": "0.200", "copes": "0.000", "suffers": "0.400", "silent": "too few outcomes"}


def test_max_loss_applies_or_is_named():
    bounded = ALWAYS | {"quality": {"control_share": 0, "max_loss": 0.1}}
    run = replayed(recording(outcomes("copes", 0.0), outcomes("suffers", 0.4)), bounded)
    assert run.stepped == {"copes": 10, "silent": 10}
    assert run.figures()["expected_loss"] == pytest.approx(0)
    assert run.not_applied == []
    assert [key for key, _ in replayed(recording(), bounded).not_applied] == [
        "providers.sim.models.big.quality.max_loss"
    ]


def test_a_step_with_too_few_outcomes_does_not_look_harmless():
    recorded = recording(outcomes("copes", 0.0), outcomes("suffers", 0.4, count=5))
    (summary,) = Comparison(recorded, {"a": replayed(recorded, ALWAYS)}).summary()
    assert summary["Expected loss"] == "too few outcomes"


def test_a_rules_difficulty_and_a_steps_agent_decide_who_steps():
    calls = [call(number / 8, agent=("prover", "linter", "linter")[number % 3]) for number in range(300)]
    step = {"when": {"queue_length": 4}, "model": "small"}
    limited = {"limits": {"concurrency": 4}}
    run = replayed(calls, limited | {"steps": {"standard": [step]}}, rules=[{"agent": "prover", "difficulty": "hard"}])
    assert run.stepped["prover"] < 10
    assert run.stepped["linter"] > 100
    assert replayed(calls, limited | {"steps": {"standard": [step | {"agent": "prover"}]}}).stepped.keys() == {"prover"}
