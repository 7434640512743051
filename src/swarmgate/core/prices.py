"""Dollars for tokens."""

from msgspec import Struct

from swarmgate.core.cost import Usage


class Price(Struct, frozen=True):
    """Dollars per million tokens. Some models charge more, for the whole call, above an input size."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    above: "tuple[int, Price] | None" = None

    def dollars(self, usage: Usage) -> float:
        if self.above and usage.input > self.above[0]:
            return self.above[1].dollars(usage)
        fresh = max(0, usage.input - usage.cached - usage.cache_written)
        cache = usage.cached * self.cached_input + usage.cache_written * self.cache_write
        return (fresh * self.input + cache + usage.output * self.output) / 1e6
