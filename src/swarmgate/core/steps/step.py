"""Steps: cheaper ways to make a model call, and when they apply."""

from collections.abc import Sequence

from msgspec import Struct

_PREFILL_TOKENS_PER_SECOND = 10_000
_MOVE_SECONDS_MIN = 1.0


class Cut(Struct, frozen=True):
    """A lower number of tokens: a share of what the call asked for, with a least value, or a fixed one."""

    scale: float | None = None
    least: int = 0
    fixed: int | None = None

    def of(self, asked: int | None) -> int | None:
        if asked is None:
            return self.fixed
        wanted = self.fixed if self.fixed is not None else max(self.least, round(asked * (self.scale or 1)))
        return min(asked, wanted)


class Load(Struct, frozen=True, gc=False):
    pressure: float | None = None
    queue_length: int | None = None
    utilization: float | None = None


class Step(Struct, frozen=True):
    when: Load | None = None
    model: str | None = None
    effort: str | None = None
    thinking_budget: Cut | None = None
    max_tokens: Cut | None = None
    temperature: float | None = None

    def cause(self, load: Load) -> str | None:
        """Why this step applies at this load, or None if it does not."""
        if self.when is None:
            return "always"
        causes = []
        for name in Load.__struct_fields__:
            if (threshold := getattr(self.when, name)) is not None:
                if (value := getattr(load, name)) < threshold:
                    return None
                causes.append(f"{name} {round(value, 2):g} reached {threshold:g}")
        return " and ".join(causes)


def reached(steps: Sequence[Step], load: Load) -> tuple[int, str]:
    """The last step whose conditions are all reached, counted from 1, and why. 0 is none."""
    for number in range(len(steps), 0, -1):
        if cause := steps[number - 1].cause(load):
            return number, cause
    return 0, ""


def worth_moving(seconds_saved: float, cached_tokens: int, quota_tokens_per_second: float | None) -> bool:
    """Whether a move saves more waiting than it costs to read the conversation again with a cold cache.

    `quota_tokens_per_second` is the rate of the limit that those tokens would newly count against, if any.
    """
    seconds_lost = cached_tokens / _PREFILL_TOKENS_PER_SECOND
    if quota_tokens_per_second:
        seconds_lost += cached_tokens / quota_tokens_per_second
    return seconds_saved > _MOVE_SECONDS_MIN + seconds_lost
