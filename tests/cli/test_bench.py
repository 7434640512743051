import json

from swarmgate.sim.scenarios import pr_day
from tests.support.processes import swarmgate


def test_a_scenario_prints_the_same_figures_as_a_table_and_as_json():
    rows = json.loads(swarmgate("bench", "pr-day-loads", "--seeds", 1, "--json").stdout)["rows"]
    table = swarmgate("bench", "pr-day-loads", "--seeds", 1).stdout
    assert len(rows) == 3 * len(pr_day.LOADS)
    for name, figures in rows.items():
        (line,) = (line for line in table.splitlines() if line.startswith(name))
        cells = [template.format(figures[figure]) for figure, (_, template) in pr_day.COLUMNS.items()]
        assert line.split() == " ".join([name, *cells]).split()
    assert "Simulated" in table


def test_the_fault_test_says_how_many_seeds_passed():
    assert swarmgate("bench", "faults", "--seeds", 3).stdout == "3 seeds passed.\n"
