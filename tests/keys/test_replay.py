"""Which team a recorded call has in a replay."""

import pytest

from tests.support.replays import answered, call, calls_by_priority, recorded, replayed

TEAMS = {"then": {"max_priority": "trivial"}, "now": {}}


@pytest.mark.parametrize(("listed_key", "priority"), [("ci", "standard"), ("other", "trivial")])
def test_a_key_in_the_config_decides_the_team_and_any_other_keeps_the_recorded_one(tmp_path, listed_key, priority):
    recording = recorded(tmp_path, [answered(0, caller={"key": "ci", "team": "then"})])
    run = replayed(recording, teams=TEAMS, keys=[{"name": listed_key, "key": "secret", "team": "now"}])
    assert calls_by_priority(run) == {priority: 1}


def test_a_call_to_a_model_that_its_team_may_not_use_counts_as_refused():
    calls = [
        call(0, key="ci", team="search"),
        call(1, key="ci", team="search", model="sim/small", served_by="sim/small"),
    ]
    run = replayed(calls, teams={"search": {"models": ["sim/small"]}})
    assert run.refusals == {"forbidden": 1}
    assert calls_by_priority(run)["standard"] >= 1
