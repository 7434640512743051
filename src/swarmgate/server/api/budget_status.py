"""The budgets in a node's status."""

from typing import TypedDict

from swarmgate.core.budgets import Measure, PotBalance
from swarmgate.runtime.spending import Spending

BUDGETS_SHOWN_MAX = 100


class BudgetStatus(TypedDict):
    """`waiting` counts this node's calls that wait for what is `reserved` to be settled.

    A budget that is not `enforced` holds and refuses nothing, so `spent` may be far above `cap`.
    """

    name: str
    measure: Measure
    cap: float
    spent: float
    reserved: float
    waiting: int
    enforced: bool


def budgets_status(spending: Spending) -> list[BudgetStatus]:
    """The fullest first."""
    fullest = sorted(spending.balances(), key=lambda balance: balance.spent / (balance.pot.cap or 1e-9), reverse=True)
    return [_budget(balance, spending) for balance in fullest[:BUDGETS_SHOWN_MAX]]


def _budget(balance: PotBalance, spending: Spending) -> BudgetStatus:
    is_enforced = spending.is_enforced(balance.pot)
    return {
        "name": balance.pot.label,
        "measure": balance.pot.measure,
        "cap": balance.pot.cap,
        "spent": round(balance.spent, 6),
        "reserved": max(0.0, round(balance.reserved, 6)),
        "waiting": spending.queue.waiting_for(balance.pot.key) if is_enforced else 0,
        "enforced": is_enforced,
    }
