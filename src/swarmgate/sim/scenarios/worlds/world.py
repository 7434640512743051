"""What a seed draws: a provider's limits, its manners, its trouble, and the load on it."""

import math
import random
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

T = TypeVar("T")

Shape = Literal["bucket", "fixed window", "sliding window", "cap", "none"]
RetryAfter = Literal["absent", "whole seconds", "exact", "a constant"]
Headers = Literal["none", "true", "true, with no reset time", "about another limit"]
Trouble = Literal["none", "random errors", "limit changes", "neighbour", "outage", "broken agents"]

SECONDS = 600.0
OUTAGE_SECONDS = 20.0
CRITICAL_SHARE = 0.1  # Of the limit.


@dataclass(frozen=True)
class WorldLimit:
    """One of a provider's limits. A limit on tokens is stated in calls of the mean size."""

    shape: Shape
    counts_tokens: bool
    calls_per_second: float
    holds_calls: float  # The size of the bucket, the allowance of one window, or the calls at once.

    def describe(self) -> str:
        if self.shape == "cap":
            return f"a cap of {self.holds_calls:g} calls at once"
        unit = "tokens" if self.counts_tokens else "calls"
        seconds = self.holds_calls / self.calls_per_second
        return f"a {self.shape} of {seconds:.0f} s in {unit}, worth {self.calls_per_second:.1f} calls a second"


@dataclass(frozen=True)
class World:
    """One provider and its callers. The fields after `trouble` matter only to the trouble that they name."""

    seed: int
    limits: tuple[WorldLimit, ...]
    calls_per_second: float  # What the tightest limit is worth. With no limit, it only scales the load.
    load: float  # What the trivial callers offer, as a multiple of that.
    answer_seconds: float  # The mean.
    refusal_seconds: float = 0.05
    retry_after: RetryAfter = "absent"
    constant_retry_after_seconds: int = 1
    refusals_use_quota: bool = False
    headers: Headers = "none"
    trouble: Trouble = "none"
    trouble_at: float = 0.0
    error_status: int = 429
    error_share: float = 0.0
    limit_factor: float = 1.0
    neighbour_share: float = 0.0
    broken_agents: int = 0
    seconds: float = SECONDS

    @property
    def trivial_callers(self) -> int:
        return math.ceil(self.load * self.calls_per_second * self.answer_seconds)

    @property
    def has_roomy_limits(self) -> bool:
        return all(limit.holds_calls * min(1.0, self.limit_factor) > 4 for limit in self.limits)

    @property
    def has_true_headers(self) -> bool:
        """No header describes a cap, so there must be another limit for them to be true of."""
        return self.headers.startswith("true") and any(limit.shape != "cap" for limit in self.limits)

    def describe(self) -> list[str]:
        limits = ", and ".join(limit.describe() for limit in self.limits) or "none"
        retry_after: str = self.retry_after
        if retry_after == "a constant":
            retry_after = f"always {self.constant_retry_after_seconds} s"
        quota = "use quota" if self.refusals_use_quota else "use no quota"
        return [
            f"Limits: {limits}.",
            f"Refusals take {self.refusal_seconds * 1000:.0f} ms and {quota}. Retry-After is {retry_after}.",
            f"Limit headers: {self.headers}.",
            f"Trouble: {self._describe_trouble()}.",
            f"Load: {self.trivial_callers:,} trivial callers offer {self.load * self.calls_per_second:.1f} calls a "
            f"second, and critical calls {CRITICAL_SHARE * self.calls_per_second:.2f}. All retry until they succeed.",
            f"An answer takes {self.answer_seconds:.1f} s on average.",
        ]

    def _describe_trouble(self) -> str:
        return {
            "none": "none",
            "random errors": f"{self.error_share:.0%} of calls draw a {self.error_status}, at any load",
            "limit changes": f"the limits are multiplied by {self.limit_factor:g} at {self.trouble_at:.0f} s",
            "neighbour": f"a neighbour on the account offers {self.neighbour_share:.0%} of the limit",
            "outage": f"an outage of {OUTAGE_SECONDS:.0f} s at {self.trouble_at:.0f} s",
            "broken agents": f"the calls of {self.broken_agents} more trivial agents always draw {self.error_status}",
        }[self.trouble]


def draw_world(seed: int) -> World:
    rng = random.Random(f"world {seed}")
    answer_seconds = _log_uniform(rng, 0.3, 30)
    drawn = [_draw_limit(rng, answer_seconds) for _ in range(rng.choice([1, 2]))]
    limits = tuple(limit for limit in drawn if limit.shape != "none")
    troubles: tuple[Trouble, ...] = get_args(Trouble)[1:]
    trouble = rng.choice(troubles) if rng.random() < 0.5 else "none"

    def only_for(kind: Trouble, value: T, otherwise: T) -> T:
        return value if trouble == kind else otherwise

    return World(
        seed=seed,
        limits=limits,
        calls_per_second=min(limit.calls_per_second for limit in limits or drawn),
        load=rng.uniform(0.3, 5),
        answer_seconds=answer_seconds,
        refusal_seconds=rng.uniform(0.03, 0.2),
        retry_after=rng.choice(get_args(RetryAfter)),
        constant_retry_after_seconds=rng.choice([1, 5, 20]),
        refusals_use_quota=rng.random() < 0.5,
        headers=rng.choice(get_args(Headers)),
        trouble=trouble,
        trouble_at=rng.uniform(0.2, 0.7) * SECONDS,
        error_status=rng.choice(only_for("broken agents", [402, 429, 500], [429, 429, 500, 503])),
        error_share=only_for("random errors", rng.uniform(0.01, 0.2), 0.0),
        limit_factor=only_for("limit changes", rng.choice([4, 0.5]), 1.0),
        neighbour_share=only_for("neighbour", rng.uniform(0.2, 0.5), 0.0),
        broken_agents=only_for("broken agents", rng.randint(1, 5), 0),
    )


def _draw_limit(rng: random.Random, answer_seconds: float) -> WorldLimit:
    shape: Shape = rng.choice(get_args(Shape))
    counts_tokens = rng.random() < 0.5
    calls_per_second = _log_uniform(rng, 0.5, 50)
    if shape in ("bucket", "none"):
        return WorldLimit(shape, counts_tokens, calls_per_second, max(1.0, calls_per_second * _log_uniform(rng, 1, 60)))
    seconds = answer_seconds if shape == "cap" else rng.choice([1, 10, 60])
    holds_calls = max(1, round(calls_per_second * seconds))
    return WorldLimit(shape, counts_tokens and shape != "cap", holds_calls / seconds, holds_calls)


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
