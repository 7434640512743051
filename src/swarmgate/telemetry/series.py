"""The running totals behind the counters, and the samples that each gives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.prices import known_dollars
from swarmgate.core.refusal import Reason

WAIT_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)
_TOKEN_TYPES = ("input", "cached", "cache_written", "output", "reasoning")
_REFUSAL_REASONS = frozenset(reason.value for reason in Reason)

LooseSample = tuple[str, Sequence[str], float]  # a metric's name, the values of its labels, and its value


@dataclass(slots=True)
class Series:
    """Running totals for the calls of one priority at one gate."""

    outcomes: Counter[str] = field(default_factory=Counter)
    calls_by_wait: list[int] = field(default_factory=lambda: [0] * (len(WAIT_BUCKETS) + 1))
    wait_seconds: float = 0.0
    usage: Usage = NO_USAGE
    dollars: float = 0.0
    unpriced_calls: int = 0
    dollars_saved: float = 0.0
    steps: int = 0
    truncated_by_step: int = 0
    retries: int = 0

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    def add(self, other: "Series") -> None:
        self.outcomes.update(other.outcomes)
        self.calls_by_wait = [sum(pair) for pair in zip(self.calls_by_wait, other.calls_by_wait, strict=True)]
        self.wait_seconds += other.wait_seconds
        self.usage = self.usage.plus(other.usage)
        self.dollars += other.dollars
        self.unpriced_calls += other.unpriced_calls
        self.dollars_saved += other.dollars_saved
        self.steps += other.steps
        self.truncated_by_step += other.truncated_by_step
        self.retries += other.retries

    def samples(self, kind: str, labels: Sequence[str]) -> Iterator[LooseSample]:
        refusals = {reason: count for reason, count in self.outcomes.items() if reason in _REFUSAL_REASONS}
        yield from (("calls", [*labels, outcome], count) for outcome, count in self.outcomes.items())
        yield from (("refusals", [*labels, reason], count) for reason, count in refusals.items())
        if kind == "agent":
            yield "routed_tasks", labels, self.calls - sum(refusals.values())
        if kind == "model":
            yield from (("tokens", [*labels, name], getattr(self.usage, name)) for name in _TOKEN_TYPES)
        if known_dollars(self.dollars, self.unpriced_calls) is not None:
            yield "dollars", labels, self.dollars
        if kind == "model":
            yield "unpriced_calls", labels, self.unpriced_calls
        yield "dollars_saved", labels, self.dollars_saved
        yield "steps", labels, self.steps
        yield "spoiled_answers", labels, self.truncated_by_step
        yield "retries", labels, self.retries
        # In Prometheus each bucket also counts the calls of the buckets below it.
        for bound, calls in zip([*map(str, WAIT_BUCKETS), "+Inf"], accumulate(self.calls_by_wait), strict=True):
            yield "wait_seconds_bucket", [*labels, bound], calls
        yield "wait_seconds_sum", labels, self.wait_seconds
        yield "wait_seconds_count", labels, self.calls


@dataclass(slots=True)
class DeploymentSeries:
    """Running totals for the calls to one model at one of its deployments."""

    calls: int = 0
    usage: Usage = NO_USAGE

    def add(self, other: "DeploymentSeries") -> None:
        self.calls += other.calls
        self.usage = self.usage.plus(other.usage)

    def samples(self, labels: Sequence[str]) -> Iterator[LooseSample]:
        yield "deployment_calls", labels, self.calls
        yield from (("deployment_tokens", [*labels, name], getattr(self.usage, name)) for name in _TOKEN_TYPES)
