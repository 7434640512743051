"""A limit is a bucket that refills with time, or a stock that calls hold and give back."""

from msgspec import Struct

from swarmgate.core.cost import Unit

PER_MINUTE: dict[str, Unit] = {"rpm": "calls", "tpm": "tokens", "input_tpm": "input", "output_tpm": "output"}
CONCURRENCY = "concurrency"
STAGGER = "stagger_ms"


class Limit(Struct, frozen=True, gc=False, array_like=True):
    name: str  # its key in the config
    unit: Unit
    size: float
    refill_per_second: float = 0.0  # zero for a stock
    learned: bool = False

    @property
    def figure(self) -> float:
        """The limit as people state it: a minute's worth of a bucket, or the whole of a stock."""
        return self.refill_per_second * 60 or self.size


def per_minute(name: str, amount: float, burst_seconds: float = 60, *, learned: bool = False) -> Limit:
    return Limit(name, PER_MINUTE[name], max(1.0, amount * burst_seconds / 60), amount / 60, learned)


def slots(count: int, *, learned: bool = False) -> Limit:
    return Limit(CONCURRENCY, "slots", count, learned=learned)


def concurrent_tokens(count: int) -> Limit:
    return Limit("concurrent_tokens", "footprint", count)


def stagger(milliseconds: float) -> Limit:
    return Limit(STAGGER, "calls", 1, 1000 / milliseconds)
