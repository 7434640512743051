"""The settings of a model call that a step may turn, and what each model accepts, in no wire format's terms."""

from typing import Literal, get_args

from msgspec import Struct

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORT_RANK: dict[str, int] = {effort: rank for rank, effort in enumerate(get_args(Effort))}

# Thinking at each effort beside `high`. An assumption, used only where a figure is marked as an estimate.
THINKING_SHARE = {"none": 0.0, "minimal": 0.05, "low": 0.17, "medium": 0.5, "high": 1.0, "xhigh": 1.6, "max": 2.5}
THINKING_OFF = ("disabled", "between_tools")


class Knobs(Struct, frozen=True, gc=False):
    """None is a setting that the call leaves out."""

    model: str
    effort: str | None = None
    thinking: str | None = None  # Anthropic's mode: adaptive, enabled (with a budget), or one of THINKING_OFF
    thinking_budget: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None


class Needs(Struct, frozen=True, gc=False):
    """What else in a call some models refuse."""

    answers: int | None = None
    chat_tools: bool = False
    forced_tool: bool = False
    sampling: bool = False  # top_p and its like, which steps do not touch
    penalties: bool = False
    prefill: bool = False
    stop: bool = False


class Abilities(Struct, frozen=True):
    efforts: tuple[str, ...] = ()  # in rising order
    default_effort: str | None = None
    has_modes: bool = False  # thinking is switched by a mode, apart from effort
    thinks_by_default: bool = True
    adaptive: bool = False
    off_mode: str | None = None
    budget_range: tuple[int, int] | None = None
    budget_zero: bool = False  # a budget of 0 switches thinking off
    sampling: Literal["always", "without-thinking", "never"] = "always"
    chat_tools: Literal["always", "without-thinking", "never"] = "always"
    forced_tool: bool = True
    prefill: bool = True
    penalties: bool = True
    several_answers: bool = True
    stop: bool = True
    old_cap_name: bool = True  # on Chat Completions it takes `max_tokens`
    max_output: int | None = None
    context_window: int | None = None
    known: bool = False  # the built-in table has it, so a setting that is not listed is refused
