"""How every budget stands under the config in force, whichever node its calls went to."""

import asyncio
from collections.abc import Iterator
from typing import Literal, NamedTuple

from swarmgate.config import Config
from swarmgate.core.budgets import Budget, BudgetBook, Pot, PotBalance, Spender, period_of
from swarmgate.core.clock import Clock
from swarmgate.runtime.budgets.refusals import Refusals
from swarmgate.store.base import Store

State = Literal["fine", "warned", "spent", "refusing"]
READ_SECONDS = 1.0
# This many pots are read from a shared store in one go. Any more take turns.
FORESEEN_READ_MAX = 2_000
OTHERS_READ_MAX = 500
_FRESH_SECONDS = 0.05


class PotView(NamedTuple):
    """One pot, with the cap that its budget has now."""

    pot: Pot
    budget: Budget
    spent: float
    reserved: float
    is_enforced: bool
    state: State
    unpriced_model: str | None  # If it is refusing calls for want of this model's price.

    @property
    def left(self) -> float:
        return max(0.0, self.pot.cap - self.spent)


class PotCounts(NamedTuple):
    """How many pots there are. One that is past its warning counts as such whatever its state."""

    total: int = 0
    refusing: int = 0
    past_warning: int = 0


def tally_of(views: list[PotView]) -> PotCounts:
    refusing = sum(view.state == "refusing" for view in views)
    return PotCounts(len(views), refusing, sum(view.budget.has_reached_mark(view.spent) for view in views))


class _Turns:
    """Goes round a list of pots, a bounded number at a time."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._start = 0

    def next(self, pots: list[Pot]) -> list[Pot]:
        start = self._start if self._start < len(pots) else 0
        self._start = start + self._count
        return pots[start : start + self._count]


class Overview:
    """Lists the pots that are open, and those that the config shows to exist although no call has drawn on them."""

    def __init__(self, store: Store, clock: Clock, refusals: Refusals) -> None:
        self._store = store
        self._clock = clock
        self._refusals = refusals
        self._book = BudgetBook()
        self._enforces = True
        self._holders: list[Spender] = []
        self._foreseen: dict[str, Pot] = {}
        self._foreseen_until = 0.0
        self._tally = PotCounts()
        self._read_at = -_FRESH_SECONDS
        self._foreseen_turns = _Turns(FORESEEN_READ_MAX)
        self._other_turns = _Turns(OTHERS_READ_MAX)

    def configure(self, book: BudgetBook, config: Config) -> None:
        self._book = book
        self._enforces = config.enforces
        self._holders = [Spender(team=team) for team in config.teams]
        self._holders += [Spender(team=key.team or "", key=key.name) for key in config.keys]
        self._foreseen_until = 0.0

    def all(self) -> list[PotView]:
        """Every budget has at least one entry."""
        now = self._clock.wall()
        balances = {balance.pot.key: balance for balance in self._store.balances.current(now)}
        balances |= {key: PotBalance(pot) for key, pot in self._foreseen_pots().items() if key not in balances}
        views = [view for balance in balances.values() for view in self.views_of(balance)]
        shown = {view.budget.scope for view in views}
        unopened = [budget for budget in self._book.budgets if budget.scope not in shown]
        views += [self.view_of_unopened(budget) for budget in unopened]
        self._tally = tally_of(views)
        return views

    def tally(self) -> PotCounts:
        """Of the entries that `all` last gave. There can be 200,000: too many to list twice for one status."""
        return self._tally

    def view_of_unopened(self, budget: Budget) -> PotView:
        return self._view(budget, PotBalance(budget.unopened_pot(self._clock.wall())))

    def views_of(self, balance: PotBalance) -> list[PotView]:
        """A cap that is tried beside an enforced one has a view of its own."""
        sharers = self._book.sharers_of(balance.pot)
        if len(sharers) == 1:
            return [self._view(sharers[0], balance)]
        views: dict[float, PotView] = {}
        for is_enforced in (True, False):
            alike = [self._view(budget, balance) for budget in sharers if budget.enforce is is_enforced]
            if lowest := min(alike, key=lambda view: (view.pot.cap, view.budget.warn_at or 1), default=None):
                views.setdefault(lowest.pot.cap, lowest)
        return list(views.values())

    async def catch_up(self) -> None:
        """Read from a shared store what other nodes have spent."""
        if not self._book.budgets or self._clock.now() - self._read_at < _FRESH_SECONDS:
            return
        self._read_at = self._clock.now()
        foreseen = self._foreseen_pots()
        balances = self._store.balances.current(self._clock.wall())
        # Callers can open any number of these, so the turns that they take must not hold up the others'.
        others = [balance.pot for balance in balances if balance.pot.key not in foreseen]
        pots = self._foreseen_turns.next(list(foreseen.values())) + self._other_turns.next(others)
        await self._store.read_balances(pots)

    async def keep_up(self) -> None:
        while True:
            await self.catch_up()
            await asyncio.sleep(READ_SECONDS)

    def _view(self, budget: Budget, balance: PotBalance) -> PotView:
        pot = budget.with_own_cap(balance.pot)
        is_enforced = self._enforces and budget.enforce
        state: State = "fine"
        refusal = self._refusals.in_force(pot, balance.spent) if is_enforced else None
        if refusal:
            state = "refusing"
        elif is_enforced and balance.spent >= pot.cap * (1 - 1e-9):
            state = "spent"
        elif budget.has_reached_mark(balance.spent):
            state = "warned"
        unpriced_model = refusal.unpriced_model if refusal else None
        return PotView(pot, budget, balance.spent, max(0.0, balance.reserved), is_enforced, state, unpriced_model)

    def _foreseen_pots(self) -> dict[str, Pot]:
        now = self._clock.wall()
        if now >= self._foreseen_until:
            self._foreseen = {pot.key: pot for pot in self._pots_in_config(now)}
            self._foreseen_until = period_of("hour", now)[1]  # Every period ends with an hour.
        return self._foreseen

    def _pots_in_config(self, now: float) -> Iterator[Pot]:
        book = self._book
        yield from (budget.pot(Spender(), now) for budget in book.budgets if budget.has_few_pots and not budget.each)
        if any(budget.each and budget.has_few_pots for budget in book.budgets):
            for holder in self._holders:
                for budget in book.of_key(holder.team, holder.key):
                    if budget.each and budget.has_few_pots and all(getattr(holder, name) for name in budget.split_by):
                        yield budget.pot(holder, now)
