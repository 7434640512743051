"""Caps on spend. A call reserves the most that it can cost, and settles on what it did cost."""

import time
from calendar import timegm
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Reason, Refusal

Measure = Literal["usd", "tokens", "calls"]
Period = Literal["hour", "day", "month", "task"]
TASK_POT_SECONDS = 86_400.0
POTS_MAX = 200_000


class Pot(Struct, frozen=True):
    """One sum of money, tokens or calls, for one period. Its key names the budget, whom it covers, and the period."""

    key: str
    label: str
    measure: Measure
    cap: float
    ends_at: float

    def has_room(self, used: float, wanted: float) -> bool:
        return used + wanted <= self.cap * (1 + 1e-9)  # ten times 0.1 must fit in 1

    def refusal(self, used: float, wanted: float) -> Refusal:
        amounts = [f"${n:,.4f}" if self.measure == "usd" else f"{n:,.0f} {self.measure}" for n in (used, wanted)]
        return Refusal(
            Reason.BUDGET,
            f"The budget of {self.label} has {amounts[0]} spent or reserved, and this call may take {amounts[1]}. "
            "Lower the call's output cap, wait for the next period, or raise the budget.",
        )


class Claim(Struct, frozen=True):
    """What a call wants of a pot: `most`, or what is left if that is less, but no less than `least`."""

    pot: Pot
    least: float
    most: float
    withheld: float = 0.0  # for nodes that cannot be asked


class Budget(Struct, frozen=True):
    measure: Measure
    cap: float
    per: Period
    agent: str | None = None  # patterns
    key: str | None = None
    priority: Priority | None = None
    each: bool = False

    def pot(self, key: str, agent: str, priority: Priority, root_task: str, now: float) -> Pot | None:
        """The pot that a call draws on, if this budget covers it."""
        if (
            (self.priority is not None and self.priority is not priority)
            or (self.agent is not None and not fnmatchcase(agent, self.agent))
            or (self.key is not None and not fnmatchcase(key, self.key))
            or (self.per == "task" and not root_task)
        ):
            return None
        whom = self._whom(key, agent)
        if self.per == "task":
            period, ends_at, span = f"{key}/{root_task}", now + TASK_POT_SECONDS, f"task {root_task}"
        else:
            began_at, ends_at = _period(self.per, now)
            period, span = str(began_at), self.per
        cap = f"${self.cap:,g}" if self.measure == "usd" else f"{self.cap:,.0f} {self.measure}"
        # The cap is no part of the key: raising a budget keeps what was spent.
        pot_key = f"{self.measure}|{self.per}|{self.agent}|{self.key}|{whom}|{period}"
        return Pot(pot_key, f"{cap} per {span} for {whom}", self.measure, self.cap, ends_at)

    def _whom(self, key: str, agent: str) -> str:
        by_agent = self.each and (self.agent is not None or self.key is None)
        parts = {
            "agent": (agent or "(unnamed)") if by_agent else self.agent,
            "key": key if self.each and self.key is not None else self.key,
            "priority": self.priority,
        }
        return ", ".join(f"{name} {value!s}" for name, value in parts.items() if value is not None) or "all calls"


def _period(per: Period, now: float) -> tuple[int, int]:
    if per == "month":
        year, month = time.gmtime(now)[:2]
        return timegm((year, month, 1, 0, 0, 0)), timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))
    seconds = 3600 if per == "hour" else 86_400
    began_at = int(now // seconds) * seconds
    return began_at, began_at + seconds


class Account(Struct):
    pot: Pot
    spent: float = 0.0
    reserved: float = 0.0


class Accounts:
    """What is spent and reserved of each pot."""

    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}
        self._reservations: dict[str, list[tuple[Account, float]]] = {}
        self._swept_at = 0.0

    def spent(self, pot: Pot) -> float:
        account = self._accounts.get(pot.key)
        return account.spent if account else 0.0

    def of(self, pot: Pot) -> Account:
        return self._accounts.get(pot.key) or self._accounts.setdefault(pot.key, Account(pot))

    def restore(self, pot: Pot, spent: float) -> None:
        self.of(pot).spent = max(self.of(pot).spent, spent)

    def reserve(self, call: str, claims: list[Claim], now: float) -> None:
        """All or none. Raises Refusal."""
        if now - self._swept_at > 60:
            self.current(now)
        amounts = []
        for claim in claims:
            # Forgetting a pot to make room would hand out its money again.
            if claim.pot.key not in self._accounts and len(self._accounts) >= POTS_MAX:
                raise Refusal(Reason.BUDGET, f"{POTS_MAX:,} budget pots are open. Use fewer agent or task names.")
            account = self.of(claim.pot)
            used = account.spent + account.reserved + claim.withheld
            if not claim.pot.has_room(used, claim.least):
                raise claim.pot.refusal(used, claim.least)
            amounts.append((claim.pot, min(claim.most, claim.pot.cap - used)))
        self.hold(call, amounts)

    def hold(self, call: str, amounts: list[tuple[Pot, float]]) -> None:
        held = self._reservations[call] = [(self.of(pot), amount) for pot, amount in amounts]
        for (account, amount), (pot, _) in zip(held, amounts, strict=True):
            account.pot, account.reserved = pot, account.reserved + amount

    def settle(self, call: str, spent: list[tuple[Pot, float]]) -> list[Pot]:
        """Returns the pots that the call had reserved from."""
        held = self._reservations.pop(call, [])
        for account, amount in held:
            account.reserved -= amount
        for pot, amount in spent:
            self.of(pot).spent += amount
        return [account.pot for account, _ in held]

    def current(self, now: float) -> list[Account]:
        """Those whose period has not ended. The others are forgotten."""
        self._accounts = {key: account for key, account in self._accounts.items() if account.pot.ends_at > now}
        self._swept_at = now
        return list(self._accounts.values())
