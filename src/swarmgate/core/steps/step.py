"""A step is a cheaper way to make a model call, with the load from which it applies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct


class Cut(Struct, frozen=True):
    """A lower number of tokens: either a share of what the call asked for, with a least value, or a fixed number."""

    scale: float | None = None
    least: int = 0
    fixed: int | None = None

    def of(self, asked: int | None) -> int | None:
        if asked is None:
            return self.fixed
        if self.fixed is not None:
            return min(asked, self.fixed)
        return min(asked, max(self.least, round(asked * (self.scale or 1))))


class Load(Struct, frozen=True, gc=False):
    """How busy a model is. As a step's `when`, the figures that must be reached, where None is no condition."""

    pressure: float | None = None
    queue_length: int | None = None
    utilization: float | None = None


class Step(Struct, frozen=True):
    """One entry of a priority's `steps`. None leaves a setting as it is."""

    when: Load | None = None
    model: str | None = None
    effort: str | None = None
    thinking_budget: Cut | None = None
    max_tokens: Cut | None = None
    temperature: float | None = None
    service_tier: str | None = None

    def cause(self, load: Load) -> str | None:
        """Why this step applies at this load, or None if it does not."""
        if self.when is None:
            return "always"
        causes = []
        for name in Load.__struct_fields__:
            threshold = getattr(self.when, name)
            value = getattr(load, name)
            if threshold is None:
                continue
            if value < threshold:
                return None
            causes.append(f"{name} {round(value, 2):g} reached {threshold:g}")
        return " and ".join(causes)


class StepTaken(NamedTuple):
    """Which step a call takes, counted from 1 in its priority's list, and why."""

    number: int
    cause: str


NO_STEP = StepTaken(0, "")


def steps_reached(steps: Sequence[Step], load: Load) -> Iterator[StepTaken]:
    """The last one first."""
    for number in range(len(steps), 0, -1):
        if cause := steps[number - 1].cause(load):
            yield StepTaken(number, cause)
