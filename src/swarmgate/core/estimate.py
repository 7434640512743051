"""What an attempt is expected to use, and the amounts that the table of endings turns that into."""

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.cost import NO_USAGE, NOTHING, Accounting, Cost, Usage
from swarmgate.core.endings import CONSEQUENCES, Charge, Ending
from swarmgate.core.prices import HOUR_CACHE_WRITES, NO_UNITS, UNPRICED, Bill, Price, Units


class Estimate(Struct, frozen=True, gc=False):
    """All that is known about an attempt's size before it is sent."""

    cost: Cost  # What it takes from a gate's limits.
    usage: Usage = NO_USAGE
    cap: int | None = 0  # The most output that all of its answers may have together. None where it sets no cap.
    streams: bool = False
    accounting: Accounting | None = None  # None for a tool or an agent, which count requests and no tokens.
    price: Price | None = None
    tier: str = ""  # The service tier that it asks for.
    units: Units = NO_UNITS  # What its request shows besides tokens, such as the characters that are to be spoken.
    caches_for_an_hour: bool = False

    @staticmethod
    def of_requests(count: int) -> "Estimate":
        """For a tool or an agent. A batch is several requests, which the tool may work on all at once."""
        return Estimate(Cost(calls=count, slots=count))

    def at(self, accounting: Accounting, price: Price | None, *, is_warm: bool) -> "Estimate":
        """The same model call at one deployment. Only the warm one has any of its prompt in a cache."""
        usage = self.usage if is_warm or not self.usage.cached else replace(self.usage, cached=0)
        if usage is self.usage and accounting == self.accounting and price is self.price:
            return self
        return replace(self, cost=accounting.cost(usage, self.cap), usage=usage, accounting=accounting, price=price)

    def certain_cost(self) -> Cost:
        """The part of the cost that does not rest on a guess at the length of the answer."""
        if self.accounting is None:
            return self.cost
        return self.accounting.cost(replace(self.usage, output=0), self.cap)

    def usage_at_cap(self) -> Usage:
        """If the answer runs to its cap. Without a cap there is only the guess."""
        return self.usage if self.cap is None else replace(self.usage, output=self.cap)

    def most_dollars(self, output_tokens: int) -> float:
        """All of the input may turn out to be a cache write, and a cheaper tier may not be served. 0 if unpriced."""
        if self.price is None:
            return 0.0
        input_tokens = self.usage.input
        units = {**self.units, HOUR_CACHE_WRITES: input_tokens} if self.caches_for_an_hour else self.units
        usages = (Usage(input_tokens, output_tokens), Usage(input_tokens, output_tokens, cache_written=input_tokens))
        return max([self.price.dollars(usage, tier, units) for usage in usages for tier in {self.tier, ""}])

    def bill(self, usage: Usage) -> Bill:
        """For an attempt that has no reply to go by."""
        if self.price is None or not self.price.covers(self.units):
            return UNPRICED
        return Bill(self.price.dollars(usage, self.tier, self.units))

    def quota_charge(self, ending: Ending, taken: Cost, known: Usage | None) -> Cost:
        """What the gate's limits are charged in the end. `taken` is what they were charged at the grant."""
        charge = CONSEQUENCES[ending].quota
        if charge is Charge.NOTHING:
            return NOTHING
        if self.accounting is None:
            return taken
        if known is None and charge is Charge.ESTIMATE and self.accounting.output != "reserved":
            return taken
        if known is None and charge is Charge.REQUEST:
            return Cost(taken.calls, taken.slots)
        return self.accounting.cost(known or self._assumed_usage(charge), self.cap, has_ended=True)

    def budget_charge(self, ending: Ending, known: Usage | None) -> Usage | None:
        """The usage that budgets and the ledger are charged, or None if the attempt is free."""
        charge = CONSEQUENCES[ending].budget
        if charge is Charge.NOTHING:
            return None
        if self.accounting is None:
            return NO_USAGE
        if known is None and charge is Charge.REQUEST:
            return None
        return known or self._assumed_usage(charge)

    def _assumed_usage(self, charge: Charge) -> Usage:
        if charge is Charge.UNSEEN and self.streams:
            return replace(self.usage, output=0)
        return self.usage if charge is Charge.ESTIMATE else self.usage_at_cap()


ONE_REQUEST = Estimate.of_requests(1)
