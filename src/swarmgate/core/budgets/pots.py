"""A pot, a claim on it, and the two reasons for which a claim fails."""

import time
from typing import Literal

from msgspec import Struct

from swarmgate.core.cost import Usage
from swarmgate.core.estimate import Estimate
from swarmgate.core.prices import UNCOUNTED_MEDIA

Measure = Literal["usd", "tokens", "calls"]
Period = Literal["hour", "day", "week", "month", "task"]
UNCAPPED_OUTPUT_TOKENS = 16_384  # Reserved for a call that sets no cap, or what is left if that is less.
DEFAULT_PRICE_EXAMPLE = "default_price: {input: 8, output: 40}"


def count_in_words(count: float, measure: Measure) -> str:
    """Such as "1 call" or "2,000 tokens"."""
    figure = f"{count:,.0f}"
    return f"{figure} {measure.removesuffix('s') if figure == '1' else measure}"


class Pot(Struct, frozen=True):
    """The money, tokens or calls that one budget allows one party in one period. Its key names all three.

    Its fields are part of the formats of the store and the ledger.
    """

    key: str
    label: str
    measure: Measure
    cap: float
    ends_at: float

    @property
    def resets_at(self) -> float | None:
        """A task's pot has no next period."""
        return None if self.key.startswith(f"{self.measure}|task|") else self.ends_at

    def has_room(self, used: float, wanted: float) -> bool:
        return used + wanted <= self.cap * (1 + 1e-9)  # Ten times 0.1 must fit in 1.

    def amount_for(self, estimate: Estimate, usage: Usage, dollars: float) -> float:
        """What an attempt with this usage and this price takes from the pot."""
        if self.measure == "usd":
            return dollars
        return usage.input + usage.output if self.measure == "tokens" else estimate.cost.calls

    def in_words(self, amount: float) -> str:
        return f"${amount:,.4f}" if self.measure == "usd" else count_in_words(amount, self.measure)

    def reset_in_words(self) -> str:
        """A sentence, or nothing for a task's pot."""
        if self.resets_at is None:
            return ""
        return time.strftime("It resets on %Y-%m-%d at %H:%M UTC.", time.gmtime(self.resets_at))


class Claim(Struct, frozen=True):
    """What an attempt reserves of a pot: `most`, or what is left if that is less, but no less than `least`."""

    pot: Pot
    least: float
    most: float
    withheld: float = 0.0  # The part of the pot that belongs to nodes which cannot be asked.


def claim_on(pot: Pot, estimate: Estimate, served_by: str) -> Claim:
    """Raises NoPrice if the pot counts dollars and the price is not known."""
    input_tokens = estimate.usage.input
    if pot.measure == "usd" and (remedy := _price_to_add(estimate, served_by)):
        raise NoPrice(pot, served_by, remedy)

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
        self.pot = claim.pot
        self.spent = spent
        self.reserved = reserved

    @property
    def may_pass(self) -> bool:
        """Whether the claim may fit once the running attempts have settled.

        They mostly use far fewer tokens than they reserve. A reserved call is almost always spent.
        """
        return self.pot.measure != "calls" and self.pot.has_room(self.spent, self.claim.least)

    def in_words(self, label: str, *, shows_spend: bool = True) -> str:
        pot = self.pot
        used = self.spent + self.reserved
        state = f"{pot.in_words(used)} spent or reserved" if shows_spend else "too little left"
        cause = f"The budget of {label} has {state}, and this call may take {pot.in_words(self.claim.least)}."
        first_remedy = "Lower the call's output cap, wait" if used < pot.cap and pot.measure != "calls" else "Wait"
        return f"{cause} {first_remedy} for the next period, or raise the budget. {pot.reset_in_words()}".rstrip()


class NoPrice(Exception):
    """A pot counts dollars, and the price of a call is not known."""

    def __init__(self, pot: Pot, served_by: str, remedy: str) -> None:
        super().__init__(pot.label)
        self.pot = pot
        self.served_by = served_by
        self._remedy = remedy

    def in_words(self, label: str) -> str:
        cause = f"The budget of {label} covers this call, but the price of {self.served_by} is not known."
        return f"{cause} {self._remedy}"
