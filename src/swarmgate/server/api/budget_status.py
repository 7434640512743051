"""The budgets in a node's status."""

from typing import Literal, TypedDict

from swarmgate.core.budgets import Measure, PotBalance, owners_of
from swarmgate.runtime.spending import Spending

BUDGETS_SHOWN_MAX = 100


class BudgetStatus(TypedDict):
    """`waiting` counts this node's calls that wait for what is `reserved` to be settled.

    `state` is `warned` from the share `warn_at` of the cap. It is `refusing` if nothing is left, or if a call has
    lately been refused on any node because what is `left` was too little for it.
    A budget that is not `enforced` holds and refuses nothing, so `spent` may be far above `cap`.
    `resets_at` is in seconds since the epoch. It is null for a task's budget, which has no next period.
    """

    name: str
    measure: Measure
    cap: float
    spent: float
    reserved: float
    waiting: int
    enforced: bool
    left: float
    resets_at: float | None
    warn_at: float | None
    state: Literal["fine", "warned", "refusing"]


def budgets_status(spending: Spending) -> list[BudgetStatus]:
    """The fullest first."""
    fullest = sorted(spending.balances(), key=lambda balance: balance.spent / (balance.pot.cap or 1e-9), reverse=True)
    return [_budget(balance, spending) for balance in fullest[:BUDGETS_SHOWN_MAX]]


def budgets_not_listed(spending: Spending) -> int:
    return max(0, len(spending.balances()) - BUDGETS_SHOWN_MAX)


def _budget(balance: PotBalance, spending: Spending) -> BudgetStatus:
    pot = balance.pot
    is_enforced = spending.is_enforced(pot)
    owner = owners_of(pot, spending.budgets)[0]
    left = max(0.0, round(pot.cap - balance.spent, 6))
    is_warned = owner.warn_at is not None and balance.spent >= owner.warn_at * pot.cap
    return {
        "name": pot.label,
        "measure": pot.measure,
        "cap": pot.cap,
        "spent": round(balance.spent, 6),
        "reserved": max(0.0, round(balance.reserved, 6)),
        "waiting": spending.queue.waiting_for(pot.key) if is_enforced else 0,
        "enforced": is_enforced,
        "left": left,
        "resets_at": None if owner.per == "task" else pot.ends_at,
        "warn_at": owner.warn_at,
        "state": "refusing" if is_enforced and not left else "warned" if is_warned else "fine",
    }
