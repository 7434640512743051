"""What a call uses, and what that costs at a gate."""

from typing import Literal

from msgspec import Struct

Unit = Literal["calls", "slots", "tokens", "input", "output", "footprint"]


class Cost(Struct, frozen=True, gc=False, array_like=True):
    """A charge in every unit that a limit can count, so that a limit learned later finds its figure."""

    calls: float = 0
    slots: float = 0
    tokens: float = 0  # as the provider counts them against tokens a minute
    input: float = 0
    output: float = 0
    footprint: float = 0  # all that the call may occupy while it runs: input and cap

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(
            self.calls + other.calls * times,
            self.slots + other.slots * times,
            self.tokens + other.tokens * times,
            self.input + other.input * times,
            self.output + other.output * times,
            self.footprint + other.footprint * times,
        )

    @property
    def weight(self) -> float:
        """The measure of fair shares and floors: tokens, or one for a call that has none."""
        return self.tokens or 1


NOTHING = Cost()
ONE_CALL = Cost(calls=1, slots=1)


class Usage(Struct, frozen=True, gc=False):
    """Tokens of one call. Input includes cache reads and writes, and output includes reasoning."""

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


class Accounting(Struct, frozen=True):
    """How a provider turns a call into a charge against its per-minute limits."""

    # What `tpm` counts beside input: the whole cap with no refund, as much of the cap as exceeds the
    # input, the output produced, or nothing.
    output: Literal["cap", "larger", "used", "free"] = "used"
    cache_reads_free: bool = False

    def cost(self, usage: Usage, cap: int | None) -> Cost:
        counted_input = usage.input - usage.cached if self.cache_reads_free else usage.input
        ceiling = usage.output if cap is None else cap
        if self.output == "larger":
            counted_output = max(0, ceiling - counted_input)
        else:
            counted_output = ceiling if self.output == "cap" else usage.output if self.output == "used" else 0
        return Cost(1, 1, counted_input + counted_output, counted_input, usage.output, usage.input + ceiling)
