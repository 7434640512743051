"""What a seed draws: a tool's capacity, its latency and its troubles, and how many callers it has.

Times within a world are counted in answer times. One answer time is the tool's mean latency when it has room.
"""

import math
import random
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

SLOTS_MIN = 2
SLOTS_MAX = 200
ANSWER_TIMES = 150  # The length of a run.


class Latency(Protocol):
    """How long a tool's calls take while it has room."""

    def draw(self, rng: random.Random) -> tuple[str, float]:
        """The path of one call, and its length in answer times."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class LogNormal:
    """Steady with a small `sigma`, and heavy-tailed with a large one."""

    sigma: float

    def draw(self, rng: random.Random) -> tuple[str, float]:
        return "GET /query", rng.lognormvariate(-(self.sigma**2) / 2, self.sigma)

    def describe(self) -> str:
        return f"{'steady' if self.sigma < 0.5 else 'heavy-tailed'} (log-normal, sigma {self.sigma:.2f})"


@dataclass(frozen=True)
class Pareto:
    """Most calls take about the same time, and a few take very long."""

    shape: float

    def draw(self, rng: random.Random) -> tuple[str, float]:
        return "GET /query", rng.paretovariate(self.shape) * (self.shape - 1) / self.shape

    def describe(self) -> str:
        return f"heavy-tailed (Pareto, shape {self.shape:.1f})"


@dataclass(frozen=True)
class Bimodal:
    """Fast calls and slow ones. Only with `has_two_paths` can the gate tell which is which."""

    slow_share: float
    times_slower: float
    has_two_paths: bool

    def draw(self, rng: random.Random) -> tuple[str, float]:
        fast = rng.lognormvariate(-0.02, 0.2) / (1 + self.slow_share * (self.times_slower - 1))
        if rng.random() >= self.slow_share:
            return "GET /query", fast
        return "POST /report" if self.has_two_paths else "GET /query", fast * self.times_slower

    def describe(self) -> str:
        where = "another path" if self.has_two_paths else "the same path"
        return f"bimodal ({self.slow_share:.0%} take {self.times_slower:.0f} times as long, on {where})"


class WhenFull(Enum):
    """What a tool does with calls past its capacity."""

    QUEUES = "queues in order"
    SHARES = "shares its processors"
    REFUSES = "refuses when its queue is full"


@dataclass(frozen=True)
class StrayErrors:
    """Errors that come at any load."""

    share: float = 0.0
    status: int = 503
    after_work: bool = False  # Otherwise they come back at once, and take no slot.


@dataclass(frozen=True)
class Shift:
    """A change of capacity part-way through a run."""

    at: float
    slots: int


@dataclass(frozen=True)
class World:
    """One tool and its callers."""

    slots: int
    answer_seconds: float
    callers: int
    latency: Latency = LogNormal(0.1)
    when_full: WhenFull = WhenFull.QUEUES
    queue_per_slot: float = 0.0  # The size of the queue of a tool that refuses.
    errors: StrayErrors = StrayErrors()
    shift: Shift | None = None

    def describe(self) -> str:
        parts = [f"{self.slots} slots", f"{self.answer_seconds:.3g} s", self.latency.describe(), self.when_full.value]
        if self.when_full is WhenFull.REFUSES:
            parts[-1] += f" ({self.queue_per_slot:g} for each slot)"
        if self.errors.share:
            when = "after the work" if self.errors.after_work else "at once"
            parts.append(f"{self.errors.share:.0%} stray {self.errors.status}s {when}")
        if self.shift:
            parts.append(f"{self.shift.slots} slots from answer time {self.shift.at:.0f}")
        return ", ".join([*parts, f"{self.callers} callers"])


def draw_world(seed: int) -> World:
    rng = random.Random(f"tool world {seed}")
    slots = round(_log_uniform(rng, SLOTS_MIN, SLOTS_MAX))
    shift = _draw_shift(rng, slots) if rng.random() < 0.4 else None
    most_slots = max(slots, shift.slots) if shift else slots
    return World(
        slots=slots,
        answer_seconds=_log_uniform(rng, 0.005, 10),
        # With fewer than three callers for each slot, no gate could fail to keep the calls inside under that.
        callers=round(most_slots * rng.uniform(4, 8)),
        latency=_draw_latency(rng),
        when_full=rng.choices(list(WhenFull), weights=(2, 2, 1))[0],
        queue_per_slot=rng.choice((0, 0.25, 1, 2)),
        errors=_draw_errors(rng) if rng.random() < 0.4 else StrayErrors(),
        shift=shift,
    )


def describe_world(seed: int) -> str:
    return draw_world(seed).describe()


def _draw_latency(rng: random.Random) -> Latency:
    steady = LogNormal(rng.uniform(0, 0.3))
    bimodal = Bimodal(rng.uniform(0.05, 0.5), _log_uniform(rng, 5, 100), has_two_paths=rng.random() < 0.5)
    heavy_tailed: list[Latency] = [LogNormal(rng.uniform(0.8, 1.5)), Pareto(rng.uniform(1.5, 2.5))]
    kinds: list[Latency] = [steady, bimodal, rng.choice(heavy_tailed)]
    return rng.choice(kinds)


def _draw_errors(rng: random.Random) -> StrayErrors:
    return StrayErrors(rng.uniform(0.01, 0.2), rng.choice((503, 503, 500)), after_work=rng.random() < 0.5)


def _draw_shift(rng: random.Random, slots: int) -> Shift:
    factor = _log_uniform(rng, 1.5, 4)
    choices = [each for each in (round(slots * factor), round(slots / factor)) if SLOTS_MIN <= each <= SLOTS_MAX]
    return Shift(rng.uniform(30, 110), rng.choice(choices))


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
