"""Which budgets cover a call, and its reservations in them."""

import secrets
from collections.abc import Callable
from itertools import count

from swarmgate.core.budgets import Budget, Claim, NoRoom, Pot, claim_on
from swarmgate.core.clock import Clock
from swarmgate.core.estimate import Estimate
from swarmgate.core.record import CallRecord
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.budget_queue import BudgetQueue, Standing
from swarmgate.runtime.waiting_room import WaitingRoom
from swarmgate.store.base import Store


class Spending:
    """A node's budgets. The balances themselves are in the store."""

    def __init__(self, store: Store, clock: Clock, room: WaitingRoom) -> None:
        self.budgets: list[Budget] = []
        self.observers: list[Callable[[list[tuple[Pot, float]]], None]] = []  # Each hears of all that is spent.
        self.queue = BudgetQueue(store.balances, room)
        self._store = store
        self._balances = store.balances
        self._clock = clock
        self._node_id = secrets.token_hex(4)
        self._reservation_numbers = count()

    def pots(self, record: CallRecord, task: TaskState | None) -> list[Pot]:
        """The pots that a call draws on. Its task remembers those that are for tasks."""
        if not self.budgets:
            return []
        caller = record.caller
        root_task = caller.task.partition("/")[0]
        now = self._clock.wall()
        pots: dict[str, Pot] = {}
        for budget in self.budgets:
            if record.kind != "model" and budget.measure != "calls":
                continue
            pot = budget.pot(caller.key, caller.agent, record.priority, root_task, now)
            if pot is None:
                continue
            # Two budgets that differ only in their cap share a pot, and the lower cap holds.
            if pot.key not in pots or pot.cap < pots[pot.key].cap:
                pots[pot.key] = pot
            if task and budget.per == "task":
                task.pots[pot.key] = pots[pot.key]
        # A child cannot get out of its parent's budget by taking another agent name.
        inherited = {key: pot for member in task.and_ancestors() for key, pot in member.pots.items()} if task else {}
        return list((inherited | pots).values())

    def claims(self, pots: list[Pot], estimate: Estimate, served_by: str) -> list[Claim]:
        """Raises Refusal for a call that is already known not to fit, so that it does not queue for nothing."""
        claims = [claim_on(pot, estimate, served_by) for pot in pots]
        for claim in claims:
            spent = self._balances.spent(claim.pot)
            if not claim.pot.has_room(spent, claim.least):
                raise claim.pot.refusal(spent, claim.least)
        return claims

    def new_reservation(self) -> str:
        return f"{self._node_id}-{next(self._reservation_numbers)}"

    async def reserve(self, reservation: str, claims: list[Claim], standing: Standing) -> Claim | None:
        """Reserve all of the claims, or none and return the one that the call has to wait for. Raises Refusal."""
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
            if no_room.may_pass:
                return no_room.claim
            raise no_room.refusal() from None
        return None

    def settle(self, reservation: str, amounts: list[tuple[Pot, float]]) -> None:
        """`amounts` names every pot of the reservation, if only with nothing."""
        # Naming a pot to the store opens it, even if the reservation was refused because too many are open.
        spent = [(pot, amount) for pot, amount in amounts if amount]
        self._store.settle(reservation, spent)
        for observer in self.observers:
            observer(spent)
        for pot, _ in amounts:
            self.queue.forget(pot.key, reservation)
            self.queue.wake_those_that_fit(pot.key)
