"""The quick figures on quality, beside those that are read from every call."""

from contextlib import closing

import pytest
from msgspec.structs import astuple, replace

from swarmgate.core.quality.outcomes import ScoreRequest, outcome_of, work_of
from swarmgate.store.ledger import quality_report as quality
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.total_tables import DAY
from tests.support.ledger_calls import NEW_YEAR, call_at, prune, write

STEPPED = {"step": 1, "step_name": "model p/small", "changed": "model=big>small", "dollars_saved": 0.5}
FIRST_DAY = (NEW_YEAR, NEW_YEAR + DAY)


@pytest.fixture
def database(ledger_address):
    """On the first day a step costs `coder` 0.25 and `writer` nothing. On the second all its scores are 0."""
    scored = []
    for day in (0, 1):
        for number in range(40):
            for agent, loss in (("coder", 0.25), ("writer", 0)):
                for fields, score in (({}, 0.75), (STEPPED, 0 if day else 0.75 - loss)):
                    name = f"{day}-{number}-{bool(fields)}"
                    call = call_at(NEW_YEAR + day * DAY + number, agent, conversation=name, **fields)
                    call.caller.task = f"{name}/part"
                    scored.append((call, score))
    with closing(open_ledger(ledger_address, write=True)) as database:
        write(database, [call for call, _ in scored])
        with database.transaction():
            for call, score in scored:
                work = work_of(call)
                row = (*astuple(outcome_of(ScoreRequest(score, call.id), work, call.started_at)), *work.group)
                database.execute(f"INSERT INTO outcomes VALUES ({', '.join('?' * len(row))})", row)
        prune(database, NEW_YEAR + 2 * DAY)
        yield database


def test_a_range_with_few_calls_is_exact(database, ledger_address):
    lines = quality.quality_report([ledger_address], *FIRST_DAY)
    stepped = {line.agent: line for line in lines if line.step}
    assert {agent: line.loss for agent, line in stepped.items()} == {None: 0.125, "coder": 0.25, "writer": 0}
    assert stepped["coder"].calls == 40
    assert stepped["coder"].dollars_per_task == 0.25
    assert stepped["coder"].turns_per_conversation == 1
    assert quality.quality_estimate(database, *FIRST_DAY) == (lines, True, False)


@pytest.mark.parametrize("calls_are", ["many", "gone"])
def test_the_totals_give_all_but_the_figures_of_conversations_and_tasks(database, monkeypatch, calls_are):
    exact = quality.quality_report([database], *FIRST_DAY)
    if calls_are == "many":
        monkeypatch.setattr(quality, "ESTIMATE_CALLS_MAX", 100)
    else:
        prune(database, NEW_YEAR + 40 * DAY)
    expected = [replace(line, turns_per_conversation=None, dollars_per_task=None) for line in exact]
    assert quality.quality_estimate(database, *FIRST_DAY) == (expected, False, calls_are == "gone")
