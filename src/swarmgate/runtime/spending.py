"""Holds a call's share of its budgets while it runs."""

import secrets
from collections.abc import Callable
from itertools import count

from swarmgate.core.budgets import Budget, Claim, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.cost import Usage
from swarmgate.core.prices import Price
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.tasks import TaskState
from swarmgate.store.base import Store

UNCAPPED_OUTPUT_TOKENS = 16_384  # held for a call that sets no cap, or what is left of the budget if that is less


class Spending:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.budgets: list[Budget] = []
        self.observers: list[Callable[[list[tuple[Pot, float]]], None]] = []
        self._store = store
        self._clock = clock
        self._node, self._numbers = secrets.token_hex(4), count()

    def pots(self, record: CallRecord, task: TaskState | None) -> list[Pot]:
        caller, now = record.caller, self._clock.wall()
        root = caller.task.partition("/")[0]
        pots: dict[str, Pot] = {}
        for budget in self.budgets:
            covers_kind = record.kind == "model" or budget.measure == "calls"
            if covers_kind and (pot := budget.pot(caller.key, caller.agent, record.priority, root, now)):
                # Two budgets that differ only in their cap share a pot, and the lower cap holds.
                if pot.key not in pots or pot.cap < pots[pot.key].cap:
                    pots[pot.key] = pot
                if task and budget.per == "task":
                    task.pots[pot.key] = pots[pot.key]
        # A child cannot get out of its parent's budget by taking another agent name.
        inherited = {key: pot for member in task.and_ancestors() for key, pot in member.pots.items()} if task else {}
        return list((inherited | pots).values())

    def claims(
        self, pots: list[Pot], name: str, price: Price | None, input_tokens: int, cap: int | None
    ) -> list[Claim]:
        """Raises Refusal for a call that is already known not to fit, so that it does not queue for nothing."""
        # All of the input may turn out to be a cache write, which can cost more than plain input.
        written = input_tokens if price and price.cache_write > price.input else 0
        least = Usage(input_tokens, 1 if cap is None else cap, cache_written=written)
        most = Usage(input_tokens, UNCAPPED_OUTPUT_TOKENS, cache_written=written) if cap is None else least
        claims = []
        for pot in pots:
            if pot.measure == "usd" and price is None and input_tokens:
                cause = f"The budget of {pot.label} covers this call, but the price of {name} is not known."
                raise Refusal(Reason.BUDGET, f"{cause} Give the model a `price` in the config.")
            claim = Claim(pot, *(_amount(pot, usage, price.dollars(usage) if price else 0) for usage in (least, most)))
            if not pot.has_room(spent := self._store.accounts.spent(pot), claim.least):
                raise pot.refusal(spent, claim.least)
            claims.append(claim)
        return claims

    def new_reservation(self) -> str:
        return f"{self._node}-{next(self._numbers)}"

    def settle(self, reservation: str, pots: list[Pot], usage: Usage | None, dollars: float) -> None:
        """`usage` is None for an attempt that the provider did not take."""
        spent = [(pot, _amount(pot, usage, dollars)) for pot in pots] if usage else []
        self._store.settle(reservation, spent)
        for observer in self.observers:
            observer(spent)


def _amount(pot: Pot, usage: Usage, dollars: float) -> float:
    return dollars if pot.measure == "usd" else usage.input + usage.output if pot.measure == "tokens" else 1
