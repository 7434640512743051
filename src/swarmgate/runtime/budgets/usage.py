"""What one key and its team have spent, from the ledger, and the budgets that bind the key."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from swarmgate.core.budgets import Budget, Period, Pot, PotBalance, Spender, period_of
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.runtime.budgets.overview import PotView
from swarmgate.runtime.budgets.recount import budgets_of, pots_of
from swarmgate.runtime.budgets.spending import Spending
from swarmgate.store.base import Store
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address
from swarmgate.store.ledger.spend import Spend, spend_since

FRESH_SECONDS = 2.0
WAIT_SECONDS_MAX = 3.0
POTS_MAX = 1_000  # Of one key's agents and models.
_READS_AT_ONCE = 2
_REMEMBERED_MAX = 2_000
_PERIODS: tuple[Period, ...] = ("day", "week", "month")

SpendByPeriod = dict[Period, list[Spend]]


class _Holder(NamedTuple):
    """A team or a key."""

    team: str | None = None
    key: str | None = None


class UsageReader:
    """However often it is asked, it reads a team or a key from the ledger only every two seconds."""

    def __init__(self, spending: Spending, store: Store, clock: Clock, ledger: Address | None) -> None:
        self._spending = spending
        self._store = store
        self._clock = clock
        self._ledger = ledger
        self._reading: dict[_Holder, asyncio.Task[SpendByPeriod | None]] = {}
        self._read: ExpiringMap[_Holder, asyncio.Task[SpendByPeriod | None]] = ExpiringMap(
            _REMEMBERED_MAX, FRESH_SECONDS
        )
        self._turns = asyncio.Semaphore(_READS_AT_ONCE)

    def close(self) -> None:
        for task in self._reading.values():
            task.cancel()

    async def of_team(self, team: str) -> SpendByPeriod | None:
        """None if there is no such team, or if the ledger does not answer in time."""
        return await self._spend_of(_Holder(team=team)) if team else None

    async def of_key(self, team: str, key: str) -> SpendByPeriod | None:
        """What a key of this name spent in another team is that team's."""
        spend = await self._spend_of(_Holder(key=key))
        return spend and {per: [each for each in rows if each.team in (team, "")] for per, rows in spend.items()}

    async def budgets(self, team: str, key: str, own_spend: SpendByPeriod | None) -> list[PotView]:
        """A budget with a pot for each agent or model has those that the key has drawn on this week or month."""
        book = self._spending.book
        now = self._clock.wall()
        holder = Spender(team=team, key=key)
        binding = book.binding(team, key)
        pots: dict[str, tuple[Pot, str]] = {}  # By key, each with its budget's scope.
        for budget in binding:
            if budget.has_few_pots:
                pot = budget.pot(holder, now)
                pots[pot.key] = pot, budget.scope
        if own_spend and not all(budget.has_few_pots for budget in binding):
            for spend in (*own_spend["week"], *own_spend["month"])[:POTS_MAX]:
                split = [budget for budget in budgets_of(spend._replace(team=team), book) if _is_split_finely(budget)]
                for budget, pot in zip(split, pots_of(spend._replace(team=team), split, now), strict=True):
                    pots[pot.key] = pot, budget.scope
        await self._store.read_balances([pot for pot, _ in pots.values()])
        overview = self._spending.overview
        views = [view for pot, _ in pots.values() for view in overview.views_of(self._balance_of(pot))]
        shown = {scope for _, scope in pots.values()}
        return views + [overview.view_of_unopened(budget) for budget in binding if budget.scope not in shown]

    def _balance_of(self, pot: Pot) -> PotBalance:
        return PotBalance(pot, self._store.balances.spent(pot))

    async def _spend_of(self, holder: _Holder) -> SpendByPeriod | None:
        if self._ledger is None:
            return None
        task = self._reading.get(holder) or self._read.get(holder, self._clock.now())
        if task is None:
            task = self._reading[holder] = asyncio.create_task(self._read_from(self._ledger, holder))
            task.add_done_callback(lambda _: self._read.put(holder, self._reading.pop(holder), self._clock.now()))
        if not task.done():
            await asyncio.wait([task], timeout=WAIT_SECONDS_MAX)
        return task.result() if task.done() else None

    async def _read_from(self, ledger: Address, holder: _Holder) -> SpendByPeriod | None:
        async with self._turns:
            with suppress(*DATABASE_ERRORS):  # Status and the log report the ledger's faults.
                return await asyncio.to_thread(_spend_by_period, ledger, holder, self._clock.wall())
        return None


def _is_split_finely(budget: Budget) -> bool:
    return not budget.has_few_pots and budget.per != "task"


def _spend_by_period(ledger: Address, holder: _Holder, now: float) -> SpendByPeriod:
    return {per: list(spend_since(ledger, period_of(per, now)[0], holder.team, holder.key)) for per in _PERIODS}
