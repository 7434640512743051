"""The list of calls is what sorting and filtering them all by hand would give, in each database."""

import math
import random
from contextlib import closing

import pytest

from swarmgate.core.cost import Usage
from swarmgate.core.priority import PRIORITIES
from swarmgate.store.ledger import call_indexes, call_search
from swarmgate.store.ledger.call_filters import CallFilter
from swarmgate.store.ledger.call_search import CallOrder, find_page
from swarmgate.store.ledger.database import open_ledger
from tests.support.ledger_calls import NEW_YEAR, call_at, insert_rows

EVER = {"since": 0, "until": math.inf}
VALUE_OF = {
    "time": lambda call: call.started_at,
    "wait": lambda call: call.queued_seconds * 1000,
    "duration": lambda call: call.duration_seconds * 1000,
    "dollars": lambda call: -1 if call.dollars is None else call.dollars,
    "tokens": lambda call: call.usage.input + call.usage.output,
}
FILTERS = [
    (EVER, lambda call: True),
    ({"since": NEW_YEAR + 30, "until": NEW_YEAR + 70}, lambda call: 30 <= call.started_at - NEW_YEAR < 70),
    (EVER | {"words": ("rare",)}, lambda call: call.caller.agent == "The RARE one"),
    (EVER | {"words": ("P/SM", "coder")}, lambda call: call.asked == "p/small" and call.caller.agent == "coder"),
    (EVER | {"words": ("%",)}, lambda call: call.caller.agent == "100%,_!\\"),
    (EVER | {"words": (",_!\\",)}, lambda call: call.caller.agent == "100%,_!\\"),
    (EVER | {"words": ("c_der",)}, lambda call: False),
    (EVER | {"words": ("Éd",)}, lambda call: call.caller.agent == "Éditeur'; --"),
    (EVER | {"names": {"team": ""}}, lambda call: not call.caller.team),
    (EVER | {"names": {"team": "Ads", "key": "ci"}}, lambda call: call.caller.team == "Ads"),
    (EVER | {"names": {"task": "pr-1"}}, lambda call: call.caller.task in ("pr-1", "pr-1/tests")),
    (EVER | {"outcomes": ("budget", "error")}, lambda call: call.outcome != "ok"),
    (EVER | {"priority": "critical"}, lambda call: str(call.priority) == "critical"),
]


@pytest.fixture
def database(ledger_address, monkeypatch):
    """Blocks and pages are small, so that a few hundred calls make many of each."""
    for module in (call_indexes, call_search):
        monkeypatch.setattr(module, "BLOCK_CALLS", 4)
    monkeypatch.setattr(call_search, "PAGE_CALLS", 20)
    monkeypatch.setattr(call_search, "_BLOCKS_AT_ONCE_MAX", 8)
    with closing(open_ledger(ledger_address, write=True)) as database:
        yield database


def random_calls(count):
    """Many values tie, and calls are written in the order in which they end."""
    rng = random.Random(0)
    calls = []
    for number in range(count):
        call = call_at(
            NEW_YEAR + number - rng.choice([0, 0, 1, 40]),
            agent="The RARE one" if number == 17 else rng.choice(["coder", "coder", "100%,_!\\", "Éditeur'; --"]),
            team=rng.choice(["", "Ads", "Ads-eu"]),
            model=rng.choice(["p/big", "p/small"]),
            priority=rng.choice(PRIORITIES),
            outcome=rng.choices(["ok", "budget", "error"], [18, 1, 1])[0],
            queued_seconds=rng.choice([0, 0, 0, rng.random()]),
            duration_seconds=rng.random(),
            dollars=rng.choice([None, 0, rng.random()]),
            usage=Usage(rng.randrange(9), rng.randrange(9)),
        )
        call.caller.task = rng.choice(["", "pr-1", "pr-1/tests", "pr-10"])
        calls.append(call)
    return calls


def write(database, calls, summarised=True):
    with database.transaction():
        insert_rows(database, calls)
        while summarised and call_indexes.catch_up(database):
            pass


def all_pages(database, wanted, sort="time", is_descending=True):
    ids = []
    after = None
    while True:
        page = find_page(database, wanted, CallOrder(sort, is_descending, after), lambda: True)
        assert page.unsearched is None
        ids += page.ids
        if not (after := page.next_after):
            return ids


def by_hand(calls, passes, sort, is_descending=True):
    places = [(VALUE_OF[sort](call), row_id) for row_id, call in enumerate(calls, 1) if passes(call)]
    return [row_id for _, row_id in sorted(places, reverse=is_descending)]


@pytest.mark.parametrize("sort", VALUE_OF)
def test_the_pages_hold_each_match_once_and_in_order(database, sort):
    calls = random_calls(120)
    write(database, calls[:100])
    write(database, calls[100:], summarised=False)
    for is_descending in (True, False):
        for given, passes in FILTERS:
            found = all_pages(database, CallFilter(**given), sort, is_descending)
            assert found == by_hand(calls, passes, sort, is_descending), (given, is_descending)


def test_a_search_that_runs_out_of_time_has_found_every_call_beyond_the_value_that_it_names(database):
    calls = random_calls(240)
    write(database, calls)
    wanted = CallFilter(**EVER, outcomes=("budget", "error"))
    turns = iter([True, False])
    page = find_page(database, wanted, CallOrder("duration"), lambda: next(turns))

    def is_searched(call):
        return call.outcome != "ok" and call.duration_seconds * 1000 > page.unsearched.beyond_value

    searched = by_hand(calls, is_searched, "duration")
    assert searched
    assert page.ids[: len(searched)] == searched
    assert len(page.ids) < len(all_pages(database, wanted))
    assert page.next_after is None  # A next page would skip the calls that were not found.


def test_a_ledger_that_has_no_summaries_yet_is_searched_from_its_latest_call(database):
    write(database, random_calls(100), summarised=False)
    wanted = CallFilter(**EVER, words=("rare",))
    page = find_page(database, wanted, CallOrder(), lambda: False)
    assert page.ids == []
    assert page.unsearched.before_latest_calls == 32
    assert all_pages(database, wanted) == [18]


@pytest.mark.parametrize("deleted", ["id > 0", "id > 9", "id < 10"])
def test_summaries_go_with_their_calls_and_none_describes_a_later_call_with_the_same_id(database, deleted):
    write(database, [call_at(NEW_YEAR, agent="old")] * 30)
    with database.transaction():
        database.execute(f"DELETE FROM calls WHERE {deleted}")
        call_indexes.prune(database)
    write(database, [call_at(NEW_YEAR + 1, agent="new")] * 40)
    assert len(all_pages(database, CallFilter(**EVER, words=("new",)))) == 40
    empty = "SELECT number FROM call_blocks WHERE number NOT IN (SELECT id / 4 FROM calls)"
    assert database.execute(empty).fetchall() == []
