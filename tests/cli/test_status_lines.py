"""The lines with which `swarmgate status` explains rows that would otherwise look wrong."""

from swarmgate.cli.live_tables import status_table
from swarmgate.cli.output import console


def gate(name, *, running=0, slots_in_use=0, notes=()):
    slots = {"name": "concurrency", "limit": 4, "size": 4, "in_use": slots_in_use, "learned": False}
    return {
        "name": name,
        "kind": "model",
        "waiting": 0,
        "running": running,
        "pressure": 0.0,
        "advice": "normal",
        "state": "up",
        "waiting_by_priority": {"critical": 0, "standard": 0, "trivial": 0},
        "running_by_priority": {"critical": 0, "standard": running, "trivial": 0},
        "bound_by": None,
        "notes": notes,
        "limits": [slots | {"share": slots_in_use / 4}],
    }


def lines_below_the_table(capsys, *gates):
    healthy = {"ledger": None, "classifier": None, "store": {"healthy": True}, "draining": False}
    console().print(status_table({"gates": gates, "budgets": [], **healthy}))
    _headings, _rule, *lines = capsys.readouterr().out.splitlines()
    return lines[len(gates) :]


def test_the_row_for_callers_without_a_key_is_explained(capsys):
    assert lines_below_the_table(capsys, gate("local/m"), gate("local/m#keyless")) == [
        "local/m#keyless: Calls with no provider key wait here, and then run in the slots of local/m."
    ]


def test_slots_that_outside_calls_overfill_are_explained(capsys):
    notes = ["Calls from outside the gateway: about 7, which take 2 of the gate's slots."]
    line, _note = lines_below_the_table(capsys, gate("local/m", slots_in_use=7, notes=notes))
    assert line.startswith("local/m: Its concurrency is over 100% because its server has about 7 calls")


def test_outside_calls_are_not_blamed_for_the_gateways_own(capsys):
    full = gate("local/full", running=4, slots_in_use=4)
    lowered = gate("local/lowered", running=7, slots_in_use=7)
    assert lines_below_the_table(capsys, full, lowered) == []
