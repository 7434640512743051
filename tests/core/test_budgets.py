import weakref
from calendar import timegm

import pytest

from swarmgate.core.budgets import Budget, BudgetBook, Spender, period_of
from swarmgate.core.priority import Priority

NEW_YEAR = 1_798_761_600
CI = Spender(team="search", agent="bot", key="ci", model="openai/big")


def test_a_month_ends_at_midnight_utc():
    before, after = (Budget("usd", 1, "month").pot(Spender(), at) for at in (NEW_YEAR - 1, NEW_YEAR))
    assert before.ends_at == NEW_YEAR
    assert before.key != after.key


def test_a_week_runs_from_monday_to_monday():
    monday, next_monday = timegm((2026, 12, 28, 0, 0, 0)), timegm((2027, 1, 4, 0, 0, 0))
    assert {period_of("week", at) for at in (monday, NEW_YEAR, next_monday - 0.5)} == {(monday, next_monday)}


@pytest.mark.parametrize(
    ("names", "key_middle", "party"),
    [
        ({}, "None|None", "all calls"),
        ({"each": True}, "None|None", "agent bot"),
        ({"agent": "b*", "priority": Priority.CRITICAL}, "b*|None", "agent b*, priority critical"),
        ({"key": "*", "each": True}, "None|*", "key ci"),
        ({"key": "*", "agent": "*", "each": True}, "*|*", "agent bot, key ci"),
    ],
)
def test_pots_keep_the_keys_and_labels_of_format_1(names, key_middle, party):
    pot = Budget("usd", 5, "day", **names).pot(CI, NEW_YEAR)
    assert pot.key == f"usd|day|{key_middle}|{party}|{NEW_YEAR}"
    assert pot.label == f"$5 per day for {party}"


@pytest.mark.parametrize(
    ("names", "party"),
    [
        ({"team": "s*"}, "team s*"),
        ({"team": "*", "each": True}, "team search"),
        ({"team": "*", "model": "b*", "each": True}, "team search, model b*"),
        ({"team": "*", "agent": "*", "each": True}, "team search, agent bot"),
        ({"model": "*", "each": True}, "model openai/big"),
    ],
)
def test_each_splits_a_budget_by_the_callers_that_it_names_or_else_by_model(names, party):
    assert Budget("usd", 5, "day", **names).pot(CI, NEW_YEAR).label == f"$5 per day for {party}"


@pytest.mark.parametrize("agent", ["bot", "x, priority trivial", "a|b|c", "x for team search", "x, model big"])
def test_a_pot_of_a_team_or_model_has_one_owner_whatever_its_agent_is_called(agent):
    budgets = [
        Budget("usd", 5, "day", each=each, priority=priority, **names)
        for each in (False, True)
        for priority in (None, Priority.TRIVIAL)
        for names in ({"team": "*"}, {"team": "search"}, {"team": "*", "agent": "*"}, {"model": "big"})
    ]
    book = BudgetBook([*budgets, Budget("usd", 5, "day", each=True), Budget("usd", 5, "day", agent="a|*")])
    for budget in budgets:
        assert book.sharers_of(budget.pot(CI._replace(agent=agent), NEW_YEAR)) == [budget]


def test_a_pattern_with_a_bar_in_it_owns_its_pot():
    budget = Budget("usd", 5, "day", agent="a|b")
    assert BudgetBook([budget, Budget("usd", 5, "day")]).sharers_of(budget.pot(CI, NEW_YEAR)) == [budget]


def test_a_book_that_is_replaced_is_freed_at_once_with_all_that_it_remembers():
    book = BudgetBook([Budget("usd", 5, "day")])
    assert book.of_spender(CI)
    remembered = weakref.ref(book.of_spender)
    del book
    assert remembered() is None


def test_a_call_is_matched_against_no_budget_that_names_another_team_key_or_agent(monkeypatch):
    others = [Budget("usd", 1, "day", **{name: f"n{n}"}) for name in ("team", "key", "agent") for n in range(1000)]
    own = [Budget("usd", 1, "day", agent="bot"), Budget("usd", 1, "day", team="search")]
    book = BudgetBook(others + own)
    asked = []
    monkeypatch.setattr(Budget, "covers_key", lambda budget, team, key: asked.append(budget) or True)
    assert list(book.of_spender(CI)) == own
    assert len(asked) == 2
