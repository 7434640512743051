"""What a call uses (`Usage`), and what that takes from a gate's limits (`Cost`)."""

from typing import Literal

from msgspec import Struct

Unit = Literal["calls", "slots", "tokens", "input", "output", "footprint"]


class Cost(Struct, frozen=True, gc=False, array_like=True):
    """A charge in every unit that a limit can count, so that a limit which is learned later finds its figure."""

    calls: float = 0
    slots: float = 0
    tokens: float = 0  # As the provider counts them against its limit on tokens a minute.
    input: float = 0
    output: float = 0
    footprint: float = 0  # All that the call may occupy while it runs: its input and its cap.

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(
            self.calls + other.calls * times,
            self.slots + other.slots * times,
            self.tokens + other.tokens * times,
            self.input + other.input * times,
            self.output + other.output * times,
            self.footprint + other.footprint * times,
        )

    def minus(self, other: "Cost") -> "Cost":
        return Cost(
            self.calls - other.calls,
            self.slots - other.slots,
            self.tokens - other.tokens,
            self.input - other.input,
            self.output - other.output,
            self.footprint - other.footprint,
        )

    @property
    def weight(self) -> float:
        """The measure of fair shares and floors: tokens, or requests for a call that has no tokens."""
        return self.tokens or self.calls or 1


NOTHING = Cost()
ONE_CALL = Cost(calls=1, slots=1)
ONE_SLOT = Cost(slots=1)


class Usage(Struct, frozen=True, gc=False):
    """The tokens of one call. Input includes cache reads and writes, and output includes reasoning."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0
    estimated: bool = False

    def plus(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_written + other.cache_written,
            self.reasoning + other.reasoning,
            self.estimated or other.estimated,
        )


NO_USAGE = Usage()


class Accounting(Struct, frozen=True):
    """How a provider turns a call into a charge against its per-minute limits."""

    # What `tpm` counts besides the input:
    #   cap       the whole cap, with no refund
    #   larger    as much of the cap as exceeds the input
    #   used      the output that was produced
    #   reserved  the whole cap while the call runs, and then the output that was produced
    #   free      nothing
    output: Literal["cap", "larger", "used", "free", "reserved"] = "used"
    cache_reads_free: bool = False
    output_factor: float = 1  # What each token of output that was produced counts for.

    def cost(self, usage: Usage, cap: int | None, *, has_ended: bool = False) -> Cost:
        counted_input = usage.input - usage.cached if self.cache_reads_free else usage.input
        most_output = usage.output if cap is None else cap
        if self.output == "cap" or (self.output == "reserved" and cap is not None and not has_ended):
            counted_output: float = most_output
        elif self.output in ("used", "reserved"):
            counted_output = usage.output * self.output_factor
        elif self.output == "larger":
            counted_output = max(0, most_output - counted_input)
        else:
            counted_output = 0
        return Cost(1, 1, counted_input + counted_output, counted_input, usage.output, usage.input + most_output)
