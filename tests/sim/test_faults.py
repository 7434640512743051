"""The fault test finds nothing in the core as it is, and finds each bug that is planted there."""

import os
import shutil

import pytest

from swarmgate.sim.scenarios.faults import trial as faults
from tests.support.outside import ROOT
from tests.support.processes import swarmgate

# For each bug: its file in the core, the right text, the wrong one, and what the fault test must say.
BUGS = {
    "a call that uses less than its estimate keeps the rest": (
        "gate/gate.py",
        "self.holding.plus(ticket.cost if frees_slot else",
        "self.holding.plus(used if frees_slot else",
        "slots differ from running tickets",
    ),
    "the store forgets the slots that other nodes hold": (
        "gate/shared_levels.py",
        "level -= other.holding.get(limit.name, 0)",
        "level -= 0",
        "calls are inside",
    ),
    "a budget overlooks what running calls have reserved": (
        "budgets.py",
        "used = account.spent + account.reserved + claim.withheld",
        "used = account.spent + claim.withheld",
        "a budget was overspent",
    ),
    "nothing wakes a gate when its bucket has refilled": (
        "gate/gate.py",
        "self.ask_at = now + answer.retry_in_seconds",
        "self.ask_at = now + answer.retry_in_seconds if answer.blocked_on == PAUSE else None",
        "no wake-up coming",
    ),
}


# In 306 a lender on another node ends before its borrower. In 7429 one that is a borrower itself ends as it lends.
@pytest.mark.parametrize("seed", [*range(60), 306, 7429])
def test_seeded_faults_break_no_invariant(seed):
    assert faults.complaint_about(seed) is None


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug, tmp_path):
    name, right, wrong, complaint = BUGS[bug]
    file = shutil.copytree(ROOT / "src" / "swarmgate", tmp_path / "swarmgate") / "core" / name
    assert file.read_text().count(right) == 1
    file.write_text(file.read_text().replace(right, wrong))
    ran = swarmgate("bench", "faults", "--seeds", 200, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ran.returncode == 1, ran.stderr
    assert complaint in ran.stderr, ran.stderr
