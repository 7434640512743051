"""Which team a recorded call has in a replay."""

import pytest

from tests.support.replays import answered, calls_by_priority, recorded, replayed

TEAMS = {"then": {"max_priority": "trivial"}, "now": {}}


@pytest.mark.parametrize(("listed_key", "priority"), [("ci", "standard"), ("other", "trivial")])
def test_a_key_in_the_config_decides_the_team_and_any_other_keeps_the_recorded_one(tmp_path, listed_key, priority):
    recording = recorded(tmp_path, [answered(0, caller={"key": "ci", "team": "then"})])
    run = replayed(recording, teams=TEAMS, keys=[{"name": listed_key, "key": "secret", "team": "now"}])
    assert calls_by_priority(run) == {priority: 1}
