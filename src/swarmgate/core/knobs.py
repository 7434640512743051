"""Knobs: the settings of a model call that a step may change, such as its effort and its cap on output tokens.

Each provider spells them differently. The types here describe a call's knobs, and what each model accepts,
without the terms of any one wire format.
"""

from typing import Literal, get_args

from msgspec import Struct

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORT_RANK: dict[str, int] = {effort: rank for rank, effort in enumerate(get_args(Effort))}

# How much a model thinks at each effort, as a share of its thinking at `high`. These figures are assumed and not
# measured, so they feed only results that are labelled as estimates.
THINKING_SHARE = {"none": 0.0, "minimal": 0.05, "low": 0.17, "medium": 0.5, "high": 1.0, "xhigh": 1.6, "max": 2.5}
# Anthropic's modes in which the model does not think before it answers.
THINKING_OFF = ("disabled", "between_tools")

WORD_LENGTH_MAX = 64
NUMBER_MAX = 10**9
INVALID_WORD = "invalid"  # is kept in place of an effort, a thinking mode or a tier that is too long, or not printable


class Knobs(Struct, frozen=True, gc=False):
    """The settings of one model call. A setting that the call leaves out is None."""

    model: str
    effort: str | None = None
    thinking: str | None = None  # Anthropic's mode: adaptive, enabled (with a budget), or one of THINKING_OFF
    thinking_budget: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    service_tier: str | None = None


class Needs(Struct, frozen=True, gc=False):
    """The features of a call that some models refuse. No step changes them, so they limit where a call can move."""

    answers: int | None = None  # how many alternative answers it asks for
    chat_tools: bool = False  # it offers tools on Chat Completions
    forced_tool: bool = False  # it requires the model to call a tool
    sampling: bool = False  # it sets top_p, top_k or log probabilities
    penalties: bool = False  # it sets a presence or frequency penalty
    prefill: bool = False  # it ends with the start of the model's own answer
    stop: bool = False  # it has stop sequences
    system_messages: bool = False  # it has them among its other messages, where not every Claude takes them
    effort_in_prompt: bool = False  # a message sets the effort from there on, whatever the knob says
    fast_speed: bool = False  # few models have that, so a call that moves goes without it


class Abilities(Struct, frozen=True):
    """Which knobs and which `Needs` one model accepts. The defaults describe a model that we know nothing about."""

    efforts: tuple[str, ...] = ()  # in rising order
    default_effort: str | None = None
    has_modes: bool = False  # its thinking is switched on and off by a mode, separately from its effort
    thinks_by_default: bool = True
    adaptive: bool = False  # it takes the mode `adaptive`
    off_mode: str | None = None  # the mode that switches its thinking off
    budget_range: tuple[int, int] | None = None  # the smallest and the largest thinking budget
    budget_zero: bool = False  # a budget of 0 switches its thinking off
    sampling: Literal["always", "without-thinking", "never"] = "always"
    chat_tools: Literal["always", "without-thinking", "never"] = "always"
    forced_tool: bool = True
    prefill: bool = True
    penalties: bool = True
    several_answers: bool = True
    stop: bool = True
    system_messages: bool = True
    effort_in_prompt: bool = True
    old_cap_name: bool = True  # on Chat Completions it takes `max_tokens`
    max_output: int | None = None
    context_window: int | None = None
    cache_seconds: float | None = None  # how long it keeps a prompt cache unasked, if that is not the usual time
    known: bool = False  # it is in the built-in table, so we know that it refuses any setting that is not listed


def bounded_knobs(
    model: str,
    *,
    effort: str | None = None,
    thinking: str | None = None,
    thinking_budget: int | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    service_tier: str | None = None,
) -> Knobs:
    """The knobs of a caller's body, in a form that is safe to keep. Every wire format makes its knobs here.

    Knobs outlive their call, in its record, the ledger and the store, and they are repeated in a reply header.
    So a word must be short and printable, and a number must fit SQLite and MessagePack. A value that does not is
    replaced here and not refused, because judging it is up to the provider. The provider still gets the caller's
    own value, since a knob is written back into the body only when a step changes it.

    The model's name is not bounded here: the catalog refuses a call whose model has a long or unprintable name.
    """
    if effort is not None and not _is_short_and_printable(effort):
        effort = INVALID_WORD
    if thinking is not None and not _is_short_and_printable(thinking):
        thinking = INVALID_WORD
    if service_tier is not None and not _is_short_and_printable(service_tier):
        service_tier = INVALID_WORD
    if thinking_budget is not None:
        thinking_budget = bounded_number(thinking_budget)
    if max_tokens is not None and not 0 <= max_tokens < NUMBER_MAX:
        max_tokens = None  # callers write "no cap" as -1, or as a huge number
    if temperature is not None and not -NUMBER_MAX <= temperature <= NUMBER_MAX:  # which is true of NaN too
        temperature = float(-NUMBER_MAX if temperature < 0 else NUMBER_MAX)
    return Knobs(model, effort, thinking, thinking_budget, max_tokens, temperature, service_tier)


def bounded_number(number: int) -> int:
    """The nearest number that is safe to keep. JSON puts no limit on the size of an integer."""
    return max(-NUMBER_MAX, min(number, NUMBER_MAX))


def _is_short_and_printable(word: str) -> bool:
    return len(word) <= WORD_LENGTH_MAX and word.isascii() and word.isprintable()
