"""Warns once when a pot reaches the share `warn_at` of its cap.

Any node may see that happen. It then asks its ledger, and after that the store, whether it is the first. The ledger
remembers through a restart and an emptied store, and the store decides between nodes that have ledgers of their own.
Only a node that its ledger has chosen asks the store, or each of the two could choose another node and none would warn.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from swarmgate.background import keep_running
from swarmgate.core.budgets import LONGEST_PERIOD_SECONDS, POTS_MAX, Budget, Pot
from swarmgate.core.expiring import ExpiringMap
from swarmgate.runtime.alerts.webhook import Webhook, quoted
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.store.base import wait_for_earlier_replies
from swarmgate.store.ledger import warnings
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address
from swarmgate.store.ledger.warnings import WarningLevel

CHECK_SECONDS = 0.25
RETRY_SECONDS = 5.0  # After the ledger has failed.
CLOSE_SECONDS = 2.0
_UNRECORDED_MAX = 10_000

log = logging.getLogger(__name__)


class _Reached(NamedTuple):
    """A pot that has reached its budget's mark."""

    pot: Pot
    budget: Budget
    spent: float
    mark: WarningLevel


class Warner:
    """A call only notes its pots here. They are looked at a few times a second."""

    def __init__(self, scheduler: Scheduler, ledger: Address | None, on_warning: Callable[[str], None]) -> None:
        self._scheduler = scheduler
        self._spending = scheduler.spending
        self._store = scheduler.store
        self._clock = scheduler.clock
        self._ledger = ledger
        self._on_warning = on_warning
        self._webhook = Webhook(lambda: scheduler.config.alerts.webhook)
        self._to_check: dict[str, Pot] = {}
        self._checks_all = False
        self._marks_passed: ExpiringMap[str, float] = ExpiringMap(POTS_MAX, LONGEST_PERIOD_SECONDS)  # By pot's key.
        self._unrecorded: list[WarningLevel] = []  # Given while the ledger was away.
        self._ledger_failed_at = -RETRY_SECONDS
        self._stopping = asyncio.Event()
        self._checking: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._spending.observers.append(self._note_spend)
        self._checking = keep_running("Checking budgets for warnings", self._check_until_stopped)

    def check_all(self) -> None:
        """Marks or balances have changed, and not by a call."""
        self._checks_all = True

    async def close(self) -> None:
        """The last call before a stop may be the one that reaches a mark."""
        if self._checking:
            self._stopping.set()
            await asyncio.wait([self._checking], timeout=CLOSE_SECONDS)
            self._checking.cancel()
        await self._webhook.close()

    def _note_spend(self, spent: list[tuple[Pot, float]]) -> None:
        if self._spending.book.warns:
            for pot, _ in spent:
                self._to_check[pot.key] = pot

    async def _check_until_stopped(self) -> None:
        is_last_check = False
        while not is_last_check:
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS):
                    await self._stopping.wait()
            # Calls can end during a check, so a stop that comes then needs one more.
            is_last_check = self._stopping.is_set()
            await self._check()

    async def _check(self) -> None:
        pots = list(self._to_check.values())
        self._to_check = {}
        if self._checks_all and self._spending.book.warns:
            pots = [balance.pot for balance in self._store.balances.current(self._clock.wall())]
        self._checks_all = False
        if pots and self._store.shared:
            await wait_for_earlier_replies(self._store)  # Those to our charges bring the totals of all nodes.
        reached = [each for pot in pots if (each := self._newly_reached(pot))]
        if reached or self._unrecorded:
            await self._warn_if_first(reached)

    def _newly_reached(self, pot: Pot) -> _Reached | None:
        """The highest mark that it has reached, unless it has warned at that mark or a higher one."""
        spent = self._store.balances.spent(pot)
        budgets = [budget for budget in self._spending.book.sharers_of(pot) if budget.has_reached_mark(spent)]
        if not budgets:
            return None
        budget = max(budgets, key=lambda each: each.mark)
        now = self._clock.wall()
        passed = self._marks_passed.get(pot.key, now)
        if passed is not None and passed >= budget.mark:
            return None
        self._marks_passed.put(pot.key, budget.mark, now)
        return _Reached(budget.with_own_cap(pot), budget, spent, WarningLevel(pot.key, budget.mark, pot.ends_at))

    async def _warn_if_first(self, reached: list[_Reached]) -> None:
        new_marks = await self._new_in_ledger([each.mark for each in reached])
        candidates = [each for each in reached if each.mark in new_marks]
        are_first = await asyncio.gather(*(self._is_first_in_store(each.mark) for each in candidates))
        for each, is_first in zip(candidates, are_first, strict=True):
            if is_first:
                self._warn(each)

    async def _new_in_ledger(self, marks: list[WarningLevel]) -> set[WarningLevel]:
        """A ledger that is away must not keep a warning back. One that can only be read still knows the old ones."""
        ledger = self._ledger
        if ledger is None or (not marks and self._clock.now() - self._ledger_failed_at < RETRY_SECONDS):
            return set(marks)
        try:
            highest = await asyncio.to_thread(warnings.highest_marks, ledger)
            marks = [mark for mark in marks if mark.pot_key not in highest or mark.amount > highest[mark.pot_key]]
            if not marks and not self._unrecorded:
                return set()
            claimed = await asyncio.to_thread(warnings.claim, ledger, self._unrecorded + marks, self._clock.wall())
        except DATABASE_ERRORS:
            self._ledger_failed_at = self._clock.now()
            self._unrecorded = (self._unrecorded + marks)[-_UNRECORDED_MAX:]
            return set(marks)
        self._unrecorded = []
        return claimed

    async def _is_first_in_store(self, mark: WarningLevel) -> bool:
        if not self._store.shared:
            return True
        return await self._store.is_first(f"warning:{_id_of(mark)}", mark.ends_at - self._clock.wall() + 3600)

    def _warn(self, reached: _Reached) -> None:
        pot, budget, spent, mark = reached
        is_enforced = self._scheduler.enforces and budget.enforce
        share = f", which is {spent / pot.cap:.0%}" if pot.cap else ""
        sentences = [f"has {pot.in_words(spent)} spent{share}.", pot.reset_in_words()]
        if not is_enforced:
            sentences.append("It is not enforced.")
        rest = " ".join(filter(None, sentences))
        log.warning("The budget of %s %s", pot.label, rest)
        self._on_warning(pot.label)
        self._webhook.send(
            {
                "text": f"Swarmgate: The budget of {quoted(pot.label)} {rest}",
                "event": "budget_warning",
                "id": _id_of(mark),
                "budget": pot.label,
                "measure": pot.measure,
                "per": budget.per,
                "cap": pot.cap,
                "spent": round(spent, 6),
                "left": round(max(0.0, pot.cap - spent), 6),
                "warn_at": budget.warn_at,
                "resets_at": pot.resets_at,
                "enforced": is_enforced,
            }
        )


def _id_of(mark: WarningLevel) -> str:
    return xxh3_128_hexdigest(f"{mark.pot_key}|{mark.amount:.12g}".encode())
