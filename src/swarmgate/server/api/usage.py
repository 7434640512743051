"""`/api/usage`. These types are published in the OpenAPI description."""

import asyncio
from collections import defaultdict
from typing import TypedDict

from aiohttp import web

from swarmgate.assembly import Node
from swarmgate.core.budgets import Measure, Period
from swarmgate.runtime.budgets.overview import PotView, State
from swarmgate.runtime.budgets.usage import SpendByPeriod
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route
from swarmgate.store.ledger.spend import Spend

ROWS_SHOWN_MAX = 100  # Of models in one period, and of budgets.


class ModelUsage(TypedDict):
    """`model` is the one that served the calls."""

    model: str
    calls: int
    tokens: int
    dollars: float


class PeriodUsage(TypedDict):
    """`calls` includes those to tools and agents. `models` has the dearest first."""

    calls: int
    tokens: int
    dollars: float
    models: list[ModelUsage]


class HolderUsage(TypedDict):
    """Of a key or a team. Periods are in UTC, and a week begins on Monday."""

    today: PeriodUsage
    week: PeriodUsage
    month: PeriodUsage


class BudgetUsage(TypedDict):
    """A budget that is `shared` with other teams or keys has no figures, since they would show what those spend.

    `resets_at` is in seconds since the epoch. A budget for each task has only its `cap`.
    """

    name: str
    measure: Measure
    per: Period
    shared: bool
    enforced: bool
    state: State
    cap: float | None
    spent: float | None
    left: float | None
    resets_at: float | None


class Usage(TypedDict):
    """`key_spend` and `team_spend` are null while the ledger cannot be read. `team_spend` also is without a team."""

    key: str
    team: str | None
    key_spend: HolderUsage | None
    team_spend: HolderUsage | None
    budgets: list[BudgetUsage]


class UsageRoutes:
    """Tells a key what it and its team have spent."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def read(self, inbound: Inbound) -> web.Response:
        """Show what this key and its team have spent, and what is left of their budgets."""
        reader = self._node.usage
        key = inbound.key.name
        team = inbound.key.team or ""
        of_key, of_team = await asyncio.gather(reader.of_key(team, key), reader.of_team(team))
        views = await reader.budgets(team, key, of_key)
        views.sort(key=lambda view: (not view.budget.has_few_pots, view.state != "refusing"))
        usage: Usage = {
            "key": key,
            "team": team or None,
            "key_spend": _holder(of_key) if of_key else None,
            "team_spend": _holder(of_team) if of_team else None,
            "budgets": [_budget(view, has_others=inbound.access.has_keys) for view in views[:ROWS_SHOWN_MAX]],
        }
        return json_response(usage)


def _holder(spend: SpendByPeriod) -> HolderUsage:
    return {"today": _period(spend["day"]), "week": _period(spend["week"]), "month": _period(spend["month"])}


def _period(rows: list[Spend]) -> PeriodUsage:
    by_model: dict[str, list[Spend]] = defaultdict(list)
    for row in rows:
        if row.kind == "model" and row.calls:
            by_model[row.model].append(row)
    models = sorted((_sum(*each) for each in by_model.items()), key=lambda each: (-each["dollars"], -each["tokens"]))
    total = _sum("", rows)
    return {
        "calls": total["calls"],
        "tokens": total["tokens"],
        "dollars": total["dollars"],
        "models": models[:ROWS_SHOWN_MAX],
    }


def _sum(model: str, rows: list[Spend]) -> ModelUsage:
    return {
        "model": model,
        "calls": sum(row.calls for row in rows),
        "tokens": sum(row.tokens for row in rows),
        "dollars": round(sum(row.dollars for row in rows), 6),
    }


def _budget(view: PotView, *, has_others: bool) -> BudgetUsage:
    budget = view.budget
    is_shared = has_others and not budget.is_for_one_holder
    has_balance = not is_shared and budget.per != "task"
    model = f", model {budget.model}" if budget.model else ""
    return {
        "name": f"a shared budget per {budget.per}{model}" if is_shared else view.pot.label,
        "measure": budget.measure,
        "per": budget.per,
        "shared": is_shared,
        "enforced": view.is_enforced,
        "state": view.state,
        "cap": None if is_shared else view.pot.cap,
        "spent": round(view.spent, 6) if has_balance else None,
        "left": round(view.left, 6) if has_balance else None,
        "resets_at": view.pot.resets_at,
    }


ROUTES = [Route("GET", "/api/usage", "any", UsageRoutes.read, reply=Usage)]
