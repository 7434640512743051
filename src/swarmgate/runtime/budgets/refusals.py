"""What a caller is told when a budget refuses its call, and which pots are refusing calls, on any node."""

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from swarmgate.core.budgets import POTS_MAX, BudgetBook, NoPrice, NoRoom, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.store.base import Store

TOPIC = "budget-refusal"
RECENT_SECONDS = 60.0
_TELL_AGAIN_SECONDS = RECENT_SECONDS / 4
_POTS_REMEMBERED_MAX = 20_000
_LONGEST_PERIOD_SECONDS = 31 * 86_400.0


class OverBudget(Refusal):
    """A budget has refused an attempt. If it is one model's budget, another model may still serve the call."""

    def __init__(self, message: str, *, goes_by_model: bool) -> None:
        super().__init__(Reason.BUDGET, message)
        self.goes_by_model = goes_by_model


class _LatestRefusal(Struct, frozen=True):
    """Nodes send this to each other."""

    pot: Pot
    at: float
    spent: float
    cap_needed: float | None  # None if the call had no price.


class Refusals:
    """Turns failed claims into refusals, and remembers the latest of each pot."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._wall = clock.wall
        self._latest: ExpiringMap[str, _LatestRefusal] = ExpiringMap(_POTS_REMEMBERED_MAX, _LONGEST_PERIOD_SECONDS)
        store.subscribe(TOPIC, self._on_refusal_elsewhere)

    def refuse(self, failure: NoRoom | NoPrice, caller: Caller, book: BudgetBook) -> OverBudget:
        """The message names no other team or key. A team is not told the spend of a pot that it shares with others."""
        pot = failure.pot
        owners = book.owners_of(pot)
        self._note(failure, has_few_pots=any(budget.has_few_pots for budget in owners))
        # An agent that works on another key's task draws on the pots of that task.
        is_guest = pot.resets_at is None and not pot.key.endswith(f"|{caller.key}/{caller.task.partition('/')[0]}")
        label = "the task that this call works for" if is_guest else pot.label
        if isinstance(failure, NoPrice):
            message = failure.in_words(label)
        else:
            is_own = not is_guest and any(budget.is_for_one_holder for budget in owners)
            message = failure.in_words(label, shows_spend=is_own or not caller.team)
        return OverBudget(message, goes_by_model=any(budget.model is not None for budget in owners))

    def is_refusing(self, pot: Pot, spent: float) -> bool:
        """Whether the pot is used up, or would still refuse the last call that it refused.

        A refusal is no longer news once it is a minute old and smaller calls have got through since.
        """
        if spent >= pot.cap * (1 - 1e-9):
            return True
        now = self._wall()
        latest = self._latest.get(pot.key, now)
        if latest is None:
            return False
        is_recent = now - latest.at < RECENT_SECONDS
        if latest.cap_needed is None:
            return is_recent
        return not pot.has_room(latest.cap_needed, 0.0) and (is_recent or spent <= latest.spent * (1 + 1e-9))

    def _note(self, failure: NoRoom | NoPrice, *, has_few_pots: bool) -> None:
        pot = failure.pot
        now = self._wall()
        spent = self._store.balances.spent(pot)
        earlier = self._latest.get(pot.key, now)
        if earlier and earlier.pot.cap == pot.cap and earlier.spent >= spent and now - earlier.at < _TELL_AGAIN_SECONDS:
            return
        cap_needed = failure.spent + failure.reserved + failure.claim.least if isinstance(failure, NoRoom) else None
        latest = _LatestRefusal(pot, now, spent, cap_needed)
        self._remember(latest)
        # Callers can make pots of agents and tasks without limit, and those must not crowd out other kept messages.
        keep_seconds = max(0.0, pot.ends_at - now) if has_few_pots else 0
        self._store.publish(TOPIC, xxh3_128_hexdigest(pot.key.encode()), msgspec.msgpack.encode(latest), keep_seconds)

    def _on_refusal_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        self._remember(msgspec.msgpack.decode(value, type=_LatestRefusal))

    def _remember(self, latest: _LatestRefusal) -> None:
        now = self._wall()
        self._latest.put(latest.pot.key, latest, now)
        self._store.balances.open(latest.pot, POTS_MAX // 2, now)  # So that status lists it.
