"""The budgets in a node's status."""

import heapq
from typing import TypedDict

from swarmgate.core.budgets import Measure
from swarmgate.runtime.budgets.overview import PotView, State
from swarmgate.runtime.budgets.spending import Spending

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
    state: State


def budgets_status(spending: Spending, count_max: int = BUDGETS_SHOWN_MAX) -> list[BudgetStatus]:
    """Those that refuse calls, then those that have warned, and within each state the fullest first."""
    return [_budget(view, spending) for view in heapq.nlargest(count_max, spending.overview.all(), key=_urgency)]


def budgets_not_listed(spending: Spending) -> int:
    """By the latest `budgets_status`."""
    return max(0, spending.overview.count() - BUDGETS_SHOWN_MAX)


def _urgency(view: PotView) -> tuple[bool, bool, float]:
    return view.state == "refusing", view.state == "warned", view.spent / (view.pot.cap or 1e-9)


def _budget(view: PotView, spending: Spending) -> BudgetStatus:
    pot = view.pot
    return {
        "name": pot.label,
        "measure": pot.measure,
        "cap": pot.cap,
        "spent": round(view.spent, 6),
        "reserved": round(view.reserved, 6),
        "waiting": spending.queue.waiting_for(pot.key) if view.is_enforced else 0,
        "enforced": view.is_enforced,
        "left": round(view.left, 6),
        "resets_at": pot.resets_at,
        "warn_at": view.budget.warn_at,
        "state": view.state,
    }
