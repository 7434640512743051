"""What an attempt is expected to use, and the amounts that the table of endings turns that into."""

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.cost import NO_USAGE, NOTHING, Accounting, Cost, Usage
from swarmgate.core.endings import CONSEQUENCES, Charge, Ending
from swarmgate.core.prices import Price


class Estimate(Struct, frozen=True, gc=False):
    """All that is known about an attempt's size before it is sent."""

    cost: Cost  # What it takes from a gate's limits.
    usage: Usage = NO_USAGE
    cap: int | None = 0  # The most output that all of its answers may have together. None where it sets no cap.
    streams: bool = False
    accounting: Accounting | None = None  # None for a tool or an agent, which count requests and no tokens.
    price: Price | None = None

    @staticmethod
    def of_requests(count: int) -> "Estimate":
        """For a tool or an agent. A batch is several requests, which the tool may work on all at once."""
        return Estimate(Cost(calls=count, slots=count))

    def at(self, accounting: Accounting, price: Price | None, *, is_warm: bool) -> "Estimate":
        """The same model call at one deployment. Only the warm one has any of its prompt in a cache."""
        usage = self.usage if is_warm or not self.usage.cached else replace(self.usage, cached=0)
        if usage is self.usage and accounting == self.accounting and price is self.price:
            return self
        return Estimate(accounting.cost(usage, self.cap), usage, self.cap, self.streams, accounting, price)

    def certain_cost(self) -> Cost:
        """The part of the cost that does not rest on a guess at the length of the answer."""
        if self.accounting is None:
            return self.cost
        return self.accounting.cost(replace(self.usage, output=0), self.cap)

    def usage_at_cap(self) -> Usage:
        """If the answer runs to its cap. Without a cap there is only the guess."""
        return self.usage if self.cap is None else replace(self.usage, output=self.cap)

    def quota_charge(self, ending: Ending, taken: Cost, known: Usage | None) -> Cost:
        """What the gate's limits are charged in the end. `taken` is what they were charged at the grant."""
        charge = CONSEQUENCES[ending].quota
        if charge is Charge.NOTHING:
            return NOTHING
        if self.accounting is None or (known is None and charge is Charge.ESTIMATE):
            return taken
        if known is None and charge is Charge.REQUEST:
            return Cost(taken.calls, taken.slots)
        return self.accounting.cost(known or self._assumed_usage(charge), self.cap)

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
