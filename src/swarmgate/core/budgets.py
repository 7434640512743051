"""Caps on spend. An attempt reserves the most that it can cost, and is then charged what it did cost."""

import time
from calendar import timegm
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from swarmgate.core.cost import Usage
from swarmgate.core.estimate import Estimate
from swarmgate.core.prices import UNCOUNTED_MEDIA
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.refusal import Reason, Refusal

Measure = Literal["usd", "tokens", "calls"]
Period = Literal["hour", "day", "week", "month", "task"]
TASK_POT_SECONDS = 86_400.0
POTS_MAX = 200_000
UNCAPPED_OUTPUT_TOKENS = 16_384  # Reserved for a call that sets no cap, or what is left if that is less.
DEFAULT_PRICE_EXAMPLE = "default_price: {input: 8, output: 40}"
_SWEEP_SECONDS = 60.0


class Pot(Struct, frozen=True):
    """The money, tokens or calls that one budget allows one party in one period. Its key names all three."""

    key: str
    label: str
    measure: Measure
    cap: float
    ends_at: float

    def has_room(self, used: float, wanted: float) -> bool:
        return used + wanted <= self.cap * (1 + 1e-9)  # Ten times 0.1 must fit in 1.

    def amount_for(self, estimate: Estimate, usage: Usage, dollars: float) -> float:
        """What an attempt with this usage and this price takes from the pot."""
        if self.measure == "usd":
            return dollars
        return usage.input + usage.output if self.measure == "tokens" else estimate.cost.calls

    def refusal(self, used: float, wanted: float) -> Refusal:
        cause = f"The budget of {self.label} has {self._shown(used)} spent or reserved"
        first_remedy = "Lower the call's output cap, wait" if used < self.cap and self.measure != "calls" else "Wait"
        remedy = f"{first_remedy} for the next period, or raise the budget."
        return Refusal(Reason.BUDGET, f"{cause}, and this call may take {self._shown(wanted)}. {remedy}")

    def _shown(self, amount: float) -> str:
        return f"${amount:,.4f}" if self.measure == "usd" else f"{amount:,.0f} {self.measure}"


class Claim(Struct, frozen=True):
    """What an attempt reserves of a pot: `most`, or what is left if that is less, but no less than `least`."""

    pot: Pot
    least: float
    most: float
    withheld: float = 0.0  # The part of the pot that belongs to nodes which cannot be asked.


def claim_on(pot: Pot, estimate: Estimate, served_by: str) -> Claim:
    """Raises Refusal if the pot counts dollars and the price is not known."""
    input_tokens = estimate.usage.input
    if pot.measure == "usd" and (remedy := _price_to_add(estimate, served_by)):
        cause = f"The budget of {pot.label} covers this call, but the price of {served_by} is not known."
        raise Refusal(Reason.BUDGET, f"{cause} {remedy}")

    def amount_with(output_tokens: int) -> float:
        dollars = estimate.most_dollars(output_tokens) if pot.measure == "usd" else 0.0
        return pot.amount_for(estimate, Usage(input_tokens, output_tokens), dollars)

    if estimate.cap is None:
        return Claim(pot, amount_with(1), amount_with(UNCAPPED_OUTPUT_TOKENS))
    amount = amount_with(estimate.cap)
    return Claim(pot, amount, amount)


def _price_to_add(estimate: Estimate, served_by: str) -> str | None:
    """What the config lacks before the call can be priced, if anything."""
    provider, _, model = served_by.partition("/")
    price = estimate.price
    if estimate.units.get(UNCOUNTED_MEDIA) and not (price and price.covers(estimate.units)):
        return f"Add `price: {{per_call: 0.5}}` under providers.{provider}.models.{model}, with your own figure."
    if price is None and estimate.usage.input:
        place = f"providers.{provider}"
        return f"Add `{DEFAULT_PRICE_EXAMPLE}` under {place}, with your own figures, or give the model a `price`."
    return None


class NoRoom(Exception):
    """A claim does not fit its pot now. `spent` is gone for good, and `reserved` is held by running attempts."""

    def __init__(self, claim: Claim, spent: float, reserved: float) -> None:
        super().__init__(claim.pot.label)
        self.claim = claim
        self.spent = spent
        self.reserved = reserved

    @property
    def may_pass(self) -> bool:
        """Whether the claim may fit once the running attempts have settled.

        They mostly use far fewer tokens than they reserve. A reserved call is almost always spent.
        """
        pot = self.claim.pot
        return pot.measure != "calls" and pot.has_room(self.spent, self.claim.least)

    def refusal(self) -> Refusal:
        return self.claim.pot.refusal(self.spent + self.reserved, self.claim.least)


class Budget(Struct, frozen=True):
    """One entry of the config's `budgets`, for one measure."""

    measure: Measure
    cap: float
    per: Period
    agent: str | None = None  # A pattern.
    key: str | None = None  # A pattern.
    priority: Priority | None = None
    each: bool = False
    enforce: bool = True
    warn_at: float | None = None

    def pot(self, key: str, agent: str, priority: Priority, root_task: str, now: float) -> Pot | None:
        """The pot that a call draws on, if this budget covers it."""
        if not self._covers(key, agent, priority, root_task):
            return None
        party = self._party(key, agent)
        if self.per == "task":
            period = f"{key}/{root_task}"
            period_label = f"task {root_task}"
            ends_at = now + TASK_POT_SECONDS
        else:
            began_at, ends_at = _period(self.per, now)
            period = str(began_at)
            period_label = self.per
        # The cap is no part of the key, so raising a budget keeps what was spent.
        pot_key = f"{self._key_beginning}{party}|{period}"
        return Pot(pot_key, f"{self._cap_in_words} per {period_label} for {party}", self.measure, self.cap, ends_at)

    def may_own(self, pot: Pot) -> bool:
        """Whether its pots have keys like this one's. Pots also come from other nodes, the ledger and older configs."""
        if not pot.key.startswith(self._key_beginning):
            return False
        if not self.each:
            return pot.label.endswith(f" for {self._party('', '')}")
        return self.priority is next((each for each in PRIORITIES if pot.label.endswith(f", priority {each!s}")), None)

    def with_own_cap(self, pot: Pot) -> Pot:
        """A pot that it owns, as it would be made now."""
        if pot.cap == self.cap:
            return pot
        label = f"{self._cap_in_words} per {pot.label.partition(' per ')[2]}"
        return Pot(pot.key, label, pot.measure, self.cap, pot.ends_at)

    @property
    def _cap_in_words(self) -> str:
        return f"${self.cap:,g}" if self.measure == "usd" else f"{self.cap:,.0f} {self.measure}"

    @property
    def _key_beginning(self) -> str:
        return f"{self.measure}|{self.per}|{self.agent}|{self.key}|"

    def _covers(self, key: str, agent: str, priority: Priority, root_task: str) -> bool:
        return (
            (self.priority is None or self.priority is priority)
            and (self.agent is None or fnmatchcase(agent, self.agent))
            and (self.key is None or fnmatchcase(key, self.key))
            and (self.per != "task" or bool(root_task))
        )

    def _party(self, key: str, agent: str) -> str:
        """Who shares the pot. With `each`, the call's own names take the place of the patterns."""
        parts = {"agent": self.agent, "key": self.key, "priority": self.priority}
        if self.each and (self.agent is not None or self.key is None):
            parts["agent"] = agent or "(unnamed)"
        if self.each and self.key is not None:
            parts["key"] = key
        return ", ".join(f"{name} {value!s}" for name, value in parts.items() if value is not None) or "all calls"


def sharers_of(pot: Pot, budgets: list[Budget]) -> list[Budget]:
    """The budgets that count in a pot's balance. They differ at most in their caps, and in being enforced."""
    alike = [budget for budget in budgets if budget.may_own(pot)]
    return [budget for budget in alike if not budget.each] or alike


def owners_of(pot: Pot, budgets: list[Budget]) -> list[Budget]:
    """The budgets that a pot stands for. Its own cap may have been changed since it was made."""
    sharers = sharers_of(pot, budgets)
    return [budget for budget in sharers if budget.cap == pot.cap] or sharers


def _period(per: Period, now: float) -> tuple[int, int]:
    """When the hour, day or month of `now` begins and ends, in UTC."""
    if per == "month":
        year, month = time.gmtime(now)[:2]
        return timegm((year, month, 1, 0, 0, 0)), timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))
    seconds = 3600 if per == "hour" else 86_400
    began_at = int(now // seconds) * seconds
    return began_at, began_at + seconds


class PotBalance(Struct):
    """What has been spent of one pot, and what running attempts have reserved of it."""

    pot: Pot
    spent: float = 0.0
    reserved: float = 0.0


class Balances:
    """The balance of every open pot, and the reservations that make it up."""

    def __init__(self) -> None:
        self._balances: dict[str, PotBalance] = {}
        self._reservations: dict[str, list[tuple[PotBalance, float]]] = {}
        self._swept_at = 0.0

    def spent(self, pot: Pot) -> float:
        balance = self._balances.get(pot.key)
        return balance.spent if balance else 0.0

    def of(self, pot: Pot) -> PotBalance:
        return self._balances.get(pot.key) or self._balances.setdefault(pot.key, PotBalance(pot))

    def restore(self, pot: Pot, spent: float) -> None:
        balance = self.of(pot)
        balance.spent = max(balance.spent, spent)

    def check_room(self, claim: Claim) -> None:
        """Raises Refusal if what has been spent leaves no room for the claim."""
        spent = self.spent(claim.pot)
        if not claim.pot.has_room(spent, claim.least):
            raise claim.pot.refusal(spent, claim.least)

    def open(self, pot: Pot, pots_max: int, now: float) -> bool:
        """Give a balance to a pot in which nothing is reserved. Returns False if too many are open."""
        self._sweep_if_due(now)
        if pot.key not in self._balances and len(self._balances) >= pots_max:
            return False
        self.of(pot).pot = pot  # Its cap may have been changed.
        return True

    def reserve(self, reservation: str, claims: list[Claim], now: float) -> None:
        """Reserve all of the claims or none. Raises NoRoom, or Refusal if there are too many pots."""
        self._sweep_if_due(now)
        self.hold(reservation, [(claim.pot, self.amount_to_reserve(claim)) for claim in claims])

    def _sweep_if_due(self, now: float) -> None:
        if now - self._swept_at > _SWEEP_SECONDS:
            self.current(now)

    def amount_to_reserve(self, claim: Claim) -> float:
        # Forgetting a pot to make room would hand out its money again.
        if claim.pot.key not in self._balances and len(self._balances) >= POTS_MAX:
            raise Refusal(Reason.BUDGET, f"{POTS_MAX:,} budget pots are open. Use fewer agent or task names.")
        balance = self.of(claim.pot)
        spent = balance.spent + claim.withheld
        if not claim.pot.has_room(spent + balance.reserved, claim.least):
            raise NoRoom(claim, spent, balance.reserved)
        return min(claim.most, claim.pot.cap - spent - balance.reserved)

    def hold(self, reservation: str, amounts: list[tuple[Pot, float]]) -> None:
        """Note a reservation that is known to fit."""
        held = self._reservations[reservation] = []
        for pot, amount in amounts:
            balance = self.of(pot)
            balance.pot = pot  # Its cap may have been changed.
            balance.reserved += amount
            held.append((balance, amount))

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> list[Pot]:
        """Give up a reservation, and add what was spent. Returns the pots that it had reserved from."""
        held = self._reservations.pop(reservation, [])
        for balance, amount in held:
            balance.reserved -= amount
        for pot, amount in spent:
            self.of(pot).spent += amount
        return [balance.pot for balance, _ in held]

    def current(self, now: float) -> list[PotBalance]:
        """The balances whose period has not ended. The others are forgotten."""
        self._balances = {key: balance for key, balance in self._balances.items() if balance.pot.ends_at > now}
        self._swept_at = now
        return list(self._balances.values())
