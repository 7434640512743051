from swarmgate.core.budgets import Budget
from swarmgate.core.priority import Priority


def test_a_month_ends_at_midnight_utc():
    new_year = 1_798_761_600
    budget = Budget("usd", 1, "month")
    before, after = (budget.pot("", "", Priority.STANDARD, "", at) for at in (new_year - 1, new_year))
    assert before.ends_at == new_year
    assert before.key != after.key
