"""What a caller is told when a budget refuses its call, and which pots are refusing calls, on any node."""

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from swarmgate.core.budgets import (
    UNRESERVED_POTS_MAX,
    BudgetBook,
    NoPrice,
    NoRoom,
    Pot,
)
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.store.base import Store

TOPIC = "budget-refusal"
RECENT_SECONDS = 60.0
LASTING_SECONDS = 3600.0  # For the pot of a team or a key, whose callers may pause between their tries.
_TELL_AGAIN_SECONDS = RECENT_SECONDS / 4
_POTS_REMEMBERED_MAX = 20_000
_MODEL_LENGTH_MAX = 200


class OverBudget(Refusal):
    """A budget has refused an attempt. If it is one model's budget, another model may still serve the call."""

    def __init__(self, message: str, *, goes_by_model: bool) -> None:
        super().__init__(Reason.BUDGET, message)
        self.goes_by_model = goes_by_model


class LatestRefusal(Struct, frozen=True):
    """Nodes send this to each other."""

    pot: Pot
    at: float
    spent: float
    cap_needed: float | None  # None if the call had no price.
    unpriced_model: str | None = None


class Refusals:
    """Turns failed claims into refusals, and remembers the latest of each pot."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._wall = clock.wall
        # Callers can make pots of agents and tasks without limit, and those must not push out the others.
        self._of_few: ExpiringMap[str, LatestRefusal] = ExpiringMap(_POTS_REMEMBERED_MAX, LASTING_SECONDS)
        self._of_many: ExpiringMap[str, LatestRefusal] = ExpiringMap(_POTS_REMEMBERED_MAX, RECENT_SECONDS)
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

    def in_force(self, pot: Pot, spent: float) -> LatestRefusal | None:
        """The pot's latest refusal, if that is still news and the pot would refuse the same call again.

        It is news for a minute. That of a team or a key is news for an hour, unless smaller calls get through.
        """
        now = self._wall()
        latest = self._latest_of(pot, now)
        if latest is None:
            return None
        age = now - latest.at
        if latest.cap_needed is None:
            return latest if age < RECENT_SECONDS else None
        is_news = age < RECENT_SECONDS or (age < LASTING_SECONDS and spent <= latest.spent * (1 + 1e-9))
        return latest if is_news and not pot.has_room(latest.cap_needed, 0.0) else None

    def _latest_of(self, pot: Pot, now: float) -> LatestRefusal | None:
        return self._of_few.get(pot.key, now) or self._of_many.get(pot.key, now)

    def _note(self, failure: NoRoom | NoPrice, *, has_few_pots: bool) -> None:
        pot = failure.pot
        now = self._wall()
        spent = self._store.balances.spent(pot)
        earlier = self._latest_of(pot, now)
        if earlier and earlier.pot.cap == pot.cap and earlier.spent >= spent and now - earlier.at < _TELL_AGAIN_SECONDS:
            return
        if isinstance(failure, NoRoom):
            latest = LatestRefusal(pot, now, spent, failure.spent + failure.reserved + failure.claim.least)
        else:
            latest = LatestRefusal(pot, now, spent, None, failure.served_by[:_MODEL_LENGTH_MAX])
        self._remember(latest, has_few_pots=has_few_pots)
        keep_seconds = LASTING_SECONDS if has_few_pots else 0  # The store keeps a bounded number of messages.
        self._store.publish(TOPIC, xxh3_128_hexdigest(pot.key.encode()), msgspec.msgpack.encode(latest), keep_seconds)

    def _on_refusal_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        self._remember(msgspec.msgpack.decode(value, type=LatestRefusal), has_few_pots=seconds_left > 0)

    def _remember(self, latest: LatestRefusal, *, has_few_pots: bool) -> None:
        now = self._wall()
        (self._of_few if has_few_pots else self._of_many).put(latest.pot.key, latest, now)
        self._store.balances.open(latest.pot, UNRESERVED_POTS_MAX, now)  # So that status lists it.
