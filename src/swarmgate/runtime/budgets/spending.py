"""Which budgets cover a call, and its reservations in them."""

import secrets
from collections.abc import Callable
from itertools import count

from swarmgate.config import Config, policies
from swarmgate.core.budgets import BudgetBook, Claim, NoPrice, NoRoom, Pot, Spender, claim_on
from swarmgate.core.clock import Clock
from swarmgate.core.estimate import Estimate
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.budgets.overview import Overview
from swarmgate.runtime.budgets.queue import BudgetQueue, Standing
from swarmgate.runtime.budgets.refusals import Refusals
from swarmgate.runtime.budgets.trial_pots import TrialPots
from swarmgate.runtime.waiting_room import WaitingRoom
from swarmgate.store.base import Store


class Spending:
    """A node's budgets. The balances themselves are in the store.

    Whether a pot is enforced is looked up each time, so that a reload also holds for the calls that are open.
    """

    def __init__(self, store: Store, clock: Clock, room: WaitingRoom) -> None:
        self.book = BudgetBook()
        self.observers: list[Callable[[list[tuple[Pot, float]]], None]] = []  # Each hears of all that is spent.
        self.queue = BudgetQueue(store.balances, room, self.is_enforced)
        self._refusals = Refusals(store, clock)
        self.overview = Overview(store, clock, self._refusals)
        self._enforces = True
        self._enforces_all = True
        self._trials = TrialPots(store.balances, clock)
        self._store = store
        self._balances = store.balances
        self._clock = clock
        self._node_id = secrets.token_hex(4)
        self._reservation_numbers = count()

    def configure(self, config: Config) -> None:
        self.book = BudgetBook(policies.budgets(config.budgets))
        self.overview.configure(self.book, config)
        self._enforces = config.enforces
        self._enforces_all = config.enforces and self.book.enforces_all
        self.queue.wake_all_that_fit()

    def is_enforced(self, pot: Pot) -> bool:
        if self._enforces_all or not self._enforces:
            return self._enforces
        owners = self.book.owners_of(pot)
        return not owners or any(budget.enforce for budget in owners)

    def pots(self, record: CallRecord, task: TaskState | None, model: str = "") -> list[Pot]:
        """The pots that a call draws on if this model serves it, or without one, whichever model does.

        Its task remembers those that are for tasks.
        """
        book = self.book
        if not book.budgets:
            return []
        caller = record.caller
        root_task = caller.task.partition("/")[0]
        spender = Spender(caller.team, caller.agent, caller.key, model)
        now = self._clock.wall()
        pots: dict[str, Pot] = {}
        tried_pots: dict[str, Pot] = {}
        for budget in book.of_spender(spender):
            if not budget.counts(record.kind, record.priority) or (budget.per == "task" and not root_task):
                continue
            if not model and "model" in budget.split_by:
                continue
            pot = budget.pot(spender, now, root_task)
            # Two budgets that differ only in their cap share a pot, and the lower cap holds.
            alike = pots if budget.enforce else tried_pots
            if pot.key not in alike or pot.cap < alike[pot.key].cap:
                alike[pot.key] = pot
            if task and budget.per == "task" and "model" not in budget.split_by:
                task.pots[pot.key] = pots.get(pot.key) or tried_pots[pot.key]
        # A child cannot get out of its parent's budget by taking another agent name.
        inherited = {key: pot for member in task.and_ancestors() for key, pot in member.pots.items()} if task else {}
        # A cap that is only tried must not take the place of an enforced one, so there may be two pots with one key.
        beside_enforced = [pot for key, pot in tried_pots.items() if key in pots and pot.cap != pots[key].cap]
        found = [*(inherited | tried_pots | pots).values(), *beside_enforced]
        if book.goes_by_model and inherited:
            return [pot for pot in found if all(budget.covers_model(model) for budget in book.sharers_of(pot))]
        return found

    def claims(self, pots: list[Pot], estimate: Estimate, served_by: str, caller: Caller) -> list[Claim]:
        """Raises OverBudget for a call that is already known not to fit, so that it does not queue for nothing."""
        enforced: dict[str, Pot] = {}
        for pot in pots:
            if not self.is_enforced(pot):
                self._trials.try_claim(pot, estimate, served_by)
            elif pot.key not in enforced or pot.cap < enforced[pot.key].cap:
                enforced[pot.key] = pot
        try:
            claims = [claim_on(pot, estimate, served_by) for pot in enforced.values()]
            for claim in claims:
                self._balances.check_room(claim)
        except (NoPrice, NoRoom) as failure:
            raise self._refusals.refuse(failure, caller, self.book) from None
        return claims

    def new_reservation(self) -> str:
        return f"{self._node_id}-{next(self._reservation_numbers)}"

    async def reserve(self, reservation: str, claims: list[Claim], standing: Standing, caller: Caller) -> Claim | None:
        """Reserve all of the claims, or none and return the one that the call has to wait for. Raises Refusal."""
        if not self._enforces_all:  # The claims may be from before a reload.
            claims = [claim for claim in claims if self.is_enforced(claim.pot)]
            if not claims:
                return None
        crowded_claim = await self._try_to_reserve(reservation, claims, standing, caller)
        # Nobody is woken. Another node may hold the room, and our waiters would then wake each other without end.
        if crowded_claim:
            for claim in claims:
                self.queue.forget(claim.pot.key, reservation)
        return crowded_claim

    async def _try_to_reserve(
        self, reservation: str, claims: list[Claim], standing: Standing, caller: Caller
    ) -> Claim | None:
        for claim in claims:
            if claim.least and not self.queue.lets_pass(reservation, claim, standing):
                return claim
        try:
            await self._store.reserve(reservation, claims)
        except NoRoom as no_room:
            if not self.is_enforced(no_room.claim.pot):  # A reload came while the store was deciding.
                return await self.reserve(reservation, claims, standing, caller)
            if no_room.may_pass:
                return no_room.claim
            raise self._refusals.refuse(no_room, caller, self.book) from None
        return None

    def settle(self, reservation: str, amounts: list[tuple[Pot, float]]) -> None:
        """`amounts` names every pot of the reservation, if only with nothing. The reservation need not exist."""
        spent = self._once_for_each_balance(amounts)
        self._store.settle(reservation, spent)
        for observer in self.observers:
            observer(spent)
        for pot, _ in amounts:
            self.queue.forget(pot.key, reservation)
            self.queue.wake_those_that_fit(pot.key)

    def _once_for_each_balance(self, amounts: list[tuple[Pot, float]]) -> list[tuple[Pot, float]]:
        # Naming a pot to the store opens it, even if the reservation was refused because too many are open.
        spent = {pot.key: (pot, amount) for pot, amount in amounts if amount and self.is_enforced(pot)}
        if not self._enforces_all:
            for pot, amount in amounts:
                if amount and not self.is_enforced(pot):
                    self._trials.add_to(spent, pot, amount)
        return list(spent.values())
