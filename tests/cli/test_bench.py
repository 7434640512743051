import json

from tests.support.processes import swarmgate


def test_a_scenario_prints_the_same_figures_as_a_table_and_as_json():
    rows = json.loads(swarmgate("bench", "pr-day-loads", "--seeds", 1, "--json").stdout)["rows"]
    table = swarmgate("bench", "pr-day-loads", "--seeds", 1).stdout
    (line,) = (line for line in table.splitlines() if line.startswith("8 requests: Swarmgate"))
    assert f"{rows['8 requests: Swarmgate']['dollars']:.2f}" in line.split()
    assert "Simulated" in table


def test_the_fault_test_says_how_many_seeds_passed():
    assert swarmgate("bench", "faults", "--seeds", 3).stdout == "3 seeds passed.\n"
