"""Which budgets cover a call, and its reservations in them."""

import secrets
from collections.abc import Callable
from itertools import count

from swarmgate.core.budgets import Budget, Claim, NoRoom, Pot, PotBalance, claim_on, owners_of, sharers_of
from swarmgate.core.clock import Clock
from swarmgate.core.estimate import Estimate
from swarmgate.core.record import CallRecord
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.budget_queue import BudgetQueue, Standing
from swarmgate.runtime.trial_pots import TrialPots
from swarmgate.runtime.waiting_room import WaitingRoom
from swarmgate.store.base import Store


class Spending:
    """A node's budgets. The balances themselves are in the store.

    Whether a pot is enforced is looked up each time, so that a reload also holds for the calls that are open.
    """

    def __init__(self, store: Store, clock: Clock, room: WaitingRoom) -> None:
        self.budgets: list[Budget] = []
        self.observers: list[Callable[[list[tuple[Pot, float]]], None]] = []  # Each hears of all that is spent.
        self.queue = BudgetQueue(store.balances, room, self.is_enforced)
        self._enforces = True
        self._enforces_all = True
        self._trials = TrialPots(store.balances, clock)
        self._store = store
        self._balances = store.balances
        self._clock = clock
        self._node_id = secrets.token_hex(4)
        self._reservation_numbers = count()

    def configure(self, budgets: list[Budget], *, enforces: bool) -> None:
        self.budgets = budgets
        self._enforces = enforces
        self._enforces_all = enforces and all(budget.enforce for budget in budgets)
        self.queue.wake_all_that_fit()

    def is_enforced(self, pot: Pot) -> bool:
        if self._enforces_all or not self._enforces:
            return self._enforces
        owners = owners_of(pot, self.budgets)
        return not owners or any(budget.enforce for budget in owners)

    def balances(self) -> list[PotBalance]:
        """Of the open pots, under the config in force. A cap that is tried beside an enforced one has its own entry."""
        balances = []
        for balance in self._balances.current(self._clock.wall()):
            sharers = sorted(sharers_of(balance.pot, self.budgets), key=lambda budget: budget.cap)
            lowest_enforced = [budget for budget in sharers if budget.enforce][:1]
            lowest_tried = [budget for budget in sharers if not budget.enforce][:1]
            for pot in dict.fromkeys(budget.with_own_cap(balance.pot) for budget in lowest_enforced + lowest_tried):
                balances.append(PotBalance(pot, balance.spent, balance.reserved))
        return balances

    def pots(self, record: CallRecord, task: TaskState | None) -> list[Pot]:
        """The pots that a call draws on. Its task remembers those that are for tasks."""
        if not self.budgets:
            return []
        caller = record.caller
        root_task = caller.task.partition("/")[0]
        now = self._clock.wall()
        pots: dict[str, Pot] = {}
        tried_pots: dict[str, Pot] = {}
        for budget in self.budgets:
            if record.kind != "model" and budget.measure != "calls":
                continue
            pot = budget.pot(caller.key, caller.agent, record.priority, root_task, now)
            if pot is None:
                continue
            # Two budgets that differ only in their cap share a pot, and the lower cap holds.
            alike = pots if budget.enforce else tried_pots
            if pot.key not in alike or pot.cap < alike[pot.key].cap:
                alike[pot.key] = pot
            if task and budget.per == "task":
                task.pots[pot.key] = pots.get(pot.key) or tried_pots[pot.key]
        # A child cannot get out of its parent's budget by taking another agent name.
        inherited = {key: pot for member in task.and_ancestors() for key, pot in member.pots.items()} if task else {}
        # A cap that is only tried must not take the place of an enforced one, so there may be two pots with one key.
        beside_enforced = [pot for key, pot in tried_pots.items() if key in pots and pot.cap != pots[key].cap]
        return [*(inherited | tried_pots | pots).values(), *beside_enforced]

    def claims(self, pots: list[Pot], estimate: Estimate, served_by: str) -> list[Claim]:
        """Raises Refusal for a call that is already known not to fit, so that it does not queue for nothing."""
        enforced: dict[str, Pot] = {}
        for pot in pots:
            if not self.is_enforced(pot):
                self._trials.try_claim(pot, estimate, served_by)
            elif pot.key not in enforced or pot.cap < enforced[pot.key].cap:
                enforced[pot.key] = pot
        claims = [claim_on(pot, estimate, served_by) for pot in enforced.values()]
        for claim in claims:
            self._balances.check_room(claim)
        return claims

    def new_reservation(self) -> str:
        return f"{self._node_id}-{next(self._reservation_numbers)}"

    async def reserve(self, reservation: str, claims: list[Claim], standing: Standing) -> Claim | None:
        """Reserve all of the claims, or none and return the one that the call has to wait for. Raises Refusal."""
        if not self._enforces_all:  # The claims may be from before a reload.
            claims = [claim for claim in claims if self.is_enforced(claim.pot)]
            if not claims:
                return None
        crowded_claim = await self._try_to_reserve(reservation, claims, standing)
        # Nobody is woken. Another node may hold the room, and our waiters would then wake each other without end.
        if crowded_claim:
            for claim in claims:
                self.queue.forget(claim.pot.key, reservation)
        return crowded_claim

    async def _try_to_reserve(self, reservation: str, claims: list[Claim], standing: Standing) -> Claim | None:
        for claim in claims:
            if claim.least and not self.queue.lets_pass(reservation, claim, standing):
                return claim
        try:
            await self._store.reserve(reservation, claims)
        except NoRoom as no_room:
            if not self.is_enforced(no_room.claim.pot):  # A reload came while the store was deciding.
                return await self.reserve(reservation, claims, standing)
            if no_room.may_pass:
                return no_room.claim
            raise no_room.refusal() from None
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
