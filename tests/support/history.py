"""A small past for the dashboard's history."""

import time
from contextlib import closing

from swarmgate.core.cost import Usage
from swarmgate.core.priority import Priority
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.total_tables import DAY, HOUR
from tests.support.ledger_calls import call_at, write

MARKUP = "<img src=x onerror=alert(1)>&#"


def fill_past(address):
    """It cost $184.50: three days ago a coder spent $183, and the last hours had a step, a refusal and an odd name."""
    now = time.time()
    calls = [call_at(now - 3 * DAY + number, "coder", dollars=number / 10) for number in range(1, 61)]
    for number, call in enumerate(calls):
        call.caller.task = f"pr-{number // 20}"
    of_ads = {"agent": "linter", "team": "ads", "key": "ads-prod", "priority": Priority.TRIVIAL}
    waited = {"queued_seconds": 4, "waited_on": "tpm", "waited_at": "p/big", "duration_seconds": 5, "pressure": 0.9}
    stepped = {"step": 1, "step_name": "model p/small", "step_cause": "always", "changed": "model p/big>p/small"}
    served = {"served_by": "p/small", "deployment": "p/small", "dollars": 0.5, "dollars_saved": 2}
    unsent = {"served_by": "", "deployment": "", "attempts": 0, "usage": Usage(), "dollars": None}
    calls += [
        call_at(now - 3 * HOUR, MARKUP, team="", dollars=1),
        call_at(now - 2 * HOUR, **of_ads, **waited, **stepped, **served),
        call_at(now - HOUR / 2, **of_ads, **unsent, outcome="budget", cause="The budget of team ads is spent."),
    ]
    with closing(open_ledger(address, write=True)) as database:
        write(database, calls)
