"""A limit is a bucket, which refills with time, or a stock, which calls hold while they run and then give back."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.cost import Cost, Unit
from swarmgate.core.estimate import Estimate
from swarmgate.core.refusal import Reason, Refusal

PER_MINUTE: dict[str, Unit] = {"rpm": "calls", "tpm": "tokens", "input_tpm": "input", "output_tpm": "output"}
CONCURRENCY = "concurrency"
CONCURRENT_TOKENS = "concurrent_tokens"
STAGGER = "stagger_ms"
# These three are inferred from 429s.
PAUSE = "pause"
PACE = "pace"
AT_ONCE = "calls_at_once"
# The size of a prompt is an estimate, so near a limit that nobody configured the provider is left to decide.
_LEARNED_LIMIT_SLACK = 1.5


class Room(IntEnum):
    """How much of a limit lower priorities leave for higher ones. The values are part of the store's format."""

    USUAL = 0
    LITTLE = 1  # It is a bucket that does not refill steadily, so what is kept back would be lost.
    NONE = 2


class Limit(Struct, frozen=True, gc=False, array_like=True):
    """One bound on what a gate lets through. How much of it is left, its level, is kept by the store."""

    name: str  # Its key in the config.
    unit: Unit
    size: float
    refill_per_second: float = 0.0  # Zero for a stock.
    learned: bool = False
    inferred: bool = False  # It was learned from refusals.
    room: Room = Room.USUAL

    @property
    def is_from_latency(self) -> bool:
        return self.learned and self.name == CONCURRENCY

    @property
    def figure(self) -> float:
        """The limit as people state it: a minute's worth of a bucket, or the whole of a stock."""
        return self.refill_per_second * 60 or self.size


def per_minute(
    name: str, amount: float, burst_seconds: float = 60, *, learned: bool = False, room: Room = Room.USUAL
) -> Limit:
    return Limit(name, PER_MINUTE[name], max(1.0, amount * burst_seconds / 60), amount / 60, learned, room=room)


def slots(count: int, *, learned: bool = False) -> Limit:
    return Limit(CONCURRENCY, "slots", count, learned=learned)


def concurrent_tokens(count: int) -> Limit:
    return Limit(CONCURRENT_TOKENS, "footprint", count)


def stagger(milliseconds: float) -> Limit:
    return Limit(STAGGER, "calls", 1, 1000 / milliseconds)


def settled_level(limit: Limit, level: float, refund: float, ceiling: float) -> float:
    """A bucket's level after a settlement, which can leave it at most one bucket in debt.

    Without that bound, one absurd report of usage would close the gate for days. A short bucket that a single large
    grant has already put deeper in debt stays where it is. No debt takes over a minute to repay, though: a greater
    one was run up under a higher limit. store/lua/exchange.lua has the same rule.
    """
    settled = min(level + refund, limit.size, ceiling)
    if settled >= -limit.size:
        return settled
    earlier_debt = min(-level, 60 * limit.refill_per_second)
    return max(settled, -max(limit.size, earlier_debt))


def cost_within(limits: Iterable[Limit], estimate: Estimate, gate_name: str) -> Cost:
    """What to take from these limits at the grant. Raises Refusal if the call can never fit one of them.

    Only the certain part of the estimate can refuse a call. The guess at its answer is cut down to fit.
    """
    cost = estimate.cost
    for limit in limits:
        if getattr(cost, limit.unit) > limit.figure:
            certain = getattr(estimate.certain_cost(), limit.unit)
            if _can_never_fit(limit, certain):
                raise _too_large(limit, certain, gate_name)
            cost = replace(cost, **{limit.unit: max(certain, limit.figure)})
    return cost


def _can_never_fit(limit: Limit, amount: float) -> bool:
    if limit.unit in ("calls", "slots"):
        # One request always fits, even under `rpm: 0.5`. A learned limit may be low only for the moment.
        return amount > max(1, limit.figure) and not limit.learned
    return amount > limit.figure * (_LEARNED_LIMIT_SLACK if limit.learned else 1)


def _too_large(limit: Limit, amount: float, gate_name: str) -> Refusal:
    if limit.unit in ("calls", "slots"):
        size = f"This batch holds {amount:,.0f} calls"
        remedy = "Send fewer calls in each batch."
    else:
        size = f"This call counts as about {amount:,.0f} tokens"
        remedy = "Shorten the prompt or lower the output cap."
    bound = f"{limit.name} of {gate_name} is {limit.figure:,.0f}"
    return Refusal(Reason.TOO_LARGE, f"{size}, and {bound}, so it can never run. {remedy}")
