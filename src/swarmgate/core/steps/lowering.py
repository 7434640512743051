"""Applies a step to a call's knobs: only ever lower, and only to what the model accepts."""

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.knobs import EFFORT_RANK, THINKING_OFF, Abilities, Knobs, Needs
from swarmgate.core.steps.step import Step

CAP_MIN = 16
_ANSWER_ROOM_MIN = 256
_CONTEXT_MARGIN = 1.1  # the input is an estimate, and tokenizers differ; a signed call is already there


class DoesNotFit(Exception):
    """The other model would refuse this call, or would have to think harder than was asked."""


class StepConstraints(Struct, frozen=True):
    """What in a call, besides its knobs, bounds a step."""

    needs: Needs = Needs()
    signed: bool = False
    cap_floor: int = 0  # our cuts have spoiled this agent's answers below this


def lower(asked: Knobs, step: Step, model: Abilities, constraints: StepConstraints) -> Knobs:
    """The step on the model that `asked` names. What that model would refuse is left as it is."""
    knobs, signed = asked, constraints.signed
    if step.effort:
        knobs = _lower_effort(knobs, step.effort, model, signed)
    if step.thinking_budget and _takes_budget(knobs, model):
        knobs = _lower_budget(knobs, step.thinking_budget.of(_budget(knobs)), model, signed)
    if step.max_tokens and knobs.max_tokens != 0 and (cap := step.max_tokens.of(knobs.max_tokens)) is not None:
        knobs = _lower_cap(knobs, max(cap, constraints.cap_floor, CAP_MIN), model, signed)
    if step.temperature is not None and knobs.temperature is not None and _allowed(model.sampling, knobs, model):
        knobs = replace(knobs, temperature=min(knobs.temperature, step.temperature))
    if constraints.needs.chat_tools and knobs.effort != asked.effort and not _allowed(model.chat_tools, knobs, model):
        knobs = replace(knobs, effort=asked.effort)
    return knobs


def move(
    asked: Knobs, step: Step, source: Abilities, target: Abilities, input_tokens: int, constraints: StepConstraints
) -> Knobs:
    """The step on another model, whose name is already in `asked`. Raises DoesNotFit."""
    knobs = _translate(asked, source, target)
    if target.max_output and knobs.max_tokens:
        knobs = _lower_cap(knobs, target.max_output, target, constraints.signed)
    knobs = lower(knobs, step, target, replace(constraints, needs=Needs()))
    if knobs.temperature is not None and not _allowed(target.sampling, knobs, target):
        knobs = replace(knobs, temperature=None)
    room_needed = input_tokens * (1 if constraints.signed else _CONTEXT_MARGIN) + (knobs.max_tokens or 0)
    if (target.context_window and room_needed > target.context_window) or not _accepts(
        knobs, constraints.needs, target
    ):
        raise DoesNotFit
    return knobs


def describe(asked: Knobs, sent: Knobs) -> str:
    """The change as the `changed` header gives it."""
    pairs = ((name, getattr(asked, name), getattr(sent, name)) for name in Knobs.__struct_fields__)
    return ", ".join(f"{name}={_shown(old)}>{_shown(new)}" for name, old, new in pairs if old != new)


def effective_effort(knobs: Knobs, model: Abilities) -> str | None:
    """How hard the model will think: None if that is not known."""
    return (knobs.effort or model.default_effort) if _thinks(knobs, model) else "none"


def _shown(value: object) -> str:
    return "default" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _thinks(knobs: Knobs, model: Abilities) -> bool:
    if knobs.thinking is not None:
        return knobs.thinking not in THINKING_OFF
    if knobs.thinking_budget is not None:
        return knobs.thinking_budget != 0
    if knobs.effort is not None and not model.has_modes:
        return knobs.effort != "none"
    return model.thinks_by_default


def _allowed(rule: str, knobs: Knobs, model: Abilities) -> bool:
    return rule == "always" or (rule == "without-thinking" and not _thinks(knobs, model))


def _accepts(knobs: Knobs, needs: Needs, model: Abilities) -> bool:
    return not (
        (needs.chat_tools and not _allowed(model.chat_tools, knobs, model))
        or (needs.sampling and not _allowed(model.sampling, knobs, model))
        or (needs.forced_tool and (not model.forced_tool or knobs.thinking == "enabled"))
        or (needs.prefill and (not model.prefill or knobs.thinking == "enabled"))
        or (needs.penalties and not model.penalties)
        or (needs.stop and not model.stop)
        or (needs.answers is not None and not model.several_answers)
    )


def _nearest(effort: str, model: Abilities) -> str:
    """The model's highest effort that is not above this one, else its lowest."""
    fitting = [option for option in model.efforts if EFFORT_RANK[option] <= EFFORT_RANK[effort]]
    return fitting[-1] if fitting else model.efforts[0]


def _lower_effort(knobs: Knobs, effort: str, model: Abilities, signed: bool) -> Knobs:
    if model.efforts and (model.has_modes or knobs.thinking_budget is None):
        wanted, current = _nearest(effort, model), knobs.effort or model.default_effort
        if current in EFFORT_RANK:
            is_lower = EFFORT_RANK[wanted] < EFFORT_RANK[current]
        else:  # under an unknown default, only the lowest effort is sure not to be a rise
            is_lower = current is None and wanted == model.efforts[0]
        if is_lower:
            knobs = replace(knobs, effort=wanted)
    return (_switched_off(knobs, model, signed) or knobs) if effort == "none" else knobs


def _switched_off(knobs: Knobs, model: Abilities, signed: bool) -> Knobs | None:
    if not _thinks(knobs, model):
        return knobs
    # Switching thinking off in the middle of a signed exchange silently drops the reasoning so far.
    if signed:
        return None
    if model.off_mode and EFFORT_RANK.get(knobs.effort or "", 0) <= EFFORT_RANK["high"]:
        return replace(knobs, thinking=model.off_mode, thinking_budget=None)
    return replace(knobs, thinking_budget=0) if model.budget_zero and knobs.effort is None else None


def _budget(knobs: Knobs) -> int | None:
    return None if knobs.thinking_budget == -1 else knobs.thinking_budget  # -1 lets the model choose


def _takes_budget(knobs: Knobs, model: Abilities) -> bool:
    if knobs.thinking_budget is not None:
        return knobs.thinking_budget != 0
    return bool(model.budget_range) and not model.has_modes and model.thinks_by_default and knobs.effort is None


def _budget_min(knobs: Knobs, model: Abilities) -> int:
    if model.budget_range:
        return model.budget_range[0]
    return 1024 if knobs.thinking else 128  # Anthropic's least, and Google's


def _lower_budget(knobs: Knobs, budget: int | None, model: Abilities, signed: bool) -> Knobs:
    if budget is None:
        return knobs
    if budget == 0 and (off := _switched_off(knobs, model, signed)):
        return off
    ceiling = _budget(knobs) or (model.budget_range[1] if model.budget_range else budget)
    return replace(knobs, thinking_budget=min(ceiling, max(budget, _budget_min(knobs, model))))


def _lower_cap(knobs: Knobs, cap: int, model: Abilities, signed: bool) -> Knobs:
    """The cap includes thinking, so a budget shrinks with it and leaves room for an answer."""
    if cap >= (knobs.max_tokens or model.max_output or cap + 1):
        return knobs
    budget, room = _budget(knobs), cap - max(_ANSWER_ROOM_MIN, cap // 4)
    if not budget or budget <= room:
        return replace(knobs, max_tokens=cap)
    least = min(budget, _budget_min(knobs, model))
    if room >= least:
        return replace(knobs, max_tokens=cap, thinking_budget=room)
    if off := _switched_off(knobs, model, signed):
        return replace(off, max_tokens=cap)
    cap = least + max(_ANSWER_ROOM_MIN, least // 2)
    return replace(knobs, max_tokens=min(cap, knobs.max_tokens or cap), thinking_budget=least)


def _translate(knobs: Knobs, source: Abilities, target: Abilities) -> Knobs:
    """Ask the target for no more thinking than the source would have done, in settings that it takes."""
    if not target.known and not target.efforts:
        return knobs
    if target.has_modes:
        knobs = _translate_mode(knobs, source, target)
    elif knobs.thinking_budget is not None and target.known:
        knobs = _translate_budget(knobs, target)
    if not target.has_modes and knobs.thinking_budget is not None:
        return knobs
    effort = (knobs.effort or source.default_effort) if target.has_modes else effective_effort(knobs, source)
    if not target.efforts:
        knobs = replace(knobs, effort=None)
        return _require_off(knobs, target) if effort == "none" else knobs
    if effort is None:
        return knobs
    if effort not in EFFORT_RANK or EFFORT_RANK[nearest := _nearest(effort, target)] > EFFORT_RANK[effort]:
        raise DoesNotFit
    if knobs.thinking in THINKING_OFF:
        nearest = min(nearest, "high", key=EFFORT_RANK.__getitem__)
    default_will_do = target.default_effort and EFFORT_RANK[target.default_effort] <= EFFORT_RANK[nearest]
    return knobs if knobs.effort is None and default_will_do else replace(knobs, effort=nearest)


def _translate_mode(knobs: Knobs, source: Abilities, target: Abilities) -> Knobs:
    if knobs.thinking == "enabled" and not target.budget_range:
        # A budget says little about effort, and only the lowest is sure not to be a rise.
        return replace(knobs, thinking="adaptive", thinking_budget=None, effort=target.efforts[0])
    if knobs.thinking is None and (source.thinks_by_default or not target.thinks_by_default):
        return knobs
    if _thinks(knobs, source) and (knobs.thinking != "adaptive" or target.adaptive):
        return knobs
    if not target.off_mode:
        raise DoesNotFit
    return replace(knobs, thinking=target.off_mode)


def _translate_budget(knobs: Knobs, target: Abilities) -> Knobs:
    budget = knobs.thinking_budget
    if budget == 0:
        return _require_off(replace(knobs, thinking_budget=None), target)
    if not target.budget_range:
        return replace(knobs, thinking_budget=None, effort=target.efforts[0] if target.efforts else None)
    if budget is not None and 0 < budget < target.budget_range[0]:
        return _require_off(replace(knobs, thinking_budget=None), target)
    return replace(knobs, thinking_budget=min(budget or -1, target.budget_range[1]))


def _require_off(knobs: Knobs, target: Abilities) -> Knobs:
    if off := _switched_off(knobs, target, signed=False):
        return off
    raise DoesNotFit
