"""A step is a cheaper way to make a model call, with the load from which it applies."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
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

    def __str__(self) -> str:
        return f"x{self.scale or 1:g}" if self.fixed is None else str(self.fixed)


class Load(Struct, frozen=True, gc=False):
    """How busy a model is. As a step's `when`, the figures that must be reached, where None is no condition."""

    pressure: float | None = None
    queue_length: int | None = None
    utilization: float | None = None

    def is_reached_by(self, load: "Load") -> bool:
        for name in Load.__struct_fields__:
            threshold = getattr(self, name)
            if threshold is not None and getattr(load, name) < threshold:
                return False
        return True

    def cause_in(self, load: "Load") -> str | None:
        """How that load reaches these figures, or None if it does not."""
        if not self.is_reached_by(load):
            return None
        return " and ".join(
            f"{name} {round(getattr(load, name), 2):g} reached {threshold:g}"
            for name in Load.__struct_fields__
            if (threshold := getattr(self, name)) is not None
        )


class Step(Struct, frozen=True):
    """One entry of a priority's `steps`. None leaves a setting as it is."""

    when: Load | None = None
    model: str | None = None
    effort: str | None = None
    thinking_budget: Cut | None = None
    max_tokens: Cut | None = None
    temperature: float | None = None
    service_tier: str | None = None
    agent: str | None = None  # A pattern. Other agents never take it.

    def is_for(self, agent: str) -> bool:
        return self.agent is None or fnmatchcase(agent, self.agent)

    @property
    def name(self) -> str:
        """What it does to an answer, which outlasts its place in a config. Empty if it only picks a slower tier."""
        return _name_of(self)

    def cause(self, load: Load) -> str | None:
        """Why this step applies at this load, or None if it does not."""
        return "always" if self.when is None else self.when.cause_in(load)


@lru_cache(maxsize=1024)
def _name_of(step: Step) -> str:
    settings = ("model", "effort", "thinking_budget", "max_tokens", "temperature")
    return ", ".join(f"{name} {value}" for name in settings if (value := getattr(step, name)) is not None)


class Stance(NamedTuple):
    """How a step applies to one call, where that is not simply as configured."""

    when: Load | None = None  # In place of the step's own.
    reason: str = ""
    is_barred: bool = False  # It applies at no load.
    is_forced: bool = False  # It applies at any load.

    def cause(self, step: Step, load: Load) -> str | None:
        """Why the step applies to the call at this load, or None if it does not."""
        if self.is_barred:
            return None
        if self.is_forced:
            return self.reason
        if self.when is None:
            return step.cause(load)
        cause = self.when.cause_in(load)
        return cause and f"{cause} ({self.reason})"


AS_CONFIGURED = Stance()


class StepTaken(NamedTuple):
    """Which step a call takes, counted from 1 in its priority's list, and why."""

    number: int
    cause: str


NO_STEP = StepTaken(0, "")


def steps_reached(steps: Sequence[Step], load: Load, stances: Sequence[Stance] = ()) -> Iterator[StepTaken]:
    """The last one first. `stances` has one for each step, or none."""
    for number in range(len(steps), 0, -1):
        stance = stances[number - 1] if stances else AS_CONFIGURED
        if cause := stance.cause(steps[number - 1], load):
            yield StepTaken(number, cause)
