"""Applies a step to a call's knobs. A knob is only ever lowered, and only to a value that the model accepts.

`lower` applies a step on the model that the call asked for. `move` applies it on another model, and first has to
translate the knobs, because models control their thinking in three ways: by an effort, by a budget of tokens,
or by a mode that switches it on and off.

A call is signed if its prompt holds thinking that the model signed in an earlier turn.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.knobs import EFFORT_RANK, THINKING_OFF, Abilities, Knobs, Needs
from swarmgate.core.steps.step import Step

CAP_MIN = 16
_ANSWER_TOKENS_MIN = 256  # that a cap must leave for the answer, above the thinking budget
_CONTEXT_MARGIN = 1.1  # the size of the input is an estimate, and the other model's tokenizer may differ
_MODEL_CHOOSES_BUDGET = -1
_ANTHROPIC_BUDGET_MIN = 1024
_GOOGLE_BUDGET_MIN = 128


class DoesNotFit(Exception):
    """The other model would refuse this call, or would have to think harder than was asked.

    Its message follows the model's name in a sentence.
    """


_WOULD_THINK_MORE = "cannot think as little as this call asks"


class StepConstraints(Struct, frozen=True):
    """The facts about a call, besides its knobs, that limit what a step may do to it."""

    needs: Needs = Needs()
    signed: bool = False
    cap_floor: int = 0  # no step sets a lower cap, because a step's cap has lately truncated this agent's answers


def lower(asked: Knobs, step: Step, model: Abilities, constraints: StepConstraints) -> Knobs:
    """Apply the step on the model that `asked` names. A change that the model would refuse is left out."""
    knobs = asked
    signed = constraints.signed
    if step.service_tier:
        knobs = replace(knobs, service_tier=step.service_tier)
    if step.effort:
        knobs = _lower_effort(knobs, step.effort, model, signed)
    if step.thinking_budget and _takes_budget(knobs, model):
        knobs = _lower_budget(knobs, step.thinking_budget.of(_stated_budget(knobs)), model, signed)
    if step.max_tokens and knobs.max_tokens != 0:
        cap = step.max_tokens.of(knobs.max_tokens)
        if cap is not None:
            knobs = _lower_cap(knobs, max(cap, constraints.cap_floor, CAP_MIN), model, signed)
    if step.temperature is not None and knobs.temperature is not None and _allows(model.sampling, knobs, model):
        knobs = replace(knobs, temperature=min(knobs.temperature, step.temperature))
    if constraints.needs.chat_tools and knobs.effort != asked.effort and not _allows(model.chat_tools, knobs, model):
        knobs = replace(knobs, effort=asked.effort)
    return knobs


def move(
    asked: Knobs, step: Step, source: Abilities, target: Abilities, input_tokens: int, constraints: StepConstraints
) -> Knobs:
    """Apply the step on another model, `target`, whose name is already in `asked`. Raises DoesNotFit."""
    needs = constraints.needs
    if needs.effort_in_prompt and asked.effort and target.efforts and asked.effort not in target.efforts:
        raise DoesNotFit("does not take the effort that this prompt sets")
    knobs = _translate(asked, source, target)
    if target.max_output and knobs.max_tokens:
        knobs = _lower_cap(knobs, target.max_output, target, constraints.signed)
    # The call's needs are checked below, against the knobs that result.
    knobs = lower(knobs, step, target, replace(constraints, needs=Needs()))
    if knobs.temperature is not None and not _allows(target.sampling, knobs, target):
        knobs = replace(knobs, temperature=None)
    # A signed call needs no margin, because its conversation is on the target already.
    margin = 1 if constraints.signed else _CONTEXT_MARGIN
    context_needed = input_tokens * margin + (knobs.max_tokens or 0)
    if target.context_window and context_needed > target.context_window:
        raise DoesNotFit("has too small a context for this call")
    if feature := _refused_feature(knobs, needs, target):
        raise DoesNotFit(f"does not take {feature}")
    return knobs


def describe(asked: Knobs, sent: Knobs) -> str:
    """The change as the `x-swarmgate-changed` header gives it, such as `effort=high>low, max_tokens=default>500`."""
    values = ((name, getattr(asked, name), getattr(sent, name)) for name in Knobs.__struct_fields__)
    return ", ".join(f"{name}={_shown(old)}>{_shown(new)}" for name, old, new in values if old != new)


def effective_effort(knobs: Knobs, model: Abilities) -> str | None:
    """How hard the model will think with these knobs, or None if that is not known."""
    return (knobs.effort or model.default_effort) if _thinks(knobs, model) else "none"


def why_effort_stays(asked: Knobs, sent: Knobs, step: Step, model: Abilities) -> str | None:
    """For a step with an effort. None if the call thinks less for it, or thinks as little already."""
    current = effective_effort(sent, model)
    is_low_enough = step.effort is None or EFFORT_RANK.get(current or "", math.inf) <= EFFORT_RANK[step.effort]
    has_changed = (sent.effort, sent.thinking, sent.thinking_budget) != (
        asked.effort,
        asked.thinking,
        asked.thinking_budget,
    )
    if is_low_enough or has_changed or current in model.efforts[:1]:
        return None
    if not model.efforts:
        return f"{sent.model} is not known to take an effort"
    if current is None:
        return f"the usual effort of {sent.model} is not known, and may be lower"
    return f"{sent.model} would refuse a lower effort for this call"


def _shown(value: object) -> str:
    if value is None:
        return "default"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _thinks(knobs: Knobs, model: Abilities) -> bool:
    if knobs.thinking is not None:
        return knobs.thinking not in THINKING_OFF
    if knobs.thinking_budget is not None:
        return knobs.thinking_budget != 0
    if knobs.effort is not None and not model.has_modes:
        return knobs.effort != "none"
    return model.thinks_by_default


def _allows(rule: str, knobs: Knobs, model: Abilities) -> bool:
    """Whether one of the model's rules, `sampling` or `chat_tools`, allows its feature with these knobs."""
    return rule == "always" or (rule == "without-thinking" and not _thinks(knobs, model))


def _refused_feature(knobs: Knobs, needs: Needs, model: Abilities) -> str | None:
    has_budget = knobs.thinking == "enabled"
    is_refused = {
        "tools on Chat Completions": needs.chat_tools and not _allows(model.chat_tools, knobs, model),
        "this call's settings for sampling": needs.sampling and not _allows(model.sampling, knobs, model),
        "a forced tool": needs.forced_tool and (not model.forced_tool or has_budget),
        "the start of its own answer": needs.prefill and (not model.prefill or has_budget),
        "penalties": needs.penalties and not model.penalties,
        "stop sequences": needs.stop and not model.stop,
        "a number of answers": needs.answers is not None and not model.several_answers,
        "a system message among the others": needs.system_messages and not model.system_messages,
        "an effort inside the prompt": needs.effort_in_prompt and not model.effort_in_prompt,
    }
    return next(filter(is_refused.get, is_refused), None)


def _nearest_effort(effort: str, model: Abilities) -> str:
    """The model's highest effort that is not above this one. If all of them are above it, the lowest."""
    fitting = [option for option in model.efforts if EFFORT_RANK[option] <= EFFORT_RANK[effort]]
    return fitting[-1] if fitting else model.efforts[0]


def _lower_effort(knobs: Knobs, effort: str, model: Abilities, signed: bool) -> Knobs:
    # A model without modes takes an effort or a budget, but not both.
    if model.efforts and (model.has_modes or knobs.thinking_budget is None):
        wanted = _nearest_effort(effort, model)
        current = knobs.effort or model.default_effort
        if current in EFFORT_RANK:
            is_lower = EFFORT_RANK[wanted] < EFFORT_RANK[current]
        else:
            # Where the model's default is unknown, only its lowest effort is sure not to be a rise.
            # An effort that the caller wrote and we do not know is left for the provider to judge.
            is_lower = current is None and wanted == model.efforts[0]
        if is_lower:
            knobs = replace(knobs, effort=wanted)
    if effort == "none":
        return _without_thinking(knobs, model, signed) or knobs
    return knobs


def _without_thinking(knobs: Knobs, model: Abilities, signed: bool) -> Knobs | None:
    """The knobs with thinking switched off, or None if it cannot be switched off."""
    if not _thinks(knobs, model):
        return knobs
    # Switching thinking off in the middle of a signed conversation would silently drop the reasoning so far.
    if signed:
        return None
    # Anthropic refuses to switch thinking off at an effort above `high`.
    if model.off_mode and EFFORT_RANK.get(knobs.effort or "", 0) <= EFFORT_RANK["high"]:
        return replace(knobs, thinking=model.off_mode, thinking_budget=None)
    if model.budget_zero and knobs.effort is None:
        return replace(knobs, thinking_budget=0)
    return None


def _stated_budget(knobs: Knobs) -> int | None:
    """The thinking budget, or None if the call leaves it to the model."""
    return None if knobs.thinking_budget == _MODEL_CHOOSES_BUDGET else knobs.thinking_budget


def _takes_budget(knobs: Knobs, model: Abilities) -> bool:
    """Whether a step may set a budget: the call has one already, or the model thinks by a budget of its own."""
    if knobs.thinking_budget is not None:
        return knobs.thinking_budget != 0
    return bool(model.budget_range) and not model.has_modes and model.thinks_by_default and knobs.effort is None


def _budget_min(knobs: Knobs, model: Abilities) -> int:
    if model.budget_range:
        return model.budget_range[0]
    # The model is unknown, but only Anthropic's calls have a thinking mode.
    return _ANTHROPIC_BUDGET_MIN if knobs.thinking else _GOOGLE_BUDGET_MIN


def _lower_budget(knobs: Knobs, budget: int | None, model: Abilities, signed: bool) -> Knobs:
    if budget is None:
        return knobs
    if budget == 0:
        switched_off = _without_thinking(knobs, model, signed)
        if switched_off:
            return switched_off
    model_max = model.budget_range[1] if model.budget_range else budget
    ceiling = _stated_budget(knobs) or model_max
    return replace(knobs, thinking_budget=min(ceiling, max(budget, _budget_min(knobs, model))))


def _lower_cap(knobs: Knobs, cap: int, model: Abilities, signed: bool) -> Knobs:
    """The cap includes the thinking, so a thinking budget must shrink with it and leave room for an answer."""
    current_cap = knobs.max_tokens or model.max_output
    if current_cap and cap >= current_cap:
        return knobs
    budget = _stated_budget(knobs)
    room_for_thinking = cap - max(_ANSWER_TOKENS_MIN, cap // 4)
    if not budget or budget <= room_for_thinking:
        return replace(knobs, max_tokens=cap)
    least_budget = min(budget, _budget_min(knobs, model))
    if room_for_thinking >= least_budget:
        return replace(knobs, max_tokens=cap, thinking_budget=room_for_thinking)
    switched_off = _without_thinking(knobs, model, signed)
    if switched_off:
        return replace(switched_off, max_tokens=cap)
    # The model must go on thinking, so the cap goes only as low as the least budget and an answer allow.
    least_cap = least_budget + max(_ANSWER_TOKENS_MIN, least_budget // 2)
    return replace(knobs, max_tokens=min(least_cap, knobs.max_tokens or least_cap), thinking_budget=least_budget)


def _translate(knobs: Knobs, source: Abilities, target: Abilities) -> Knobs:
    """Ask the target for no more thinking than the source would have done, in settings that the target takes."""
    if not target.known and not target.efforts:
        return knobs
    if target.has_modes:
        knobs = _translate_mode(knobs, source, target)
        return _translate_effort(knobs, knobs.effort or source.default_effort, target)
    if knobs.thinking_budget is not None and target.known:
        knobs = _translate_budget(knobs, target)
    if knobs.thinking_budget is not None:
        return knobs  # A model without modes takes no effort beside a budget.
    return _translate_effort(knobs, effective_effort(knobs, source), target)


def _translate_effort(knobs: Knobs, source_effort: str | None, target: Abilities) -> Knobs:
    if not target.efforts:
        knobs = replace(knobs, effort=None)
        return _require_no_thinking(knobs, target) if source_effort == "none" else knobs
    if source_effort is None:
        return knobs
    if source_effort not in EFFORT_RANK:
        raise DoesNotFit("may not know this call's effort")
    effort = _nearest_effort(source_effort, target)
    if EFFORT_RANK[effort] > EFFORT_RANK[source_effort]:
        raise DoesNotFit(_WOULD_THINK_MORE)
    if knobs.thinking in THINKING_OFF and EFFORT_RANK[effort] > EFFORT_RANK["high"]:
        effort = "high"  # Anthropic refuses a higher effort while thinking is off.
    default_will_do = target.default_effort and EFFORT_RANK[target.default_effort] <= EFFORT_RANK[effort]
    if knobs.effort is None and default_will_do:
        return knobs
    return replace(knobs, effort=effort)


def _translate_mode(knobs: Knobs, source: Abilities, target: Abilities) -> Knobs:
    if knobs.thinking == "enabled" and not target.budget_range:
        # The target takes no budget. A budget says little about effort, so only the lowest is sure not to be a rise.
        return replace(knobs, thinking="adaptive", thinking_budget=None, effort=target.efforts[0])
    starts_thinking_by_default = target.thinks_by_default and not source.thinks_by_default
    if knobs.thinking is None and not starts_thinking_by_default:
        return knobs
    target_takes_mode = knobs.thinking != "adaptive" or target.adaptive
    if _thinks(knobs, source) and target_takes_mode:
        return knobs
    if not target.off_mode:
        raise DoesNotFit(_WOULD_THINK_MORE)
    return replace(knobs, thinking=target.off_mode)


def _translate_budget(knobs: Knobs, target: Abilities) -> Knobs:
    budget = knobs.thinking_budget
    assert budget is not None
    if budget == 0:
        return _require_no_thinking(replace(knobs, thinking_budget=None), target)
    if not target.budget_range:
        return replace(knobs, thinking_budget=None, effort=target.efforts[0] if target.efforts else None)
    budget_min, budget_max = target.budget_range
    if 0 < budget < budget_min:
        return _require_no_thinking(replace(knobs, thinking_budget=None), target)
    return replace(knobs, thinking_budget=min(budget, budget_max))


def _require_no_thinking(knobs: Knobs, target: Abilities) -> Knobs:
    switched_off = _without_thinking(knobs, target, signed=False)
    if switched_off is None:
        raise DoesNotFit(_WOULD_THINK_MORE)
    return switched_off
