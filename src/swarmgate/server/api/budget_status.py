"""The budgets in a node's status."""

import heapq
from typing import TypedDict

from swarmgate.core.budgets import Measure
from swarmgate.runtime.budgets.overview import PotView, State
from swarmgate.runtime.budgets.spending import Spending

BUDGETS_SHOWN_MAX = 100
_ROWS_FOR_ALARMS_OF_MANY = 20
_STATES: tuple[State, ...] = ("fine", "warned", "spent", "refusing")  # The least urgent first.


class BudgetStatus(TypedDict):
    """`waiting` counts this node's calls that wait for what is `reserved` to be settled.

    `state` is `warned` from the share `warn_at` of the cap, and `spent` once nothing is left. It is `refusing` if a
    call has lately been refused on any node: because what is `left` was too little for it, or because the price of
    `unpriced_model` is not known.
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
    unpriced_model: str | None


def budgets_status(spending: Spending, views: list[PotView] | None = None) -> list[BudgetStatus]:
    """The most urgent of these pots, or of all."""
    views = spending.overview.all() if views is None else views
    return [_budget(view, spending) for view in most_urgent(views, BUDGETS_SHOWN_MAX)]


def budgets_not_listed(spending: Spending) -> int:
    """By the latest `budgets_status`."""
    return max(0, spending.overview.tally().total - BUDGETS_SHOWN_MAX)


def most_urgent(views: list[PotView], count_max: int) -> list[PotView]:
    """Callers can make any number of pots of agents, tasks and models, so those get the rows that the others leave.

    A few that refuse or warn do take the place of pots that are fine, or a thousand quiet keys would hide them.
    """
    few = heapq.nlargest(count_max, (view for view in views if view.budget.has_few_pots), key=_urgency)
    many = heapq.nlargest(count_max, (view for view in views if not view.budget.has_few_pots), key=_urgency)
    rows_for_many = max(count_max - len(few), _ROWS_FOR_ALARMS_OF_MANY)
    return heapq.nlargest(count_max, few + many[:rows_for_many], key=_urgency)


def _urgency(view: PotView) -> tuple[bool, bool, int, float]:
    has_few_pots = view.budget.has_few_pots
    # It is in the nature of a task to use up its pot and end.
    needs_a_look = view.state != "fine" and (has_few_pots or view.state != "spent")
    return needs_a_look, has_few_pots, _STATES.index(view.state), view.spent / (view.pot.cap or 1e-9)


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
        "unpriced_model": view.unpriced_model,
    }
