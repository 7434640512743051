"""Makes a budget count what was spent in its period before it came into force, from the ledger's calls.

Each ledger gives up its missing spend exactly once, and that is then added to the store like any other spend. So it
makes no difference whether nodes share a ledger or each have their own, or in which order they are reloaded.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from swarmgate.background import keep_running
from swarmgate.core.budgets import (
    UNRESERVED_POTS_MAX,
    Budget,
    BudgetBook,
    Pot,
    Spender,
    period_of,
)
from swarmgate.core.clock import Clock
from swarmgate.core.priority import BY_LABEL
from swarmgate.store.base import Store
from swarmgate.store.ledger import recounts
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address
from swarmgate.store.ledger.recounts import Amounts
from swarmgate.store.ledger.spend import Spend, spend_since
from swarmgate.store.ledger.total_tables import OTHER

# The pause after each count. A call that was running when a budget came into force has no row until it ends.
PAUSES_SECONDS = (0.7, 2.0, 10.0, 60.0, 600.0)
RETRY_SECONDS = 2.0
WAIT_SECONDS_MAX = 2.0  # For a count, at a start or a stop.
_REST_FACTOR = 10  # A ledger that takes long to count is counted less often.
_COUNTS_THAT_RESTORE = 3  # A ledger that has been away takes a moment to write its backlog.
_ARRIVAL_SECONDS = 1.0  # By then, what another node has just added to the ledger is in the store too.

log = logging.getLogger(__name__)


class Recount:
    """Counts at the start, and whenever the config gains a budget. All reading is done off the event loop."""

    def __init__(self, ledger: Address, store: Store, clock: Clock, on_counted: Callable[[], None]) -> None:
        self._ledger = ledger
        self._store = store
        self._wall = clock.wall
        self._on_counted = on_counted
        self._scopes: set[str] = set()
        self._book = BudgetBook()
        self._now = clock.now
        self._counts = 0
        self._seconds_taken = 0.0
        self._is_failing = False
        self._has_tried = asyncio.Event()
        self._has_tried.set()
        self._one_at_a_time = asyncio.Lock()
        self._counting: asyncio.Task[None] | None = None

    def configure(self, book: BudgetBook) -> None:
        scopes = {budget.scope for budget in book.budgets}
        has_new_budget = not scopes <= self._scopes
        self._scopes = scopes
        self._book = book
        if has_new_budget:
            if self._counting:
                self._counting.cancel()
            self._has_tried.clear()
            self._counting = keep_running("Counting budgets from the ledger", self._count_several_times)

    async def wait_for_first_count(self) -> None:
        """A ledger that is slow or away holds this up only briefly."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS_MAX):
                await self._has_tried.wait()

    async def close(self) -> None:
        if self._counting:
            self._counting.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS_MAX), self._one_at_a_time:
                pass

    async def _count_several_times(self) -> None:
        for seconds in (0.0, *PAUSES_SECONDS):
            await asyncio.sleep(seconds and max(seconds, _REST_FACTOR * self._seconds_taken))
            # Once the ledger has given up an amount, a cancellation must not keep that from the store.
            while not await asyncio.shield(self._try_to_count()):
                await asyncio.sleep(RETRY_SECONDS)

    async def _try_to_count(self) -> bool:
        async with self._one_at_a_time:
            book = self._book
            try:
                is_whole = await self._count(book)
            except DATABASE_ERRORS as error:
                if not self._is_failing:
                    log.warning("Budgets lack their earlier spend until the ledger can be used: %s", error)
                self._is_failing = True
                return False
            finally:
                if book is self._book:
                    self._has_tried.set()
            self._is_failing = False
            self._on_counted()
            return is_whole

    async def _count(self, book: BudgetBook) -> bool:
        """Returns False if it has to wait for the store."""
        now = self._wall()
        store = self._store
        began_at = self._now()
        counted = await asyncio.to_thread(count_calls, self._ledger, book, now)
        self._seconds_taken = self._now() - began_at
        charged = await asyncio.to_thread(recounts.charged, self._ledger, now)
        if self._counts < _COUNTS_THAT_RESTORE or not store.shared:
            await self._raise_balances_to(charged)
        self._counts += 1
        counted = {key: each for key, each in counted.items() if store.balances.open(each[0], UNRESERVED_POTS_MAX, now)}
        if not recounts.missing(counted, charged):
            return True
        # Another node that starts meanwhile would find the amount in the ledger, and then be told it again.
        if not store.healthy:
            return False
        store.settle("", await asyncio.to_thread(recounts.charge_missing, self._ledger, counted, now))
        return True

    async def _raise_balances_to(self, charged: Amounts) -> None:
        """The store may have been emptied, or the ledger away at the start."""
        balances = self._store.balances
        behind = [(pot, spent) for pot, spent in charged.values() if spent > balances.spent(pot) * (1 + 1e-9)]
        if behind and self._store.nodes > 1:
            await self._store.read_balances([pot for pot, _ in behind])
            if any(spent > balances.spent(pot) * (1 + 1e-9) for pot, spent in behind):
                await asyncio.sleep(_ARRIVAL_SECONDS)
        for pot, spent in behind:
            self._store.restore_spend(pot, spent)


def count_calls(ledger: Address, book: BudgetBook, now: float) -> Amounts:
    """What the ledger's calls would have been charged in each pot of the present periods. Raises LedgerError."""
    counted: Amounts = {}
    for per in {budget.per for budget in book.budgets} - {"task"}:
        for spend in spend_since(ledger, period_of(per, now)[0]):
            covering = (budget for budget in budgets_of(spend, book) if budget.per == per)
            for key, pot in {pot.key: pot for pot in pots_of(spend, covering, now)}.items():
                amount = {"usd": spend.dollars, "tokens": spend.tokens, "calls": spend.calls}[pot.measure]
                if amount:
                    counted[key] = pot, counted.get(key, (pot, 0.0))[1] + amount
    return counted


def budgets_of(spend: Spend, book: BudgetBook) -> list[Budget]:
    covering = book.of_spender(_spender_of(spend))
    counting = [budget for budget in covering if budget.counts(spend.kind, BY_LABEL[spend.priority])]
    if OTHER in (spend.agent, spend.model):  # Whose calls these were is no longer known.
        return [budget for budget in counting if budget.has_few_pots and {budget.agent, budget.model} <= {None, "*"}]
    return counting


def pots_of(spend: Spend, budgets: Iterable[Budget], now: float) -> list[Pot]:
    return [budget.pot(_spender_of(spend), now) for budget in budgets]


def _spender_of(spend: Spend) -> Spender:
    return Spender(spend.team, spend.agent, spend.key, spend.model if spend.kind == "model" else "")
