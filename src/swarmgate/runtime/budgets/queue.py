"""Where a call waits while a budget's room is reserved by other calls, which will probably give most of it back."""

import asyncio
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from swarmgate.core.budgets import Balances, Claim, Pot
from swarmgate.core.cost import Cost
from swarmgate.core.gate.ticket import CLOSED, RUNNING, WAITING, Ticket
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.waiting_room import Queue, WaitingRoom

BUDGET = "budget"
# Room can come free with no settlement on this node: on another node, or when a woken call leaves without reserving.
POLL_SECONDS = 0.25


class Standing(NamedTuple):
    """Where a call stands among those that want the same pot. The least goes first."""

    priority: Priority
    speculative: bool
    arrived_at: float  # When the call arrived, so that one which is sent back to the queue keeps its place.


@dataclass(slots=True, eq=False)
class _Waiter:
    """A ticket, and the claim for which it waits."""

    ticket: Ticket
    claim: Claim
    standing: Standing

    @property
    def pot_key(self) -> str:
        return self.claim.pot.key


class BudgetQueue(Queue):
    """For each pot, the calls that wait for room in it, in the order of their standing.

    A ticket here holds nothing. When it is granted, that only tells its call that it is worth trying again.

    Small claims must not starve a large one. So a new claim passes the first waiter only at the same priority, and
    only while all that has passed would still leave that waiter its room. The order holds within one node.
    """

    name = BUDGET

    def __init__(self, balances: Balances, room: WaitingRoom, is_enforced: Callable[[Pot], bool]) -> None:
        self._balances = balances
        self._is_enforced = is_enforced
        self._room = room
        self._waiters_by_pot: dict[str, list[_Waiter]] = {}
        self._waiters_by_priority: tuple[dict[Ticket, _Waiter], ...] = ({}, {}, {})
        self._passed_by_pot: dict[str, dict[str, float]] = {}  # By reservation: what it took ahead of a waiter.
        self._timer: asyncio.TimerHandle | None = None

    @property
    def blocked_on(self) -> str:
        return BUDGET

    def waiting_count(self, priority: Priority) -> int:
        return len(self._waiters_by_priority[priority])

    def waiting_for(self, pot_key: str) -> int:
        return len(self._waiters_by_pot.get(pot_key, ()))

    def last_waiting(self, priority: Priority) -> Ticket | None:
        return next(reversed(self._waiters_by_priority[priority]), None)

    def retry_after_seconds(self, priority: Priority) -> float:
        return 1.0

    def describe(self, blocked_on: str) -> str:
        return "a budget that running calls have reserved"

    def lets_pass(self, reservation: str, claim: Claim, standing: Standing) -> bool:
        """Whether a claim may be tried now, or has to queue behind a call that waits for the same pot."""
        pot = claim.pot
        waiters = self._waiters_by_pot.get(pot.key)
        if waiters is None or standing <= waiters[0].standing:
            return True
        first = waiters[0]
        passed = self._passed_by_pot.get(pot.key, {})
        room_kept = self._balances.spent(pot) + first.claim.least + sum(passed.values())
        if standing.priority > first.standing.priority or not pot.has_room(room_kept, claim.most):
            return False
        self._passed_by_pot.setdefault(pot.key, passed)[reservation] = claim.most
        return True

    def forget(self, pot_key: str, reservation: str) -> None:
        """The reservation has been settled, or was not made after all."""
        if passed := self._passed_by_pot.get(pot_key):
            passed.pop(reservation, None)
            if not passed:
                del self._passed_by_pot[pot_key]

    def submit(self, ticket: Ticket, claim: Claim, standing: Standing) -> None:
        ticket.state = WAITING
        waiter = _Waiter(ticket, claim, standing)
        insort(self._waiters_by_pot.setdefault(waiter.pot_key, []), waiter, key=lambda each: each.standing)
        self._waiters_by_priority[ticket.priority][ticket] = waiter
        self._room.add(ticket)
        self._poll_later()

    def close(self, ticket: Ticket, used: Cost) -> None:
        if ticket.state is WAITING:
            self._remove(ticket)
        ticket.state = CLOSED

    def refuse_waiting(self, make_refusal: Callable[[], Refusal]) -> None:
        for waiters in self._waiters_by_priority:
            for ticket in list(waiters):
                self.refuse(ticket, make_refusal())

    def wake_those_that_fit(self, pot_key: str) -> None:
        """In order, for as long as there is room. A call that can no longer fit is woken too, to be refused."""
        room_promised = 0.0
        while waiters := self._waiters_by_pot.get(pot_key):
            first = waiters[0]
            pot = first.claim.pot
            balance = self._balances.of(pot)
            if self._is_enforced(pot) and pot.has_room(balance.spent, first.claim.least):
                if not pot.has_room(balance.spent + balance.reserved + room_promised, first.claim.least):
                    return
                room_promised += first.claim.most
            self._grant(first.ticket)

    def wake_all_that_fit(self) -> None:
        for pot_key in list(self._waiters_by_pot):
            self.wake_those_that_fit(pot_key)

    def _grant(self, ticket: Ticket) -> None:
        self._remove(ticket)
        ticket.state = RUNNING
        ticket.waited_on = BUDGET
        if ticket.wake:
            ticket.wake()

    def _remove(self, ticket: Ticket) -> None:
        waiter = self._waiters_by_priority[ticket.priority].pop(ticket)
        pot_key = waiter.pot_key
        self._waiters_by_pot[pot_key].remove(waiter)
        if not self._waiters_by_pot[pot_key]:
            del self._waiters_by_pot[pot_key]
        self._room.remove(ticket)

    def _poll_later(self) -> None:
        if self._timer is None and self._waiters_by_pot:
            self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._timer = None
        self.wake_all_that_fit()
        self._poll_later()
